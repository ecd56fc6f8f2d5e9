//! Tells a member's own crash from one that a lost node caused.
//!
//! Members abort within seconds of a peer vanishing, and Kubernetes takes most of a minute to notice a dead node. So a
//! crash that would cost the workload something is judged only once its peers' nodes are known to be alive.

use std::collections::BTreeSet;

use super::member::{Member, State};
use super::record::Record;
use crate::workloads::adapter::{Blueprint, Restart, Role};

/// A pod that fills an open slot at its current attempt.
pub type Current<'a> = (&'a Role, &'a Member, State);

/// What has been heard of a node since a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard {
    Nothing,
    Alive,
    Lost,
}

/// By the node's name.
pub type Nodes<'a> = &'a dyn Fn(&str) -> Heard;

/// Whether the pod has failed, or has been restarted by the kubelet, and that has yet to be counted.
fn has_crashed(record: &Record, (_, pod, state): &Current) -> bool {
    match state {
        State::Failed(_) => true,
        State::Displaced(_) => false,
        _ => record.new_restarts(pod) > 0 && !pod.has_rebooted,
    }
}

/// Once a member has crashed, its peers on lost nodes are not waited for: it cannot start again without them.
pub fn give_up_on_lost(record: &Record, pods: &mut [Current], nodes: Nodes) {
    if pods.iter().any(|pod| has_crashed(record, pod)) {
        for (_, pod, state) in pods {
            if *state == State::Running && (pod.is_unreachable || nodes(&pod.node) == Heard::Lost) {
                *state = State::Displaced("NodeUnreachable".to_owned());
            }
        }
    }
}

/// Whether the kubelet is running a pod's containers again after its node has restarted.
pub fn is_rebooting(record: &Record, (_, pod, state): &Current) -> bool {
    *state == State::Running && pod.has_rebooted && (pod.is_recovering || record.new_restarts(pod) > 0)
}

/// The nodes to hear from before the crashes are counted.
pub fn in_doubt(record: &Record, blueprint: &Blueprint, pods: &[Current], nodes: Nodes) -> BTreeSet<String> {
    let crashed: Vec<_> = pods.iter().filter(|pod| has_crashed(record, pod)).collect();
    let is_costly = |(role, pod, state): &&Current| {
        let is_last = matches!(state, State::Failed(code) if !role.restart.retries(*code));
        !record.is_excused(&pod.slot) && (is_last || blueprint.backoff_limit.is_some())
    };
    if !crashed.iter().any(is_costly) {
        return BTreeSet::new();
    }
    let reporting: BTreeSet<_> = crashed.iter().map(|(_, pod, _)| &pod.node).collect();
    let running = pods.iter().filter(|(_, _, state)| *state == State::Running).map(|(_, pod, _)| &pod.node);
    running.filter(|node| !reporting.contains(node) && nodes(node) == Heard::Nothing).cloned().collect()
}

impl Restart {
    pub fn retries(self, code: Option<i32>) -> bool {
        self != Self::Never && !(self == Self::ExitCode && matches!(code, Some(1..=127)))
    }
}
