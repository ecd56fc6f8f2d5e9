//! Pairing over gRPC: between two Musters on two clusters, and with peers that the test plays.

use std::path::Path;

use muster::sandbox::loopback::Port;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::peer::{Peer, call, field};
use super::*;
use crate::harness::{MUSTER, node};

struct Party {
    world: World,
    port: Port,
}

impl Party {
    async fn start(gpus: u32, args: &[&str]) -> Self {
        let port = Port::claim().unwrap();
        let listen = ["--pairing-listen", &port.address().to_string()];
        let world = World::setup().without_controllers().serve_args(&listen).serve_args(args).start().await;
        world.add_node("node", node().gpus(gpus)).await;
        Self { world, port }
    }

    /// Applies a paired app of two workers, whose peer is `other`.
    async fn submit(&self, name: &str, role: &str, other: &Self) {
        let peer = if role == "Leader" { "Follower" } else { "Leader" };
        let peers = json!({peer: {"peerURL": other.port.address().to_string(), "authority": "pairing.test"}});
        let spec = json!({"role": role, "peerSpecs": peers, "backoffLimit": 0});
        self.world.apply(flapp(name, 2, merged(spec, workers(json!({"pair": true}))))).await;
    }

    async fn finish(&self, name: &str) {
        self.world.app_reaches(name, "Running").await;
        for pod in self.world.made_for(name, "Pod").await {
            self.world.exit(&pod, 0).await;
        }
        self.world.app_reaches(name, "Complete").await;
    }
}

/// Writes an authority and a certificate for `pairing.test`, and returns the flags that name them.
fn tls_flags(dir: &Path) -> Vec<String> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "federation");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["pairing.test".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let flag = |(name, pem): (&str, String)| {
        std::fs::write(dir.join(name), pem).unwrap();
        format!("--pairing-tls-{name}={}", dir.join(name).display())
    };
    [("cert", cert.pem()), ("key", key.serialize_pem()), ("ca", authority.pem())].map(flag).into()
}

/// A leader and a follower on two clusters, each running its side of the app.
async fn paired(name: &str) -> (Party, Party) {
    let (leader, follower) = tokio::join!(Party::start(2, &[]), Party::start(2, &[]));
    follower.submit(name, "Follower", &leader).await;
    leader.submit(name, "Leader", &follower).await;
    tokio::join!(leader.world.app_reaches(name, "Running"), follower.world.app_reaches(name, "Running"));
    (leader, follower)
}

#[tokio::test]
async fn two_musters_pair_and_finish_together() {
    let (leader, mut follower) = paired("good").await;
    for (party, ours, theirs) in [(&leader, "leader", "follower"), (&follower, "follower", "leader")] {
        let app = party.world.app_reaches("good", "Running").await;
        let pair = |index| (format!("good-{ours}-worker-{index}"), format!("good-{theirs}-worker-{index}"));
        let mapping: Value = (0..2).map(pair).collect();
        assert_eq!(app["status"]["flReplicaStatus"]["Worker"]["mapping"], mapping);
        assert_eq!(party.world.get("ConfigMap", &format!("good-{ours}-worker")).await["data"], mapping);
        let rule = &party.world.get("Ingress", &format!("good-{ours}")).await["spec"]["rules"][1];
        assert_eq!(rule["http"]["paths"][0]["backend"]["service"]["name"], pair(1).0);
    }

    follower.world.restart_muster().await;
    follower.world.kubelet().shut_down("good-follower-worker-0-0").await.unwrap();
    follower.world.wait_for_phase("Pod", "good-follower-worker-0-1", "Running").await;
    tokio::join!(leader.finish("good"), follower.finish("good"));
    for kind in ["Pod", "Service", "ConfigMap", "Ingress"] {
        leader.world.is_left_with("good", kind, &[]).await;
    }
    assert!(leader.world.events("FLApp", "good").await.iter().all(|event| event["reason"] != "PeerUnreachable"));
}

#[tokio::test]
async fn a_failure_is_passed_on_to_the_peer() {
    let (leader, follower) = paired("bad").await;
    follower.world.exit("bad-follower-worker-1-0", 1).await;
    follower.world.app_reaches("bad", "Failed").await;
    assert_eq!(leader.world.app_reaches("bad", "Failed").await["status"]["shutDownBy"], "Follower");
    leader.world.is_left_with("bad", "Pod", &[]).await;
}

#[tokio::test]
async fn a_deletion_is_passed_on_to_the_peer() {
    let (leader, follower) = paired("gone").await;
    leader.world.delete("FLApp", "gone").await;
    follower.world.says("FLApp", "gone", "Failed", "ShutDownByPeer").await;
}

