//! A local cluster with Muster and its kube-scheduler, and the means to stop and restart each.

use std::path::Path;
use std::process::{ExitStatus, Output};

use futures::{StreamExt, stream};
use http::Method;
use muster::sandbox::binaries::Choice;
use muster::sandbox::{Binaries, Kubelet, Muster, Options, Process, SimNode, loopback, plain_scheduler_config};
use serde_json::Value;

use super::{Loan, MUSTER, Metrics, Pool, Proxy, must, needs_dra};

const NODES_IN_FLIGHT: usize = 16;

type Edit<T> = Box<dyn FnOnce(&mut T)>;

/// How a [`World`] differs from the usual one.
#[derive(Default)]
pub struct Setup {
    without_muster: bool,
    without_scheduler: bool,
    without_direct_binding: bool,
    with_proxy: bool,
    serve_args: Vec<String>,
    cluster_edits: Vec<Edit<Options>>,
    scheduler_edits: Vec<Edit<Value>>,
}

impl Setup {
    /// No Muster process: a plain kube-scheduler serves `schedulerName: muster`.
    pub fn without_muster(mut self) -> Self {
        self.without_muster = true;
        self
    }

    /// No kube-scheduler, until [`World::start_scheduler`].
    pub fn without_scheduler(mut self) -> Self {
        self.without_scheduler = true;
        self
    }

    /// No kube-controller-manager. It saves CPU in a test that makes its own pods and needs no garbage collection.
    pub fn without_controllers(self) -> Self {
        self.cluster(|options| options.controllers = false)
    }

    pub fn without_kubelet(self) -> Self {
        self.cluster(|options| options.kubelet = false)
    }

    pub fn without_crds(self) -> Self {
        self.cluster(|options| options.crds.clear())
    }

    /// Every Muster that the world starts has kube-scheduler judge each pod.
    pub fn without_direct_binding(mut self) -> Self {
        self.without_direct_binding = true;
        self
    }

    /// Muster reaches the API server through [`World::proxy`]. The test and kube-scheduler still go direct.
    pub fn with_proxy(mut self) -> Self {
        self.with_proxy = true;
        self
    }

    /// Only tests with equal options share a control plane.
    pub fn cluster(mut self, edit: impl FnOnce(&mut Options) + 'static) -> Self {
        self.cluster_edits.push(Box::new(edit));
        self
    }

    /// Turns these feature gates on in the API server, the controllers and kube-scheduler.
    pub fn feature_gates(self, names: &'static [&str]) -> Self {
        self.cluster(|options| options.feature_gates.extend(names.iter().map(|name| name.to_string())))
    }

    /// The gates that are on by default from Kubernetes 1.36, all at once so that their tests share control planes.
    #[track_caller]
    pub fn with_newer_defaults(self) -> Self {
        needs_dra();
        self.feature_gates(&[
            "DRAConsumableCapacity",
            "DRADeviceTaints",
            "DRAExtendedResource",
            "DRAPartitionableDevices",
            "PodTopologyLabelsAdmission",
        ])
        // With device taints on, kube-scheduler waits until it can list DeviceTaintRules.
        .cluster(|options| options.api_server_args.push("--runtime-config=resource.k8s.io/v1alpha3=true".to_owned()))
    }

    /// More arguments for `muster serve`.
    pub fn serve_args(mut self, args: &[&str]) -> Self {
        self.serve_args.extend(args.iter().map(|arg| arg.to_string()));
        self
    }

    /// Edits the KubeSchedulerConfiguration before kube-scheduler reads it.
    pub fn scheduler_config(mut self, edit: impl FnOnce(&mut Value) + 'static) -> Self {
        self.scheduler_edits.push(Box::new(edit));
        self
    }

    pub async fn start(self) -> World {
        let mut options = Options::new(must(Binaries::find(must(Choice::from_env())).await));
        self.cluster_edits.into_iter().for_each(|edit| edit(&mut options));
        let cluster = Pool::shared().lend(options).await;
        let proxy = self.with_proxy.then(|| Proxy::start(&cluster, cluster.client()));
        let (scheduler_edits, direct_binding) = (self.scheduler_edits, !self.without_direct_binding);
        let mut world = World { scheduler: None, muster: None, proxy, scheduler_edits, direct_binding, cluster };
        if !self.without_muster {
            world.start_muster(&self.serve_args.iter().map(String::as_str).collect::<Vec<_>>()).await;
        }
        if !self.without_scheduler {
            world.start_scheduler().await;
        }
        world
    }
}

/// A new Muster and kube-scheduler on an empty control plane, which has no nodes and may have served other tests.
///
/// Dropping it stops the two and gives the control plane back. A failing test prints the ends of the logs first.
pub struct World {
    // Fields drop in this order, so nothing still writes to the control plane when it goes back.
    scheduler: Option<Process>,
    muster: Option<Muster>,
    proxy: Option<Proxy>,
    scheduler_edits: Vec<Edit<Value>>,
    direct_binding: bool,
    pub cluster: Loan,
}

impl World {
    /// The controllers, the simulated kubelet, Muster's CRDs, Muster and its kube-scheduler.
    pub async fn start() -> Self {
        Self::setup().start().await
    }

    pub fn setup() -> Setup {
        Setup::default()
    }

    /// Nodes named `PREFIX-0` upward.
    pub async fn add_nodes(&self, prefix: &str, count: usize, shape: SimNode) -> Vec<String> {
        let names: Vec<String> = (0..count).map(|index| format!("{prefix}-{index}")).collect();
        stream::iter(&names).for_each_concurrent(NODES_IN_FLIGHT, |name| self.add_node(name, shape.clone())).await;
        names
    }

    pub async fn add_node(&self, name: &str, shape: SimNode) {
        self.create(shape.manifest(name)).await;
    }

