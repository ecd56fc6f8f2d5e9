//! Why one member left its run.

use crate::api::gang_run::{DELETED, EVICTED, FAILED, RELEASED, SUCCEEDED};
use crate::api::limits::brief;
use crate::scheduling::messages::Cause;
use crate::scheduling::model::{Fate, PodInfo, PodPhase};
use crate::scheduling::state::{Pod, RemovalStep};

impl Fate {
    pub(super) fn new(outcome: &'static str, cause: impl Into<String>) -> Self {
        Self { outcome, cause: brief(cause.into()).into(), evicted_by: None }
    }

    /// Whom it was for is read from the message, which is all that a later process has.
    fn evicted(message: &str) -> Self {
        let by = message.strip_prefix("evicted for ").and_then(|rest| rest.split_once(": "));
        Self { evicted_by: by.map(|(by, _)| brief(by.to_owned()).into()), ..Self::new(EVICTED, message) }
    }

    /// Whether the member was taken off its node, and did not go by its own or its owner's doing.
    pub(super) fn is_imposed(&self) -> bool {
        [EVICTED, RELEASED].contains(&self.outcome)
    }
}

/// Present while Muster is taking the pod off its node.
pub fn of_removal(pod: &Pod) -> Option<Fate> {
    let removal = pod.removal.as_ref()?;
    Some(match removal.step {
        RemovalStep::Alone(Cause::Released) => Fate::new(RELEASED, &*removal.why.message),
        _ => Fate::evicted(&removal.why.message),
    })
}

/// For a member that has ended, is terminating or has gone. One that was deleted first has not ended by itself.
pub fn of_member(pod: &PodInfo, removal: Option<Fate>) -> Fate {
    let (name, exit) = (&pod.id.name, pod.exit.as_deref());
    if pod.phase == PodPhase::Succeeded && !pod.terminating {
        return Fate::new(SUCCEEDED, "its members succeeded");
    }
    if let Some(fate) = removal.or_else(|| pod.evicted.as_deref().map(Fate::evicted)) {
        return fate;
    }
    match (exit.and_then(|it| it.disruption.as_ref()), exit.and_then(|it| it.failure.as_ref())) {
        (Some((reason, message)), _) if **reason == *Cause::Released.code() => Fate::new(RELEASED, &**message),
        (Some((reason, message)), _) if **reason == *Cause::Preempted.code() => Fate::evicted(message),
        (Some((reason, message)), _) => Fate::new(EVICTED, format!("pod {name} was disrupted ({reason}): {message}")),
        _ if pod.phase != PodPhase::Failed || pod.terminating => Fate::new(DELETED, format!("pod {name} was deleted")),
        (None, Some(failure)) => Fate::new(FAILED, format!("pod {name} failed with {failure}")),
        (None, None) => Fate::new(FAILED, format!("pod {name} failed")),
    }
}