#[tokio::test]
async fn two_apps_admitted_in_opposite_order_both_finish_over_mutual_tls() {
    let dir = tempfile::tempdir().unwrap();
    let flags = tls_flags(dir.path());
    let patient: Vec<_> = flags.iter().map(String::as_str).collect();
    // Which party gives up first is otherwise a matter of chance, and so is how many rounds it takes.
    let hasty = [&patient[..], &["--pairing-timeout=3s"]].concat();
    let (leader, follower) = tokio::join!(Party::start(2, &patient), Party::start(2, &hasty));
    tokio::join!(leader.submit("x", "Leader", &follower), follower.submit("y", "Follower", &leader));
    tokio::join!(leader.world.app_reaches("x", "Bootstrapped"), follower.world.app_reaches("y", "Bootstrapped"));
    tokio::join!(leader.submit("y", "Leader", &follower), follower.submit("x", "Follower", &leader));

    let both = async |name| tokio::join!(leader.finish(name), follower.finish(name));
    tokio::join!(both("x"), both("y"));
    follower.world.has_event("FLApp", "y", "PairingTimeout", "gives up its gang").await;
}

#[tokio::test]
async fn only_a_caller_with_a_certificate_is_served() {
    let dir = tempfile::tempdir().unwrap();
    let flags = tls_flags(dir.path());
    let leader = Party::start(2, &flags.iter().map(String::as_str).collect::<Vec<_>>()).await;
    // A caller that trusts the server is served with a certificate of the same authority, and not without one.
    let pem = |name: &str| std::fs::read(dir.path().join(name)).unwrap();
    let ping = async |identity: Option<tonic::transport::Identity>| -> anyhow::Result<()> {
        let tls = tonic::transport::ClientTlsConfig::new().domain_name("pairing.test");
        let tls = tls.ca_certificate(tonic::transport::Certificate::from_pem(pem("ca")));
        let endpoint = tonic::transport::Endpoint::from_shared(format!("https://{}", leader.port.address()))?;
        let mut grpc = tonic::client::Grpc::new(
            endpoint.tls_config(identity.into_iter().fold(tls, |tls, one| tls.identity(one)))?.connect().await?,
        );
        grpc.ready().await?;
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        grpc.unary(tonic::Request::new(()), "/fedlearner.PairingService/Ping".parse()?, codec).await?;
        Ok(())
    };
    ping(Some(tonic::transport::Identity::from_pem(pem("cert"), pem("key")))).await.unwrap();
    assert!(ping(None).await.is_err());
    assert_eq!(call(leader.port.address(), "Ping", &[]).await, None);
}

/// A leader that serves two namespaces, two followers that the test plays, and the spec of an app for the three.
async fn leader_of_two() -> (Party, [Peer; 2], Value) {
    let party = Party::start(2, &["--pairing-namespaces=default,second", "--pairing-retries=1"]).await;
    for namespace in ["second", "unserved"] {
        party.world.add_namespace(namespace).await;
    }
    let followers = [Peer::start().await, Peer::start().await];
    let peers = json!({
        "Follower0": {"peerURL": followers[0].address.to_string(), "authority": "zero.test", "extraHeaders": {"X-Host": "inner"}},
        "Follower1": {"peerURL": followers[1].address.to_string()},
    });
    let spec =
        merged(json!({"peerSpecs": peers, "ingressSpec": {"secretName": "tls"}}), workers(json!({"pair": true})));
    (party, followers, spec)
}

/// The first follower's `ShutDown` of an app.
fn shut_down(app: &str) -> Vec<u8> {
    [field(1, app), field(2, "Follower0")].concat()
}

