//! Checks a Hyperqueue and applies its defaults.

use std::collections::BTreeSet;

use super::objects::{MOUNT_PATH, VOLUME};
use super::{Cluster, SERVER, WORKER};
use crate::api::hyperqueue::{DEFAULT_IMAGE, HyperqueueSpec, Node, default_version};
use crate::k8s::syntax::is_dns_label;
use crate::workloads::Options;
use crate::workloads::adapter::{Adapter, Slot, Workload};
use crate::workloads::validate::{self, Checks, MAX_PODS, Problem};

const CLIENT_PORT: i32 = 6789;
const WORKER_PORT: i32 = 1234;

impl Cluster {
    pub(super) fn read(workload: &Workload, options: &Options) -> Result<Self, Vec<Problem>> {
        let mut spec: HyperqueueSpec = validate::decode("spec", &workload.spec)?;
        let or = |value: &str, default: &str| if value.is_empty() { default } else { value }.to_owned();
        let with_image = |node: &Node| Node { image: or(&node.image, DEFAULT_IMAGE), ..node.clone() };
        let port =
            |node: Option<&Node>, default| node.and_then(|node| node.port).filter(|port| *port != 0).unwrap_or(default);
        spec.hyperqueue_version = or(spec.hyperqueue_version.trim_start_matches('v'), &default_version());
        let mut job = spec.job.clone().unwrap_or_default();
        job.name = or(&job.name, "hq-job");
        let cluster = Self {
            name: workload.name().to_owned(),
            namespace: workload.namespace().to_owned(),
            status: workload.status(),
            server: with_image(&spec.server),
            worker: with_image(own_worker(&spec).unwrap_or(&spec.server)),
            workers: spec.size.max(1).unsigned_abs() - 1,
            job,
            service: or(&spec.service_name, "hq-service"),
            client_port: port(Some(&spec.server), CLIENT_PORT),
            worker_port: port(spec.worker.as_ref(), WORKER_PORT),
            domain: options.cluster_domain.clone().unwrap_or_else(|| "cluster.local".to_owned()),
            spec,
        };
        cluster.check()?;
        Ok(cluster)
    }

    fn check(&self) -> Result<(), Vec<Problem>> {
        let (mut checks, spec, workers) = (Checks::default(), &self.spec, i64::from(self.workers));
        checks.at_least("spec.size", Some(spec.size), 1);
        checks.require(workers < MAX_PODS, "spec.size", format_args!("must be at most {MAX_PODS}"));
        let has_nowhere_to_run = spec.size == 1 && !spec.server.command.trim().is_empty();
        checks.require(!has_nowhere_to_run, "spec.size", "must be at least 2, since server.command runs on a worker");
        checks.at_least("spec.deadlineSeconds", Some(spec.deadline_seconds), 1);

        let last = if workers == 0 { Slot::new(SERVER, 0) } else { Slot::new(WORKER, self.workers - 1) };
        let host = self.pod_name(&last, 0);
        let message = format_args!("makes the host name {host:?}, which must have no dot and at most 63 characters");
        checks.require(is_dns_label(&host), "metadata.name", message);
        checks.service_name("spec.serviceName", &self.service);

        checks.at_least("spec.job.nodes", self.job.nodes, 0);
        let nodes = self.job.nodes.unwrap_or(0);
        checks.require(nodes <= workers, "spec.job.nodes", format_args!("is {nodes}, and there are {workers} workers"));
        for (field, value) in [("spec.job.name", &self.job.name), ("spec.job.log", &self.job.log)] {
            checks.require(
                !value.starts_with('-'),
                field,
                "must not start with a hyphen, which hq would take for a flag",
            );
            checks.require(!value.contains('\0'), field, "must not contain a NUL character");
        }
        let is_version =
            spec.hyperqueue_version.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
        checks.require(is_version, "spec.hyperqueueVersion", "must be a release, such as 0.26.2");

        check_port(&mut checks, "spec.server.port".to_owned(), self.client_port);
        check_port(&mut checks, "spec.worker.port".to_owned(), self.worker_port);
        let why = "must differ from spec.server.port, since the server listens on both";
        checks.require(self.client_port != self.worker_port, "spec.worker.port", why);

        checks.quantities("spec.resources", &spec.resources);
        check_node(&mut checks, "spec.server", &spec.server);
        if let Some(worker) = own_worker(spec) {
            check_node(&mut checks, "spec.worker", worker);
        }
        checks.finish()
    }
}

/// The workers' own description, if they have one. The port is the server's business, and the command is ignored.
fn own_worker(spec: &HyperqueueSpec) -> Option<&Node> {
    let is_empty = |node: &Node| Node { port: None, command: String::new(), ..node.clone() } == Node::default();
    spec.worker.as_ref().filter(|worker| !is_empty(worker))
}

fn check_port(checks: &mut Checks, field: String, port: i32) {
    checks.require((1..=65535).contains(&port), field, format_args!("{port} is not a port"));
}

fn check_node(checks: &mut Checks, field: &str, node: &Node) {
    if let Some(resources) = &node.resources {
        checks.resources(&format!("{field}.resources"), resources);
    }
    for (index, port) in node.ports.iter().enumerate() {
        check_port(checks, format!("{field}.ports[{index}]"), *port);
    }
    let mut paths = BTreeSet::from([MOUNT_PATH]);
    for (name, volume) in &node.existing_volumes {
        let field = format!("{field}.existingVolumes.{name}");
        checks.require(
            is_dns_label(name),
            &field,
            "a volume's name may hold only lower-case letters, digits and hyphens",
        );
        checks.require(name != VOLUME, &field, "this name is taken by the start scripts");
        let sources = [&volume.secret_name, &volume.config_map_name, &volume.claim_name];
        checks.require(
            sources.iter().any(|source| !source.is_empty()),
            &field,
            "needs a claimName, secretName or configMapName",
        );
        if volume.path.is_empty() {
            checks.fail(format!("{field}.path"), "is required");
        } else if !paths.insert(volume.path.trim_end_matches('/')) {
            checks.fail(format!("{field}.path"), "something else is mounted there");
        }
    }
}
