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