#[tokio::test]
async fn a_leader_speaks_the_wire_format_with_several_followers() {
    let (mut party, followers, spec) = leader_of_two().await;
    let address = party.port.address();
    let ask = async |rpc, message: Vec<u8>| call(address, rpc, &message).await.unwrap();
    party.world.apply(flapp("a", 2, spec.clone())).await;
    party.world.app_reaches("a", "Bootstrapped").await;
    party.world.has_event("FLApp", "a", "SecretNotFound", "Secret tls").await;
    assert_eq!(ask("Ping", vec![]).await, (0, field(2, "Pong")));
    assert_eq!(ask("Finish", field(1, "unknown")).await, (0, vec![]));

    let register = |n: usize| {
        let pair = [field(1, "Worker"), field(3, format!("a-follower{n}-worker-0"))].concat();
        [field(1, "a"), field(2, format!("Follower{n}")), field(3, pair)].concat()
    };
    assert_eq!(ask("Register", register(0)).await, (0, vec![]));
    party.world.restart_muster().await;
    let is_taken = async || call(address, "Register", &register(1)).await == Some((0, vec![]));
    party.world.eventually("the second follower registers", is_taken).await;
    let world = &party.world;
    world.app_reaches("a", "Running").await;
    assert_eq!(ask("Register", register(0)).await, (0, vec![]), "a repeat");
    for (n, follower) in followers.iter().enumerate() {
        let ids = [field(2, format!("a-leader-worker-{n}")), field(3, format!("a-follower{n}-worker-0"))].concat();
        let messages: Vec<_> = follower.calls("Pair").into_iter().map(|(_, message)| message).collect();
        assert_eq!(messages, [[field(1, "a"), field(2, [field(1, "Worker"), ids].concat())].concat()]);
    }
    let (head, _) = followers[0].calls("Pair").remove(0);
    assert_eq!((head.uri.host(), head.headers["x-host"].to_str().ok()), (Some("zero.test"), Some("inner")));

    // An app of the same name in a namespace that is not served leaves no doubt about which is meant.
    world.apply(flapp("unserved/a", 2, spec.clone())).await;
    assert_eq!(ask("ShutDown", shut_down("a")).await, (0, vec![]));
    world.app_reaches("a", "Failed").await;
    world.has_event("FLApp", "a", "PeerUnreachable", "ShutDown to Follower1 after 2 tries").await;
    assert_eq!(followers.each_ref().map(|follower| follower.calls("ShutDown").len()), [0, 2]);
    assert_eq!(followers[1].calls("ShutDown")[0].1, [field(1, "a"), field(2, "Leader")].concat());

    // An app that has ended leaves its name to one that has not.
    world.apply(flapp("second/a", 2, spec)).await;
    assert_eq!(ask("ShutDown", shut_down("a")).await, (0, vec![]));
    world.says("FLApp", "second/a", "Failed", "ShutDownByPeer").await;
}

#[tokio::test]
async fn the_ingress_follows_the_spec_and_keeps_the_annotations_of_others() {
    let (Party { world, .. }, _followers, spec) = &leader_of_two().await;
    world.apply(flapp("a", 2, spec.clone())).await;
    world.app_reaches("a", "Bootstrapped").await;
    world.wait_for("Ingress", "a-leader", "exists", |_| true).await;
    let verifies = |ingress: &Value| ingress["metadata"]["annotations"].to_string().matches("/auth-tls-").count();
    world.patch("Ingress", "a-leader", json!({"metadata": {"annotations": {"example.com/theirs": "kept"}}})).await;
    for (secret, annotations) in [("ca", 2), ("", 0)] {
        world.patch("FLApp", "a", json!({"spec": {"ingressSpec": {"clientAuthSecretName": secret}}})).await;
        let ingress = world.wait_for("Ingress", "a-leader", "follows the spec", |it| verifies(it) == annotations).await;
        assert_eq!(ingress["metadata"]["annotations"]["example.com/theirs"], "kept");
    }
}

#[tokio::test]
async fn a_call_reaches_no_app_whose_name_is_ambiguous_or_whose_namespace_is_not_served() {
    const INTERNAL: u8 = 13;
    const FAILED_PRECONDITION: u8 = 9;
    let (Party { world, port }, _followers, spec) = &leader_of_two().await;
    let ask = async |rpc, message: Vec<u8>| call(port.address(), rpc, &message).await.unwrap();
    for name in ["second/twin", "default/twin", "unserved/hidden"] {
        world.apply(flapp(name, 2, spec.clone())).await;
    }
    world.says("FLApp", "unserved/hidden", "Paired", "PairingOff").await;
    assert_eq!(ask("ShutDown", shut_down("twin")).await.0, FAILED_PRECONDITION);
    assert_eq!(ask("ShutDown", shut_down("hidden")).await.0, INTERNAL);
}

#[test]
fn bad_flags_are_refused_by_name() {
    for (flags, complaint) in [
        (&["--workloads=Spark"][..], "choose from FLApp, Hyperqueue"),
        (&["--pairing-namespaces=a"], "--pairing-listen"),
        (&["--pairing-listen=127.0.0.1:0", "--pairing-tls-cert=c"], "--pairing-tls-key"),
        (&["--pairing-timeout=soon"], "is not a duration"),
    ] {
        let mut serve = std::process::Command::new(MUSTER);
        let output = serve.args(["serve", "--kubeconfig=/dev/null"]).args(flags).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(complaint), "{flags:?}: {error}");
    }
}
