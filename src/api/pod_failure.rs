//! Whose fault a pod's end was, going by its status alone.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodCondition, PodStatus};

/// The reason given for a pod whose containers were gone when its node came back. Kubernetes has no word for it.
pub const NODE_RESTARTED: &str = "NodeRestarted";

/// The reason of `DisruptionTarget` when a `NoExecute` taint evicts a pod, as that of an unreachable node does.
pub const TAINT_EVICTION: &str = "DeletionByTaintManager";

/// The reason of `DisruptionTarget` when the kubelet stops a pod, for a shutdown or under pressure.
pub const BY_KUBELET: &str = "TerminationByKubelet";

/// Why a pod failed. Each variant that has a reason has Kubernetes' own, or [`NODE_RESTARTED`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure<'a> {
    /// Its node restarted, shut down, became unreachable or was deleted.
    NodeLost(&'a str),
    /// The kubelet would not admit it, and may well turn the next one away too.
    Rejected(&'a str),
    /// It was preempted or evicted from a node that carries on.
    Evicted(&'a str),
    /// Nothing says that it was not the pod's own doing.
    Own,
}

impl<'a> Failure<'a> {
    /// For a pod that has failed or is being deleted. Any other is [`Self::Own`], unless it has been marked to go.
    pub fn of(status: &'a PodStatus) -> Self {
        match Self::stated(status) {
            Self::Own if status.reason.is_none() && lost_containers(status).next().is_some() => {
                Self::NodeLost(NODE_RESTARTED)
            }
            stated => stated,
        }
    }

    /// The same, leaving out what only the containers show.
    pub fn stated(status: &'a PodStatus) -> Self {
        let (reason, message) = (status.reason.as_deref().unwrap_or_default(), status.message.as_deref());
        let is_rejection = message.is_some_and(|message| message.starts_with("Pod was rejected"));
        let is_shutdown = matches!(reason, "Terminated" | "Shutdown" | "NodeShutdown" | "NodeLost");
        if let Some(mark) = disruption_target(status) {
            return match mark.reason.as_deref().unwrap_or(&mark.type_) {
                marked @ (TAINT_EVICTION | "DeletionByPodGC") => Self::NodeLost(marked),
                marked if is_shutdown => Self::NodeLost(marked),
                marked => Self::Evicted(marked),
            };
        }
        match reason {
            _ if is_shutdown => Self::NodeLost(reason),
            // It asks for something that nodes set up alike all refuse.
            "" | "SysctlForbidden" | "AppArmor" | "PodOSNotSupported" | "PodOSSelectorNodeLabelDoesNotMatch" => {
                Self::Own
            }
            "NodeAffinity" | "NodePorts" | "UnexpectedAdmissionError" => Self::Rejected(reason),
            _ if is_rejection || reason.starts_with("OutOf") => Self::Rejected(reason),
            // The kubelet also evicts a pod that outgrows its own storage limit, which would only happen again.
            "Evicted" if message.is_some_and(|message| message.contains("limit")) => Self::Own,
            "Evicted" | "Preempting" => Self::Evicted(reason),
            _ => Self::Own,
        }
    }

    /// `None` if the failure is the pod's own.
    pub fn reason(self) -> Option<&'a str> {
        match self {
            Self::NodeLost(reason) | Self::Rejected(reason) | Self::Evicted(reason) => Some(reason),
            Self::Own => None,
        }
    }
}

pub fn disruption_target(status: &PodStatus) -> Option<&PodCondition> {
    condition(status, "DisruptionTarget").filter(|mark| mark.status == "True")
}

/// Whether the node controller has given up hearing from the node of a pod that was ready.
///
/// It turns `Ready` off and touches nothing else. The kubelet would give a reason.
pub fn is_unreachable(status: &PodStatus) -> bool {
    condition(status, "Ready").is_some_and(|ready| ready.status == "False" && ready.reason.is_none())
        && condition(status, "ContainersReady").is_some_and(|ready| ready.status == "True")
}

/// Whether nobody saw the container end, so that its exit code is made up.
pub fn is_unseen(end: &ContainerStateTerminated) -> bool {
    end.reason.as_deref() == Some("ContainerStatusUnknown") || is_found_dead(end)
}

/// What containerd says of a container that it finds dead when it starts.
fn is_found_dead(end: &ContainerStateTerminated) -> bool {
    (end.reason.as_deref(), end.exit_code) == (Some("Unknown"), 255)
}

/// The containers whose latest run ended with their node, whether or not they run again.
///
/// The kubelet also reports containers as unknown when it clears up a pod in which another has failed.
pub fn lost_containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let all = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let one_failed = all().filter_map(latest_end).any(|end| end.exit_code != 0 && !is_unseen(end));
    all().filter(move |it| latest_end(it).is_some_and(|end| is_found_dead(end) || is_unseen(end) && !one_failed))
}

