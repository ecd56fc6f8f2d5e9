//! The kinds of workload that own pods and can declare a gang for them.
//!
//! The watches, the look-up of an owner, snapshots, `explain`, `what-if` and the webhooks' rules all follow from
//! [`OWNER_KINDS`] and [`operator_kinds`]. A new kind takes a row there, and a rule each in the chart's
//! `permissions.yaml`, which `doctor` checks against, and `templates/reader.yaml`. `owners` has the gangs of each.

use std::sync::OnceLock;

use super::kind_description::KindDescription;
use crate::k8s::Resource;

/// One of Kubernetes' own.
#[derive(Debug)]
pub struct OwnerKind {
    pub resource: Resource,
    /// kubectl's short names, which `explain` accepts too.
    pub(crate) short_names: &'static [&'static str],
    /// The field of its spec that says how many pods run at once.
    pub(crate) size_field: &'static str,
    /// Another owner makes it, as a Deployment makes a ReplicaSet. The webhooks leave it alone, because that owner
    /// would not recognise it with a changed template.
    pub(crate) is_intermediate: bool,
    /// The API server refuses any change to its pod template.
    pub(crate) has_fixed_template: bool,
}

pub(crate) const JOB: Resource = Resource::namespaced("batch/v1", "Job", "jobs");
/// It declares no gang itself, and only passes its user on to its Jobs.
pub(crate) const CRON_JOB: Resource = Resource::namespaced("batch/v1", "CronJob", "cronjobs");
pub(crate) const STATEFUL_SET: Resource = Resource::namespaced("apps/v1", "StatefulSet", "statefulsets");
pub(crate) const REPLICA_SET: Resource = Resource::namespaced("apps/v1", "ReplicaSet", "replicasets");
pub(crate) const DEPLOYMENT: Resource = Resource::namespaced("apps/v1", "Deployment", "deployments");

pub static OWNER_KINDS: &[OwnerKind] = &[
    OwnerKind { size_field: "parallelism", has_fixed_template: true, ..OwnerKind::new(JOB) },
    OwnerKind { short_names: &["sts"], ..OwnerKind::new(STATEFUL_SET) },
    OwnerKind { short_names: &["rs"], is_intermediate: true, ..OwnerKind::new(REPLICA_SET) },
    OwnerKind { short_names: &["deploy"], ..OwnerKind::new(DEPLOYMENT) },
];

impl OwnerKind {
    const fn new(resource: Resource) -> Self {
        Self { resource, short_names: &[], size_field: "replicas", is_intermediate: false, has_fixed_template: false }
    }

    pub(crate) fn find(api_version: &str, kind: &str) -> Option<&'static Self> {
        OWNER_KINDS.iter().find(|owner| owner.resource.api_version == api_version && owner.resource.kind == kind)
    }

    pub(crate) fn of(resource: Resource) -> Option<&'static Self> {
        Self::find(resource.api_version, resource.kind)
    }

    /// For callers that have only the name of the kind.
    pub(crate) fn named(kind: &str) -> Option<&'static Self> {
        OWNER_KINDS.iter().find(|owner| owner.resource.kind == kind)
    }
}

pub(crate) fn is_owner_kind(api_version: &str, kind: &str) -> bool {
    OwnerKind::find(api_version, kind).is_some()
}

/// A custom kind whose pods another project's operator makes. Its CRD may be absent.
#[derive(Debug)]
pub struct OperatorKind {
    pub resource: Resource,
    pub(crate) short_names: &'static [&'static str],
    /// The key of a label on its pods, by which the webhooks know those that it does not own directly.
    pub(crate) pod_label: Option<&'static str>,
    /// Present for a kind that comes from configuration.
    pub(crate) description: Option<&'static KindDescription>,
}

pub(crate) const JOB_SET: Resource = Resource::namespaced("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets");
pub(crate) const TRAIN_JOB: Resource = Resource::namespaced("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs");
pub(crate) const LEADER_WORKER_SET: Resource =
    Resource::namespaced("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets");
pub(crate) const RAY_CLUSTER: Resource = Resource::namespaced("ray.io/v1", "RayCluster", "rayclusters");
pub(crate) const RAY_JOB: Resource = Resource::namespaced("ray.io/v1", "RayJob", "rayjobs");
pub(crate) const RAY_SERVICE: Resource = Resource::namespaced("ray.io/v1", "RayService", "rayservices");
pub(crate) const MPI_JOB: Resource = Resource::namespaced("kubeflow.org/v2beta1", "MPIJob", "mpijobs");
pub(crate) const SPARK_APPLICATION: Resource =
    Resource::namespaced("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications");

