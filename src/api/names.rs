//! Label keys, annotation keys and other names that users depend on.

/// The `schedulerName` of Muster's kube-scheduler, and its name as a field manager and event source.
pub const MUSTER: &str = "muster";

/// The API group of Muster's own PodGroup.
pub const POD_GROUP_API: &str = "batch.scheduler.tencent.com";

/// The API group of Queues.
pub const QUEUE_API: &str = "muster.dev";

/// Pod label or annotation: the PodGroup that the pod belongs to.
pub const GROUP: &str = "group.batch.scheduler.tencent.com";

/// Annotation beside [`GROUP`]: Muster creates the PodGroup, with this quorum.
pub const MIN_MEMBER: &str = "muster.dev/min-member";

/// Annotation on a workload or its Namespace, `true` or `false`: whether its pods' gang is derived from their owners.
pub const GANG: &str = "muster.dev/gang";

/// Pod label: the member's key in `spec.minRoleMember`.
pub const ROLE: &str = "muster.dev/role";

/// PodGroup annotation, `Succeeded` or `Failed`: how the workload that Muster runs through the group ended.
pub const OUTCOME: &str = "muster.dev/outcome";

/// PodGroup label, `true`: Muster made the group from [`MIN_MEMBER`] and keeps it in step.
pub const IMPLICIT: &str = "muster.dev/implicit";

/// Pod annotation: changed to make kube-scheduler try the pod again.
pub const WAKE: &str = "muster.dev/wake";

/// Pod annotation, written by the Binding: the PodGroup's UID and the attempt that bound the pod.
pub const ATTEMPT: &str = "muster.dev/attempt";

/// Pod annotation, written by the Binding: what the pod's gang was admitted as, in JSON, or `none` outside a gang.
pub const ADMITTED: &str = "muster.dev/admitted";

/// Pod annotation, written by the Binding of a pod that is in no gang: its queue, or blank for none.
pub const CHARGED_TO: &str = "muster.dev/charged-to";
/// Pod annotation: why the pod's whole gang is being evicted. It outlasts the condition, which Kubernetes resets.
pub const EVICTED: &str = "muster.dev/evicted";

/// Annotation on a pod and on what owns it: who submitted it. Only the webhook sets it.
pub const USER: &str = "muster.dev/user";

/// Annotation on a pod or a node: the keys, joined by commas, of the autoscalers' annotations that Muster has put there.
pub const AUTOSCALER_MARKS: &str = "muster.dev/autoscaler-marks";
/// Node annotation: the gang that Muster keeps the node from scale-down for.
pub const KEPT_FOR: &str = "muster.dev/kept-for";
/// The name of a ProvisioningRequest that Muster has made: a label on it and its PodTemplates, and an annotation on pods.
pub const REQUEST: &str = "muster.dev/provisioning-request";
/// Annotation on such a request: one more than the requests that have ended in a row before it.
pub const REQUEST_ATTEMPT: &str = "muster.dev/request-attempt";
/// Annotation on such a request: the Flavors, joined by commas, whose quota its nodes count against.
pub const REQUEST_FLAVORS: &str = "muster.dev/request-flavors";

/// The scheduling gate on pods whose gang lacks room.
pub const GATE: &str = "muster.dev/waiting";

/// Label on another project's PodGroup, `true`: it is Muster's to schedule, even before it has pods.
pub const MANAGED: &str = "muster.dev/managed";

/// CRD label, `true`: the CRD came from `muster crds`, so no other operator serves the kind.
pub const OWN_CRD: &str = "muster.dev/own-crd";

/// Label or annotation on a PodGroup, a pod or a workload, and label on a Namespace: its queue.
pub const QUEUE: &str = "muster.dev/queue";

/// Volcano's annotation, read as [`KUEUE_QUEUE`] is.
pub const VOLCANO_QUEUE: &str = "scheduling.volcano.sh/queue-name";
/// KAI's label, read as [`KUEUE_QUEUE`] is.
pub const KAI_QUEUE: &str = "kai.scheduler/queue";
/// Kueue's label, read in the absence of [`QUEUE`]. It counts only if there is such a Queue.
pub const KUEUE_QUEUE: &str = "kueue.x-k8s.io/queue-name";