/// How the container last ended, be it in this run or in the one before.
fn latest_end(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    [&container.state, &container.last_state].into_iter().find_map(|state| state.as_ref()?.terminated.as_ref())
}

fn condition<'a>(status: &'a PodStatus, type_: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn ended(reason: &str, code: i32) -> Value {
        json!({"terminated": {"reason": reason, "exitCode": code}})
    }

    #[test]
    fn a_failure_is_put_down_to_the_node_the_kubelet_or_the_pod() {
        use Failure::*;
        let said = |reason: &str, message: &str| json!({"reason": reason, "message": message});
        let rejected = |reason: &str| said(reason, "Pod was rejected: no");
        let marked = |mark: &str, reason: Option<&str>| json!({"reason": reason, "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": mark}]});
        let main = |state: Value| json!({"containerStatuses": [{"state": state}]});
        let unknown = json!([{"state": ended("ContainerStatusUnknown", 137)}]);
        let wiped = json!([{"state": {"waiting": {}}, "lastState": ended("ContainerStatusUnknown", 137)}]);
        for (status, expected) in [
            (main(ended("Unknown", 255)), NodeLost(NODE_RESTARTED)),
            (json!({"containerStatuses": unknown}), NodeLost(NODE_RESTARTED)),
            (json!({"containerStatuses": wiped}), NodeLost(NODE_RESTARTED)),
            (marked(BY_KUBELET, Some("Terminated")), NodeLost(BY_KUBELET)),
            (marked(TAINT_EVICTION, None), NodeLost(TAINT_EVICTION)),
            (marked("DeletionByPodGC", None), NodeLost("DeletionByPodGC")),
            (rejected("NodeShutdown"), NodeLost("NodeShutdown")),
            (rejected("OutOfnvidia.com/gpu"), Rejected("OutOfnvidia.com/gpu")),
            (rejected("UnexpectedAdmissionError"), Rejected("UnexpectedAdmissionError")),
            (rejected("TopologyAffinityError"), Rejected("TopologyAffinityError")),
            (rejected("Evicted"), Rejected("Evicted")),
            (marked(BY_KUBELET, Some("Evicted")), Evicted(BY_KUBELET)),
            (marked("EvictionByEvictionAPI", None), Evicted("EvictionByEvictionAPI")),
            (said("Evicted", "The node was low on resource: memory."), Evicted("Evicted")),
            (said("Evicted", "Container a exceeded its local ephemeral storage limit"), Own),
            (rejected("SysctlForbidden"), Own),
            (main(ended("Error", 255)), Own),
            (main(ended("OOMKilled", 137)), Own),
            (json!({"reason": "DeadlineExceeded", "containerStatuses": unknown}), Own),
            (json!({"initContainerStatuses": [{"state": ended("Error", 1)}], "containerStatuses": unknown}), Own),
        ] {
            assert_eq!(Failure::of(&serde_json::from_value(status.clone()).unwrap()), expected, "{status}");
        }
    }

    #[test]
    fn only_the_node_controllers_mark_means_unreachable() {
        for (reason, containers, expected) in [
            (None, "True", true),
            (Some("ReadinessGatesNotReady"), "True", false),
            (Some("ContainersNotReady"), "False", false),
        ] {
            let ready = json!({"type": "Ready", "status": "False", "reason": reason});
            let status = json!({"conditions": [ready, {"type": "ContainersReady", "status": containers}]});
            assert_eq!(is_unreachable(&serde_json::from_value(status).unwrap()), expected, "{reason:?}");
        }
    }
}
