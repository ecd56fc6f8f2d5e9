//! One local control plane: starting it in order, reaching it, and starting schedulers against it.

use std::fs;
use std::future::ready;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::credentials::Credentials;
use super::loopback::{self, Port};
use super::process::{Process, Scratch};
use super::{Binaries, Kubelet, Manifest, Objects, SimNode, control_plane, nodes};
use crate::k8s::Resource;

#[derive(Clone)]
pub struct Options {
    pub binaries: Binaries,
    /// Run kube-controller-manager. Without it, Jobs make no pods and nothing is garbage-collected.
    pub controllers: bool,
    /// Run the simulated kubelet. Without it, bound pods stay Pending and deleted ones stay terminating.
    pub kubelet: bool,
    /// Installed before the controllers start, because the garbage collector looks for new kinds only every 30 s.
    pub crds: Vec<CustomResourceDefinition>,
    pub api_server_args: Vec<String>,
    /// Turned on in the API server, the controllers and every kube-scheduler.
    pub feature_gates: Vec<String>,
}

impl Options {
    /// Everything on, with Muster's CRDs.
    pub fn new(binaries: Binaries) -> Self {
        Self {
            binaries,
            controllers: true,
            kubelet: true,
            crds: crate::api::crds(),
            api_server_args: Vec::new(),
            feature_gates: Vec::new(),
        }
    }
}

/// A running control plane with no nodes and no scheduler. Dropping it stops it and removes its files.
pub struct Cluster {
    // Fields drop in this order: clients before their servers, and the folder last.
    kubelet: Option<Kubelet>,
    controller_manager: Option<Process>,
    api_server: Process,
    etcd: Process,
    client: Client,
    objects: Objects,
    binaries: Binaries,
    /// As an argument.
    feature_gates: Option<String>,
    credentials: Credentials,
    kubeconfig: PathBuf,
    names: AtomicUsize,
    api_port: Port,
    _etcd_ports: [Port; 2],
    scratch: Scratch,
}

impl Cluster {
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        let Options { binaries, controllers, kubelet, crds, api_server_args, feature_gates } = options;
        let feature_gates = control_plane::feature_gates(&feature_gates);
        let scratch = Scratch::new()?;
        let dir = scratch.path();
        let (api_port, etcd_port, peer_port) = (Port::claim()?, Port::claim()?, Port::claim()?);

        let mut etcd = control_plane::etcd(&binaries, dir, &etcd_port, &peer_port).await?.start()?;
        let credentials = Credentials::create(dir)?;
        let kubeconfig = dir.join("kubeconfig");
        fs::write(&kubeconfig, credentials.kubeconfig(api_port.address(), &credentials.admin_token).to_string())?;
        let client = connect(&kubeconfig).await?;
        // An API server that finds etcd down backs off for a second, which is longer than this wait.
        let health = format!("{}/health", etcd_port.url());
        etcd.wait_until(|_| loopback::answers_ok(&health)).await?;

        let api_server = control_plane::api_server(&binaries, dir, &credentials, &api_port, &etcd_port, controllers);
        let mut api_server = api_server.args(&feature_gates).args(api_server_args).start()?;
        api_server.wait_until(|_| serves(&client, "/readyz")).await?;
        let default_namespace = Resource::NAMESPACE.object(None, "default");
        api_server.wait_until(|_| serves(&client, &default_namespace)).await?;

        let objects = Objects::new(client.clone());
        let crds = crds.iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?;
        try_join_all(crds.iter().map(|crd| objects.create(crd))).await?;