/// What a TrainJob's JobSet is made from. Only `what-if` reads them.
pub(crate) const TRAINING_RUNTIMES: [Resource; 2] = [
    Resource::cluster_scoped(TRAIN_JOB.api_version, "ClusterTrainingRuntime", "clustertrainingruntimes"),
    Resource::namespaced(TRAIN_JOB.api_version, "TrainingRuntime", "trainingruntimes"),
];

pub(crate) const JOB_SET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";
pub(crate) const LEADER_WORKER_SET_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
pub(crate) const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
pub(crate) const MPI_ROLE: &str = "training.kubeflow.org/job-role";
pub(crate) const SPARK_ROLE: &str = "spark-role";
/// The pod annotation with the size of its gang. In a rollout the owner shows only the new size.
pub(crate) const STATED_SIZE: &str = "leaderworkerset.sigs.k8s.io/size";

/// A kind that makes another comes before it.
static SHIPPED: [OperatorKind; 8] = [
    OperatorKind::new(TRAIN_JOB, &[], None),
    OperatorKind::new(JOB_SET, &[], Some(JOB_SET_NAME)),
    OperatorKind::new(LEADER_WORKER_SET, &["lws"], Some(LEADER_WORKER_SET_NAME)),
    OperatorKind::new(RAY_JOB, &[], None),
    OperatorKind::new(RAY_SERVICE, &[], None),
    OperatorKind::new(RAY_CLUSTER, &[], None),
    OperatorKind::new(MPI_JOB, &[], Some(MPI_ROLE)),
    OperatorKind::new(SPARK_APPLICATION, &["sparkapp"], Some(SPARK_ROLE)),
];

/// Set at most once, before the first object is read.
static CONFIGURED: OnceLock<Vec<OperatorKind>> = OnceLock::new();

pub fn operator_kinds() -> impl Iterator<Item = &'static OperatorKind> {
    SHIPPED.iter().chain(CONFIGURED.get().into_iter().flatten())
}

/// Adds these kinds for the life of the process, unless some have been added before.
pub(crate) fn configure(descriptions: &[KindDescription]) -> Result<(), String> {
    if descriptions.is_empty() || CONFIGURED.get().is_some() {
        return Ok(());
    }
    let mut kinds: Vec<OperatorKind> = Vec::new();
    for description in &*descriptions.to_vec().leak() {
        let KindDescription { api_version, kind, plural, role_label, .. } = description;
        let resource = Resource::namespaced(api_version, kind, plural);
        let known = SHIPPED.iter().chain(&kinds).map(|it| it.resource).chain(OWNER_KINDS.iter().map(|it| it.resource));
        if known.chain([CRON_JOB]).any(|it| (it.group(), it.kind) == (resource.group(), resource.kind)) {
            return Err(format!("{kind} of {} is an owner kind already", resource.group()));
        }
        let pod_label = role_label.as_deref();
        kinds.push(OperatorKind { resource, short_names: &[], pod_label, description: Some(description) });
    }
    CONFIGURED.get_or_init(|| kinds);
    Ok(())
}

/// The configured kinds, each as `--owner-kind` takes it.
pub(crate) fn configured() -> Vec<String> {
    operator_kinds().filter_map(|kind| serde_json::to_string(kind.description?).ok()).collect()
}

impl OperatorKind {
    const fn new(resource: Resource, short_names: &'static [&'static str], pod_label: Option<&'static str>) -> Self {
        Self { resource, short_names, pod_label, description: None }
    }

    pub(crate) fn find(api_version: &str, kind: &str) -> Option<&'static Self> {
        operator_kinds().find(|owner| owner.resource.kind == kind && owner.resource.api_version == api_version)
    }

    pub(crate) fn of(resource: Resource) -> Option<&'static Self> {
        Self::find(resource.api_version, resource.kind)
    }
}

/// The resource of any owner that Muster follows.
pub(crate) fn owner_resource(api_version: &str, kind: &str) -> Option<Resource> {
    let built_in = OWNER_KINDS.iter().map(|owner| owner.resource).chain([CRON_JOB]);
    let mut all = built_in.chain(operator_kinds().map(|owner| owner.resource));
    all.find(|it| (it.api_version, it.kind) == (api_version, kind))
}

/// Whether a pod with these labels owns the other members of its gang.
pub(crate) fn leads_pods<'a>(label: impl Fn(&str) -> Option<&'a str>) -> bool {
    label(WORKER_INDEX) == Some("0") || label(SPARK_ROLE) == Some("driver")
}