/// Hint: the longest that the gang runs, as a Go duration.
pub const MAX_RUNTIME: &str = "muster.dev/max-runtime";

/// Hint, `true`: with no [`MAX_RUNTIME`], the gang may still run in reserved room, and is evicted when that is needed.
pub const RUN_IN_GAPS: &str = "muster.dev/run-in-gaps";

/// Hint: the key of a node label. The gang stays within one value of it.
pub const REQUIRE_TOPOLOGY: &str = "muster.dev/require-topology";

/// Hint: keys of node labels, joined by commas. The gang uses as few values of each as it can, the first mattering most.
pub const PREFER_TOPOLOGY: &str = "muster.dev/prefer-topology";

/// Hint: `ROLE=LABEL` or `ROLE=prefer:LABEL`, joined by commas. The topology of each part, or of each role.
pub const ROLE_TOPOLOGY: &str = "muster.dev/role-topology";

/// Hint: `LABEL=COUNT`, joined by commas. The gang uses at most so many values of each node label, and waits for that.
pub const MAX_DOMAINS: &str = "muster.dev/max-domains";

/// Hint: how long room is kept for the members that come later, after each stage, as a Go duration.
pub const LATER_MEMBERS_TIMEOUT: &str = "muster.dev/later-members-timeout";

/// Hint, `Release` or `Wait`: what becomes of the other members when lost ones cannot be replaced.
pub const ON_MEMBER_LOSS: &str = "muster.dev/on-member-loss";

/// Annotation on a PodGroup, a member or its workload, `true`: the gang does not start, and keeps its age.
pub const HOLD: &str = "muster.dev/hold";

/// The annotations that a workload passes on to its PodGroup.
pub const HINTS: [&str; 8] = [
    MAX_RUNTIME,
    RUN_IN_GAPS,
    REQUIRE_TOPOLOGY,
    PREFER_TOPOLOGY,
    ROLE_TOPOLOGY,
    MAX_DOMAINS,
    ON_MEMBER_LOSS,
    LATER_MEMBERS_TIMEOUT,
];

/// Label on a workload: the PriorityClass of its gang, and of its pods that name none.
pub const PRIORITY_CLASS: &str = "muster.dev/priority-class";

/// Label on everything that Muster creates for a workload: the workload's kind.
pub const WORKLOAD_KIND: &str = "muster.dev/workload-kind";

/// Label beside [`WORKLOAD_KIND`], except on objects that workloads share: the workload's name.
pub const WORKLOAD: &str = "muster.dev/workload";

/// Annotation on a workload's pod: its index within its [`ROLE`].
pub const INDEX: &str = "muster.dev/index";

/// Annotation on a workload's pod: how many pods came before it at its [`INDEX`].
pub const REPLICA_ATTEMPT: &str = "muster.dev/replica-attempt";

/// Finalizer on a workload's pod: keeps it until its result is in the [`RECORD`].
pub const RESULT_FINALIZER: &str = "muster.dev/record-result";

/// Annotation on a workload's PodGroup: the counts and times that must outlive pods and restarts.
pub const RECORD: &str = "muster.dev/record";

/// Annotation on an object that follows its workload's spec: a digest of what was last written.
pub const DIGEST: &str = "muster.dev/digest";

/// Label on a Hyperqueue's pod: the headless Service that gives it a name.
pub const HYPERQUEUE_SERVICE: &str = "muster.dev/hyperqueue-service";

/// Kubernetes' own annotations on claims.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a volume too. It outranks `storageClassName`.
pub const BETA_STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
pub const EXTENDED_RESOURCE_CLAIM: &str = "resource.kubernetes.io/extended-resource-claim";

/// One of the ConfigMaps, beside the Lease of this name, with the runs that have no GangRun yet.
pub fn journal(lease: &str, index: usize) -> String {
    format!("{lease}-runs-{index}")
}