        let mut controller_manager = None;
        if controllers {
            // Pods are refused until their account exists. Making it here spares us waiting for the controllers.
            objects
                .create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}))
                .await?;
            let launch = control_plane::controller_manager(&binaries, dir, &kubeconfig);
            controller_manager = Some(launch.args(&feature_gates).start()?);
        }
        Ok(Self {
            kubelet: kubelet.then(|| Kubelet::start(client.clone())),
            controller_manager,
            api_server,
            etcd,
            client,
            objects,
            binaries,
            feature_gates,
            credentials,
            kubeconfig,
            names: AtomicUsize::new(1),
            api_port,
            _etcd_ports: [etcd_port, peer_port],
            scratch,
        })
    }

    /// An admin client that does not retry.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// The admin's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Writes a kubeconfig for another identity, such as a ServiceAccount.
    pub fn kubeconfig_with_token(&self, token: &str) -> anyhow::Result<PathBuf> {
        let path = self.dir().join(self.unique("kubeconfig"));
        fs::write(&path, self.credentials.kubeconfig(self.api_port.address(), token).to_string())?;
        Ok(path)
    }

    pub fn kubectl(&self) -> PathBuf {
        self.binaries.kubectl()
    }

    /// Holds the cluster's data, and a `.log` file for each process.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// The simulated kubelet, if [`Options::kubelet`] asked for it.
    pub fn kubelet(&self) -> Option<&Kubelet> {
        self.kubelet.as_ref()
    }

    /// Creates `count` nodes named `PREFIX-0` upward, and returns their names.
    pub async fn add_nodes(&self, prefix: &str, count: usize, shape: &SimNode) -> anyhow::Result<Vec<String>> {
        let names: Vec<String> = (0..count).map(|index| format!("{prefix}-{index}")).collect();
        nodes::create(&self.client, &names, shape).await?;
        Ok(names)
    }

    pub async fn add_node(&self, name: &str, shape: &SimNode) -> anyhow::Result<()> {
        nodes::create(&self.client, &[name.to_owned()], shape).await
    }

    /// Starts a stock kube-scheduler from a KubeSchedulerConfiguration.
    ///
    /// It gets the admin's kubeconfig and no leader election, unless the configuration says otherwise.
    pub async fn start_scheduler(&self, config: impl Manifest) -> anyhow::Result<Process> {
        self.start_scheduler_binary(&self.binaries.scheduler(), config).await
    }

    /// The same for another build of kube-scheduler.
    pub async fn start_scheduler_binary(&self, program: &Path, config: impl Manifest) -> anyhow::Result<Process> {
        let mut documents = config.documents()?;
        ensure!(documents.len() == 1, "a scheduler takes one KubeSchedulerConfiguration, not {}", documents.len());
        let mut config = json!({
            "clientConnection": {"kubeconfig": self.kubeconfig},
            "leaderElection": {"leaderElect": false},
        });
        json_patch::merge(&mut config, &documents.remove(0));
        let name = self.unique("kube-scheduler");
        let path = self.dir().join(format!("{name}.json"));
        fs::write(&path, config.to_string())?;
        let mut scheduler =
            control_plane::scheduler(&name, program, self.dir(), &path).args(&self.feature_gates).start()?;
        // It serves no port to ask. This line follows the checks of its configuration.
        scheduler.wait_until(|it| ready(it.log().contains("Starting Kubernetes Scheduler"))).await?;
        Ok(scheduler)
    }

    /// `kill -9`. etcd keeps the data.
    pub fn kill_api_server(&mut self) {
        self.api_server.kill();
    }

    /// Kills the API server if it runs, starts it on the same port and waits until it is ready.
    pub async fn restart_api_server(&mut self) -> anyhow::Result<()> {
        self.api_server.restart()?;
        self.api_server.wait_until(|_| serves(&self.client, "/readyz")).await
    }

    /// etcd, the API server and the controller manager.
    pub fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        [&mut self.etcd, &mut self.api_server].into_iter().chain(&mut self.controller_manager)
    }

    /// A file name that nothing else in this cluster has.
    pub fn unique(&self, stem: &str) -> String {
        format!("{stem}-{}", self.names.fetch_add(1, Ordering::Relaxed))
    }
}

/// The configuration of a kube-scheduler with no extender, which serves `schedulerName: NAME`.
pub fn plain_scheduler_config(name: &str) -> Value {
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"qps": 5000, "burst": 5000},
        "profiles": [{"schedulerName": name}],
    })
}

async fn connect(kubeconfig: &Path) -> anyhow::Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.default_retry = false;
    // A proxy from the environment cannot reach our loopback.
    config.proxy_url = None;
    Client::try_from(config).context("making a client for the local cluster")
}

async fn serves(client: &Client, path: &str) -> bool {
    let request = http::Request::get(path).body(Vec::new()).expect("the path is valid");
    client.request_text(request).await.is_ok()
}
