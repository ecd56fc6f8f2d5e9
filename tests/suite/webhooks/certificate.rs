//! The certificate and the registrations, as in a cluster: behind a Service, with two replicas.

use base64::prelude::*;
use chrono::{Datelike, TimeDelta, Utc};
use muster::sandbox::Muster;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;

fn setup() -> Setup {
    World::setup().without_controllers().without_kubelet().without_scheduler().without_muster().with_proxy()
}

#[tokio::test]
async fn replicas_share_a_certificate_and_renew_it_without_a_gap() {
    let mut world = setup().start().await;
    let [first, second] = [Port::claim().unwrap(), Port::claim().unwrap()];
    // The API server follows this name, and still expects the Service's own in the certificate.
    let spec = json!({"type": "ExternalName", "externalName": "localhost"});
    world.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": NAME}, "spec": spec})).await;
    let metadata = json!({"name": NAME, "labels": {"made-by": "an-installer"}});
    world.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await;
    world.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": MUTATING, "metadata": metadata})).await;

    // The Service leads to the standby.
    let service = format!("{NAME}:{}", second.address().port());
    let args = |port: &Port| {
        ["--webhook-listen", &port.address().to_string(), "--webhook-service", &service].map(String::from)
    };
    world.start_muster(&args(&first).each_ref().map(String::as_str)).await;
    let issued = world.get("Secret", NAME).await;
    world.wait_for("Queue", "default", "has been written", |queue| queue["status"]["conditions"].is_array()).await;
    world.wait_for("ConfigMap", "muster-runs-0", "has been written", |_| true).await;
    world.proxy().forget();
    let standby =
        Muster::start(&world.cluster, MUSTER.as_ref(), world.muster_kubeconfig(), &args(&second)).await.unwrap();
    are_called(&world).await;
    assert_eq!(world.proxy().count(requests("write", "*").when(|it| it.resource != "leases")), 0);
    for kind in ["Secret", MUTATING] {
        assert_eq!(world.get(kind, NAME).await["metadata"]["labels"], metadata["labels"]);
    }

    let aging = near_its_end(&format!("{NAME}.default.svc"), &issued["data"]["ca.crt"]);
    world.patch("Secret", NAME, json!({"data": aging})).await;
    let changed_over = async || {
        let answer = dry_run(&world, defaulted(pod("p").group("g")).json()).await;
        assert!(!answer.refused(), "{answer:?}");
        standby.process.log().contains("serving a new webhook certificate")
    };
    world.eventually("the standby serves a new certificate", changed_over).await;
    let renewed = world.get("Secret", NAME).await["data"].take();
    assert!(renewed["tls.crt"] != aging["tls.crt"] && renewed["tls.crt"] != issued["data"]["tls.crt"]);

    // Both come back, and the API server connects afresh.
    world.delete(VALIDATING, NAME).await;
    world.delete("Secret", NAME).await;
    let secret = world.wait_for("Secret", NAME, "is made again", |it| it["data"]["tls.crt"].is_string()).await;
    for kind in [MUTATING, VALIDATING] {
        let trusts = |it: &Value| it["webhooks"][0]["clientConfig"]["caBundle"] == secret["data"]["ca.crt"];
        world.wait_for(kind, NAME, "trusts the new certificate", trusts).await;
    }
    are_called(&world).await;
}

#[tokio::test]
async fn a_replica_that_may_not_read_the_secret_ends_and_says_why() {
    let world = setup().start().await;
    let _forbidden = world.proxy().fail(requests("get", "secrets"), 403);
    let port = Port::claim().unwrap();
    let args = [format!("--webhook-listen={}", port.address()), format!("--webhook-service={NAME}:443")];
    let mut denied = Muster::spawn(&world.cluster, MUSTER.as_ref(), world.muster_kubeconfig(), &args).unwrap();
    assert_eq!(denied.process.exit().await.unwrap().code(), Some(1));
    assert!(denied.process.log().starts_with("error: cannot register the webhooks: 403"), "{}", denied.process.log());
}

/// A Secret's data, with a sound certificate that has ten days left.
fn near_its_end(host: &str, earlier_bundle: &Value) -> Value {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "aging");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (key, end) = (KeyPair::generate().unwrap(), Utc::now() + TimeDelta::days(10));
    let mut leaf = CertificateParams::new([host.to_owned()]).unwrap();
    leaf.not_after = rcgen::date_time_ymd(end.year(), end.month() as u8, end.day() as u8);
    let bundle = [authority.pem().into_bytes(), BASE64_STANDARD.decode(text(earlier_bundle)).unwrap()].concat();
    json!({
        "tls.crt": BASE64_STANDARD.encode(leaf.signed_by(&key, &authority).unwrap().pem()),
        "tls.key": BASE64_STANDARD.encode(key.serialize_pem()),
        "ca.crt": BASE64_STANDARD.encode(bundle),
    })
}
