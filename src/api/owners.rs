//! The kinds of workload that own pods and can declare a gang for them.
//!
//! The watches, the look-up of an owner, snapshots, `explain`, `what-if` and the webhooks' rules all follow from
//! [`OWNER_KINDS`]. A new kind takes a row there, and a rule each in the chart's `permissions.yaml`, which `doctor`
//! checks against, and `templates/reader.yaml`.

use crate::k8s::Resource;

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
