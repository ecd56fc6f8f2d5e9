//! Runs the containers of a pod spec as local processes, with their own arguments and identity.

use std::collections::BTreeMap;
use std::path::PathBuf;

use muster::sandbox::loopback::{self, Port};
use muster::sandbox::{Launch, Process};

use super::*;

/// A kubeconfig like the one that a pod of this service account has.
pub async fn service_account(world: &World, name: &str) -> PathBuf {
    let token = world.kubectl(&["create", "token", name, "--namespace", NAMESPACE]).await;
    let path = world.cluster.kubeconfig_with_token(token.trim()).unwrap();
    let mut config = yaml(&std::fs::read_to_string(&path).unwrap());
    config["contexts"][0]["context"]["namespace"] = NAMESPACE.into();
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

/// Stands in for a pod's network: each of its ports becomes a free one on loopback.
#[derive(Default)]
pub struct Network(BTreeMap<u16, Port>);

impl Network {
    pub fn address(&mut self, port: u16) -> String {
        self.0.entry(port).or_insert_with(|| Port::claim().unwrap()).address().to_string()
    }

    /// An argument or a URL that ends in an address of the pod, as it must be here.
    pub fn translate(&mut self, text: &str) -> String {
        let found = ["0.0.0.0:", "127.0.0.1:"].into_iter().find_map(|host| text.split_once(host));
        found.map_or_else(|| text.to_owned(), |(head, port)| head.to_owned() + &self.address(port.parse().unwrap()))
    }

    /// Waits until a container's probe would pass.
    pub async fn probe(&mut self, process: &mut Process, probe: &Value) {
        let (port, path) = (probe["httpGet"]["port"].as_u64().unwrap(), probe["httpGet"]["path"].as_str().unwrap());
        let url = format!("http://{}{path}", self.address(port as u16));
        process.wait_until(|_| loopback::answers_ok(&url)).await.unwrap();
    }
}

pub fn launch_muster(world: &World, args: impl IntoIterator<Item = String>) -> Launch {
    let launch = Launch::new(&world.cluster.unique("muster"), MUSTER, world.cluster.dir()).args(args);
    launch.env("HTTPS_PROXY", "").env("https_proxy", "")
}

/// One replica of the Deployment that is installed.
pub struct Replica {
    pub scheduler: Process,
    pub muster: Process,
    _network: Network,
}

impl Replica {
    pub async fn start(world: &World) -> Self {
        let spec = &world.get("Deployment", "muster-system/muster").await["spec"]["template"]["spec"];
        let [muster_spec, scheduler_spec] = ["initContainers", "containers"].map(|list| &spec[list][0]);
        let kubeconfig = service_account(world, spec["serviceAccountName"].as_str().unwrap()).await;
        let mut network = Network::default();

        let mut args = Vec::new();
        for arg in strings(&muster_spec["args"]) {
            // No Service leads anywhere here, so the API server is sent straight to where this one would.
            args.push(match arg.strip_prefix("--webhook-service=") {
                Some(service) => format!("--webhook-url=https://{}", network.address(behind(world, service).await)),
                None => network.translate(&arg),
            });
        }
        let mut muster = launch_muster(world, args).env("KUBECONFIG", &kubeconfig).start().unwrap();
        network.probe(&mut muster, &muster_spec["startupProbe"]).await;
        network.probe(&mut muster, &scheduler_spec["livenessProbe"]).await;

        let map = format!("{NAMESPACE}/{}", spec["volumes"][0]["configMap"]["name"].as_str().unwrap());
        let mount = format!("--config={}/", scheduler_spec["volumeMounts"][0]["mountPath"].as_str().unwrap());
        let mut args = strings(&scheduler_spec["args"]);
        let key = args[0].strip_prefix(&mount).unwrap();
        let mut config = yaml(world.get("ConfigMap", &map).await["data"][key].as_str().unwrap());
        let url = &mut config["extenders"][0]["urlPrefix"];
        *url = network.translate(url.as_str().unwrap()).into();
        config["clientConnection"]["kubeconfig"] = json!(kubeconfig);
        let name = world.cluster.unique("kube-scheduler");
        let file = world.cluster.dir().join(format!("{name}.json"));
        std::fs::write(&file, config.to_string()).unwrap();
        args[0] = format!("--config={}", file.display());
        let program = world.cluster.kubectl().with_file_name(scheduler_spec["command"][0].as_str().unwrap());
        let scheduler = Launch::new(&name, program, world.cluster.dir()).args(args).start().unwrap();
        Self { scheduler, muster, _network: network }
    }

    /// Neither program was refused anything, even where it carried on.
    #[track_caller]
    pub fn was_never_forbidden(&self) {
        let logs = self.muster.log() + &self.scheduler.log();
        let refusals: Vec<&str> = logs.lines().filter(|line| line.contains("is forbidden: User")).collect();
        assert!(refusals.is_empty(), "{refusals:#?}");
    }
}

/// The container port that `NAME:PORT`, a Service, leads to.
async fn behind(world: &World, service: &str) -> u16 {
    let (name, port) = service.split_once(':').unwrap();
    let service = &world.get("Service", &format!("{NAMESPACE}/{name}")).await["spec"];
    let template = &world.get("Deployment", "muster-system/muster").await["spec"]["template"];
    assert!(
        service["selector"].as_object().unwrap().iter().all(|(key, it)| template["metadata"]["labels"][key] == *it)
    );
    assert_eq!(service["ports"][0]["port"].to_string(), port);
    let mut ports = template["spec"]["initContainers"][0]["ports"].as_array().unwrap().iter();
    let target = &service["ports"][0]["targetPort"];
    assert!(ports.any(|port| port["containerPort"] == *target));
    target.as_u64().unwrap() as u16
}

impl Drop for Replica {
    fn drop(&mut self) {
        for process in [&self.scheduler, &self.muster].into_iter().filter(|_| std::thread::panicking()) {
            eprintln!("--- {}\n{}", process.log_file().display(), process.log_tail(30));
        }
    }
}
