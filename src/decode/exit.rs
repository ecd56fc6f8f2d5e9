//! What a pod's status says of how it ended, for the record of its run.

use serde::Deserialize;

use super::meta::{Str, or_default};
use crate::api::limits::{self, brief};
use crate::scheduling::model::{PodExit, Text, Time};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState<'a> {
    #[serde(borrow)]
    terminated: Option<Terminated<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated<'a> {
    exit_code: i64,
    #[serde(borrow, deserialize_with = "or_default")]
    reason: Str<'a>,
    #[serde(borrow, deserialize_with = "or_default")]
    finished_at: Str<'a>,
}

/// `containers` are those of a pod that has ended. `disruption` is the reason and the message of that condition.
/// `reason` is the pod's own.
pub fn of_pod<'a>(
    containers: impl Iterator<Item = &'a ContainerState<'a>> + Clone,
    disruption: Option<(&str, &str)>,
    reason: &str,
) -> Option<Box<PodExit>> {
    let ended = containers.filter_map(|state| state.terminated.as_ref());
    let short = |text: String| Text::from(brief(text));
    // A kubelet that has lost a container writes the start of 1970.
    let times = ended.clone().filter_map(|it| it.finished_at.parse::<Time>().ok()).filter(|at| at.timestamp() > 0);
    let failure = ended.clone().find(|it| it.exit_code != 0).map(|it| match &*it.reason {
        "" | "Error" => format!("exit code {}", it.exit_code),
        reason => format!("exit code {} ({reason})", it.exit_code),
    });
    let exit = PodExit {
        finished: times.max().map(limits::time),
        failure: failure.map(short),
        rejection: is_node_fault(reason).then(|| short(reason.to_owned())),
        disruption: disruption.map(|(reason, message)| (short(reason.to_owned()), short(message.to_owned()))),
    };
    (exit != PodExit::default()).then(|| Box::new(exit))
}

/// Whether the kubelet has rejected a pod for want of something that the node claims to have. For its other reasons, such
/// as a forbidden sysctl, the pod is to blame, and no tenant may have a node avoided with those.
fn is_node_fault(reason: &str) -> bool {
    reason.starts_with("OutOf") || reason == "UnexpectedAdmissionError"
}
