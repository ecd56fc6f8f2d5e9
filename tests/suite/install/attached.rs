//! The worked configuration for a cluster's own kube-scheduler, over mutual TLS.

use std::fs;
use std::path::PathBuf;

use muster::sandbox::Process;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::pod::{Network, launch_muster};
use super::*;

/// Where the worked configuration has its files.
const FILES: &str = "/etc/kubernetes/muster";

/// Writes a new authority, and the certificates that it signs for Muster and for kube-scheduler.
fn issue(dir: &Path) {
    fs::create_dir_all(dir).unwrap();
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "muster-extender");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    fs::write(dir.join("ca.crt"), authority.pem()).unwrap();
    for name in ["muster", "kube-scheduler"] {
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        fs::write(dir.join(format!("{name}.crt")), certificate.pem()).unwrap();
        fs::write(dir.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}

/// One of the worked files, with its own files in `dir`.
fn worked(name: &str, dir: &Path) -> Value {
    yaml(&fs::read_to_string(format!("{MANIFESTS}/attached/{name}")).unwrap().replace(FILES, dir.to_str().unwrap()))
}

/// The administrator's kubeconfig, acting as `user`.
fn kubeconfig(world: &World, user: &str, path: PathBuf) -> PathBuf {
    let mut config = yaml(&fs::read_to_string(world.cluster.kubeconfig()).unwrap());
    config["users"][0]["user"]["as"] = user.into();
    config["contexts"][0]["context"]["namespace"] = NAMESPACE.into();
    fs::write(&path, config.to_string()).unwrap();
    path
}

/// Whether a client that trusts `ca.crt` in `dir`, with kube-scheduler's certificate from `identity`, gets an answer.
async fn is_answered(address: &str, dir: &Path, identity: Option<&Path>) -> bool {
    let user = identity.map_or(json!({}), |dir| {
        json!({"client-certificate": dir.join("kube-scheduler.crt"), "client-key": dir.join("kube-scheduler.key")})
    });
    let cluster = json!({"server": format!("https://{address}"), "certificate-authority": dir.join("ca.crt")});
    let config = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "users": [{"name": "it", "user": user}],
        "clusters": [{"name": "it", "cluster": cluster}],
    });
    let options = Default::default();
    let mut config =
        kube::Config::from_custom_kubeconfig(serde_json::from_value(config).unwrap(), &options).await.unwrap();
    (config.proxy_url, config.default_retry) = (None, false);
    let request = http::Request::post("/bind").body(Vec::new().into()).unwrap();
    kube::Client::try_from(config).unwrap().send(request).await.is_ok()
}

/// Muster and the cluster's own kube-scheduler, as the worked configuration has them, with one node.
struct Attached {
    _scheduler: Process,
    muster: Process,
    network: Network,
    /// kube-scheduler's configuration.
    config: Value,
    /// Where the certificates are.
    dir: PathBuf,
    world: World,
}

async fn attach() -> Attached {
    let world = World::setup().without_muster().without_scheduler().without_controllers().start().await;
    helm(&world, &["install", "muster", CHART, "--create-namespace", "--set", "attached.user=muster"]).await;
    assert_eq!(world.list("Deployment").await, Vec::<Value>::new());
    let dir = world.cluster.dir().join("attached");
    issue(&dir);
    kubeconfig(&world, "muster", dir.join("kubeconfig"));

    let (mut network, container) = (Network::default(), &worked("muster.yaml", &dir)["spec"]["containers"][0]);
    let args: Vec<String> = strings(&container["args"]).iter().map(|arg| network.translate(arg)).collect();
    let mut muster = launch_muster(&world, args).start().unwrap();
    network.probe(&mut muster, &container["livenessProbe"]).await;
    let mut config = worked("scheduler-config.yaml", &dir);
    let url = &mut config["extenders"][0]["urlPrefix"];
    *url = network.translate(url.as_str().unwrap()).into();
    config["clientConnection"]["kubeconfig"] =
        json!(kubeconfig(&world, "system:kube-scheduler", dir.join("scheduler")));
    let _scheduler = world.cluster.start_scheduler(&config).await.unwrap();

    world.add_nodes("node", 1, node().gpus(1)).await;
    Attached { _scheduler, muster, network, config, dir, world }
}

