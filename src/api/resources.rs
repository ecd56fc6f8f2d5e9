//! The custom kinds that the scheduler reads: its own, and other projects' PodGroups.

use crate::k8s::Resource;

pub const POD_GROUP: Resource = pod_group("batch.scheduler.tencent.com/v1");
pub const QUEUE: Resource = Resource::cluster_scoped("muster.dev/v1alpha1", "Queue", "queues");
pub const FLAVOR: Resource = Resource::cluster_scoped("muster.dev/v1alpha1", "Flavor", "flavors");
pub const GANG_RUN: Resource = Resource::namespaced("muster.dev/v1alpha1", "GangRun", "gangruns");
pub const DAILY_USAGE: Resource = Resource::namespaced("muster.dev/v1alpha1", "DailyUsage", "dailyusages");
pub const NODE_BOOKING: Resource = Resource::cluster_scoped("muster.dev/v1alpha1", "NodeBooking", "nodebookings");

pub const COSCHEDULING_POD_GROUP: Resource = pod_group("scheduling.x-k8s.io/v1alpha1");
/// scheduler-plugins' PodGroup before it moved to `x-k8s.io`.
pub const EARLY_COSCHEDULING_POD_GROUP: Resource = pod_group("scheduling.sigs.k8s.io/v1alpha1");
pub const VOLCANO_POD_GROUP: Resource = pod_group("scheduling.volcano.sh/v1beta1");
/// What Volcano's `networkTopology` refers to.
pub const HYPER_NODE: Resource = Resource::cluster_scoped("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes");
pub const KAI_POD_GROUP: Resource = pod_group("scheduling.run.ai/v2alpha2");
pub const KAI_TOPOLOGY: Resource = Resource::cluster_scoped("kai.scheduler/v1alpha1", "Topology", "topologies");
pub const POD_GANG: Resource = Resource::namespaced("scheduler.grove.io/v1alpha1", "PodGang", "podgangs");
/// Kubernetes' own, from 1.37.
pub const NATIVE_POD_GROUP: Resource = pod_group("scheduling.k8s.io/v1beta1");
/// That of 1.36.
pub const EARLY_NATIVE_POD_GROUP: Resource = pod_group("scheduling.k8s.io/v1alpha2");
/// That of 1.35, which has no PodGroup. Later Workloads hold only templates, which their PodGroups copy.
pub const NATIVE_WORKLOAD: Resource = Resource::namespaced("scheduling.k8s.io/v1alpha1", "Workload", "workloads");

/// Whether an object of this kind stands for one gang.
pub fn is_group_kind(kind: &str) -> bool {
    kind == POD_GROUP.kind || kind == POD_GANG.kind
}

const fn pod_group(api_version: &'static str) -> Resource {
    Resource::namespaced(api_version, "PodGroup", "podgroups")
}

#[cfg(test)]
mod tests {
    use kube::Resource as _;

    use super::*;
    use crate::api::{names, podgroup, queue};

    #[test]
    fn the_descriptors_agree_with_the_crds() {
        assert_eq!(POD_GROUP.collection(Some("team")), podgroup::PodGroup::url_path(&(), Some("team")));
        assert_eq!(QUEUE.collection(None), queue::Queue::url_path(&(), None));
        assert_eq!([POD_GROUP.group(), QUEUE.group()], [names::POD_GROUP_API, names::QUEUE_API]);
    }
}
