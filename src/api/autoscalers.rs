//! The kinds and the annotations by which node autoscalers are told what to do.

use crate::k8s::Resource;

pub const PROVISIONING_REQUEST: Resource =
    Resource::namespaced("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests");
pub const POD_TEMPLATE: Resource = Resource::namespaced("v1", "PodTemplate", "podtemplates");

/// The most pod sets that a ProvisioningRequest may have.
pub const MOST_POD_SETS: usize = 32;

/// Pod annotation. cluster-autoscaler adds no node for a pod that has it, whether or not the request exists.
pub const CONSUME_REQUEST: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
pub const OLD_CONSUME_REQUEST: &str = "cluster-autoscaler.kubernetes.io/consume-provisioning-request";
/// Pod annotation beside [`CONSUME_REQUEST`].
pub const PROVISIONING_CLASS: &str = "autoscaling.x-k8s.io/provisioning-class-name";
/// The value of [`CONSUME_REQUEST`] on a pod that waits and has no request.
pub const NO_REQUEST: &str = "muster-waiting";

/// The class that only checks for room.
pub const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
/// GKE's class, and the `NoSchedule` taint, with the value `true`, of the nodes that it adds.
pub const GKE_QUEUED: &str = "queued-provisioning.gke.io";
pub const GKE_QUEUED_TAINT: &str = "cloud.google.com/gke-queued";

/// The only reason of the condition `PodScheduled` that autoscalers add nodes for.
pub const UNSCHEDULABLE: &str = "Unschedulable";
/// What Muster puts in its place on a pod that must not cause a scale-up.
pub const WAITING: &str = "WaitingInQueue";

/// An annotation and its value, for cluster-autoscaler and for Karpenter.
pub type Marks = [(&'static str, &'static str); 2];

const DO_NOT_DISRUPT: (&str, &str) = ("karpenter.sh/do-not-disrupt", "true");
/// These keep a pod from being evicted.
pub const POD_MARKS: Marks = [("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), DO_NOT_DISRUPT];
/// These keep a node from being removed.
pub const NODE_MARKS: Marks = [("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true"), DO_NOT_DISRUPT];