#[tokio::test]
async fn a_clusters_own_scheduler_calls_muster_over_mutual_tls() {
    let Attached { world, muster, config, dir, .. } = &attach().await;
    world.apply(gang("train", 2).gpus_each(1).each(|pod| pod.scheduler("default-scheduler"))).await;
    world.apply(pod("plain").scheduler("default-scheduler")).await;
    world.wait_for_phase("Pod", "plain", "Running").await;
    world.wait_for_phase("PodGroup", "train", "Pending").await;
    assert_eq!(world.bound("train").await, 0);
    world.add_node("second", node().gpus(1)).await;
    world.wait_for_phase("PodGroup", "train", "Running").await;
    fs::write(dir.join("config.json"), config.to_string()).unwrap();
    let file = format!("--scheduler-config={}", dir.join("config.json").display());
    diagnose(world, &[&file, "--muster-user=muster"]).await.is_clean();
    assert!(!muster.log().contains("forbidden"), "{}", muster.log());
}

#[tokio::test]
async fn pods_wait_for_an_attached_muster_that_is_down() {
    let Attached { world, muster, .. } = &mut attach().await;
    // Its return needs no scheduler, and the pods that waited for it go on.
    muster.kill();
    world.apply(pod("meanwhile").scheduler("default-scheduler")).await;
    world.wait_for("Pod", "meanwhile", "was tried", |pod| condition(pod, "PodScheduled")["status"] == "False").await;
    muster.restart().unwrap();
    world.wait_for_phase("Pod", "meanwhile", "Running").await;
}

#[tokio::test]
async fn an_attached_muster_answers_only_its_scheduler_and_renews_its_certificates() {
    let Attached { world, network, dir, .. } = &mut attach().await;
    let strangers = world.cluster.dir().join("strangers");
    issue(&strangers);
    let address = network.address(8888);
    assert!(is_answered(&address, dir, Some(dir)).await);
    assert!(!is_answered(&address, dir, None).await && !is_answered(&address, dir, Some(&strangers)).await);
    assert!(
        muster::sandbox::loopback::request(http::Method::POST, &format!("http://{address}/bind"), "").await.is_err()
    );
    issue(dir);
    world.eventually("renewed certificates are served", async || is_answered(&address, dir, Some(dir)).await).await;
}

#[tokio::test]
async fn the_worked_scheduler_configuration_is_what_its_command_prints() {
    let text = fs::read_to_string(format!("{MANIFESTS}/attached/scheduler-config.yaml")).unwrap();
    let command = text.lines().filter_map(|line| line.strip_prefix("#   ")).flat_map(str::split_whitespace);
    let args: Vec<&str> = command.filter(|word| *word != "\\").skip(1).collect();
    assert_eq!(yaml(&text), yaml(&printed(muster(&args).await)));
}

#[tokio::test]
async fn an_unprotected_or_misconfigured_extender_is_refused_with_the_cause() {
    let dir = tempfile::tempdir().unwrap();
    issue(dir.path());
    let tls = |cert: &str, key: &str, ca: &str| {
        let flags = [("tls-cert", cert), ("tls-key", key), ("client-ca", ca)];
        let flags = flags.map(|(flag, file)| format!("--extender-{flag}={}", dir.path().join(file).display()));
        format!("serve {}", flags.join(" "))
    };
    for (command, words) in [
        ("serve --listen=0.0.0.0:0".to_owned(), "--insecure-extender"),
        ("serve --extender-tls-cert=a --extender-tls-key=b".to_owned(), "--extender-client-ca"),
        (tls("absent.crt", "muster.key", "ca.crt"), "absent.crt"),
        (tls("muster.crt", "muster.crt", "ca.crt"), "no PEM private key"),
        (tls("muster.crt", "muster.key", "muster.key"), "no PEM certificate"),
        (tls("muster.crt", "kube-scheduler.key", "ca.crt"), "does not go with"),
        ("scheduler-config --extender-url=https://127.0.0.1".to_owned(), "--tls-ca"),
        ("scheduler-config --tls-ca=a --tls-cert=b --tls-key=c".to_owned(), "https://"),
    ] {
        let complaint = complaint(muster(&command.split(' ').collect::<Vec<_>>()).await);
        assert!(complaint.contains(words), "{command}: {complaint}");
    }
}
