//! The local control plane, with what real nodes need besides: an address on their bridge, the controllers for nodes and
//! Services, the cluster's own scheduler, and DNS.

use std::fs;
use std::path::Path;

use base64::prelude::*;
use muster::sandbox::{Launch, Process};

use crate::harness::*;

const BRIDGE: &str = "10.200.0.1";
/// Of the Service `kubernetes`.
const SERVICE_IP: &str = "10.96.0.1";

const CONTROLLERS: &str = "endpointslice-controller,node-lifecycle-controller,taint-eviction-controller,\
                           root-ca-certificate-publisher-controller";

/// Leaves the nodes' kubeconfig in `folder`.
pub async fn start(folder: &Path) -> (World, [Process; 3]) {
    let write = |name: &str, text: String| {
        fs::write(folder.join(name), text).unwrap();
        folder.join(name)
    };
    let serving = rcgen::generate_simple_self_signed([BRIDGE, SERVICE_IP].map(str::to_owned)).unwrap();
    let (cert, key) = (write("api.crt", serving.cert.pem()), write("api.key", serving.signing_key.serialize_pem()));
    let args = [
        format!("--advertise-address={BRIDGE}"),
        format!("--tls-sni-cert-key={},{}:{BRIDGE}", cert.display(), key.display()),
        "--bind-address=0.0.0.0".to_owned(),
        "--endpoint-reconciler-type=lease".to_owned(),
        // This host has no kube-proxy, so a webhook is called at its Service's endpoints.
        "--enable-aggregator-routing".to_owned(),
        "--kubelet-preferred-address-types=InternalIP".to_owned(),
        "--default-unreachable-toleration-seconds=1".to_owned(),
        // As on OpenShift.
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement".to_owned(),
    ];
    let setup = World::setup().without_muster().without_scheduler().without_kubelet().without_crds();
    let world = setup.cluster(|options| options.api_server_args.extend(args)).start().await;

    let mut config: Value = serde_json::from_slice(&fs::read(world.cluster.kubeconfig()).unwrap()).unwrap();
    let server = config["clusters"][0]["cluster"]["server"].as_str().unwrap().replace("127.0.0.1", BRIDGE);
    config["clusters"][0]["cluster"] =
        json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(serving.cert.pem())});
    let kubeconfig = write("kubeconfig", config.to_string());

    let controllers = Launch::new("node-controllers", "kube-controller-manager", folder)
        .flag("--kubeconfig", &kubeconfig)
        .flag("--controllers", CONTROLLERS)
        .flag("--root-ca-file", cert)
        .flag("--node-monitor-grace-period", "15s")
        .args(["--node-monitor-period=1s", "--node-eviction-rate=100", "--secure-port=0", "--leader-elect=false"]);
    let zone = format!("kubernetes cluster.local {{\nkubeconfig {} sandbox\nttl 0\n}}", kubeconfig.display());
    let corefile = format!(". {{\nbind {BRIDGE}\n{zone}\n}}\n");
    let dns = Launch::new("coredns", "coredns", folder).flag("-conf", write("Corefile", corefile));
    let (controllers, dns) = (controllers.start().unwrap(), dns.start().unwrap());
    let scheduler = world.start_default_scheduler().await;
    (world, [controllers, dns, scheduler])
}