    /// Deletes a node, and waits until Muster has seen that.
    pub async fn lose_node(&self, name: &str) {
        self.delete("Node", name).await;
        let seen = async || {
            let known = self.metrics().await.sum("muster_tracked_objects", &[("kind", "nodes")]);
            known == self.list("Node").await.len() as f64
        };
        self.eventually("Muster has seen the node go", seen).await;
    }

    pub fn kubelet(&self) -> &Kubelet {
        self.cluster.kubelet().expect("this world has no kubelet")
    }

    /// Starts the kube-scheduler named `muster`, in place of any that runs: with the extender if Muster has been
    /// started, else plain.
    pub async fn start_scheduler(&mut self) {
        self.scheduler = None;
        let mut config = match &self.muster {
            Some(muster) => must(muster.scheduler_config().await),
            None => plain_scheduler_config("muster"),
        };
        self.scheduler_edits.drain(..).for_each(|edit| edit(&mut config));
        self.scheduler = Some(must(self.cluster.start_scheduler(config).await));
    }

    /// Starts a second, plain kube-scheduler for `default-scheduler`. It runs until the handle is dropped.
    #[must_use]
    pub async fn start_default_scheduler(&self) -> Process {
        must(self.cluster.start_scheduler(plain_scheduler_config("default-scheduler")).await)
    }

    /// The kube-scheduler named `muster`, to kill or restart.
    pub fn scheduler(&mut self) -> &mut Process {
        self.scheduler.as_mut().expect("this world has no scheduler")
    }

    /// Starts Muster, on new ports, in a world that was set up without it. Follow with [`Self::start_scheduler`].
    pub async fn start_muster(&mut self, args: &[&str]) {
        self.muster = None;
        let args: Vec<String> = args.iter().map(|arg| arg.to_string()).chain(self.binding_args()).collect();
        let muster = Muster::start(&self.cluster, Path::new(MUSTER), self.muster_kubeconfig(), &args).await;
        self.muster = Some(must(muster));
    }

    /// What a Muster that the test starts by itself needs in order to bind the way that the world's does.
    pub fn binding_args(&self) -> Vec<String> {
        if self.direct_binding { Vec::new() } else { vec!["--no-direct-binding".to_owned()] }
    }

    /// The proxy's kubeconfig if there is a proxy, else the admin's.
    pub fn muster_kubeconfig(&self) -> &Path {
        self.proxy.as_ref().map_or(self.cluster.kubeconfig(), Proxy::kubeconfig)
    }

    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("this world was set up without a proxy")
    }

    pub fn muster(&self) -> &Muster {
        self.muster.as_ref().expect("this world has no Muster")
    }

    pub fn muster_mut(&mut self) -> &mut Muster {
        self.muster.as_mut().expect("this world has no Muster")
    }

    /// SIGTERM, and the exit status.
    pub async fn stop_muster(&mut self) -> ExitStatus {
        must(self.muster_mut().process.stop().await)
    }

    /// `kill -9`.
    pub fn kill_muster(&mut self) {
        self.muster_mut().process.kill();
    }

    /// `kill -9` if it runs, then the same command again. Returns once it is ready.
    pub async fn restart_muster(&mut self) {
        must(self.muster_mut().restart().await);
    }

    pub async fn restart_api_server(&mut self) {
        must(self.cluster.restart_api_server().await);
    }

    pub async fn metrics(&self) -> Metrics {
        let (status, text) = self.operations("/metrics").await;
        assert_eq!(status, 200, "{text}");
        Metrics(text)
    }

    /// A GET on the metrics address: the status and the body.
    pub async fn operations(&self, path: &str) -> (u16, String) {
        let (status, body) = must(loopback::request(Method::GET, &(self.muster().operations_url() + path), "").await);
        (status.as_u16(), body)
    }

    /// A POST to the extender, such as to `/filter`: the status and the JSON reply. The body need not be JSON.
    pub async fn extender(&self, path: &str, body: impl ToString) -> (u16, Value) {
        let url = self.muster().extender_url() + path;
        let (status, reply) = must(loopback::request(Method::POST, &url, body.to_string()).await);
        let reply = serde_json::from_str(&reply).unwrap_or_else(|_| panic!("{path} answered {status} with {reply:?}"));
        (status.as_u16(), reply)
    }

    /// Runs kubectl against the cluster, and returns what it printed.
    pub async fn kubectl(&self, args: &[&str]) -> String {
        let cache = format!("--cache-dir={}", self.cluster.dir().join("kubectl-cache").display());
        let output = self.run(&self.cluster.kubectl(), &[&[cache.as_str()], args].concat()).await;
        assert!(output.status.success(), "kubectl {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Runs a `muster` command to its end, with `KUBECONFIG` set to the cluster's.
    pub async fn run_muster(&self, args: &[&str]) -> Output {
        self.run(Path::new(MUSTER), args).await
    }

    async fn run(&self, program: &Path, args: &[&str]) -> Output {
        let mut command = tokio::process::Command::new(program);
        command.args(args).env("KUBECONFIG", self.cluster.kubeconfig()).kill_on_drop(true);
        command.output().await.unwrap_or_else(|error| panic!("running {}: {error}", program.display()))
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let muster = self.muster.iter_mut().map(|muster| (&mut muster.process, 60));
        let others = self.cluster.processes().chain(&mut self.scheduler).map(|process| (process, 8));
        for (process, lines) in others.chain(muster) {
            let state = if process.check().is_ok() { "running" } else { "NOT RUNNING" };
            eprintln!("--- {} ({state})", process.log_file().display());
            process.log_tail(lines).lines().for_each(|line| eprintln!("{line:.400}"));
        }
    }
}
