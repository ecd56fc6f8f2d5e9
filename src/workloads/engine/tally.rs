//! Enters what became of pods into the record. Each pod is counted once: counting it closes or moves on its slot.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::losses::{self, Current, Nodes};
use super::member::{Member, Phase, State};
use super::record::Record;
use super::{after, doubled};
use crate::workloads::adapter::{Blueprint, Note, Restart, Role};

const FAILED_PODS_KEPT: usize = 200;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Well under the 30 s for which the scheduler keeps a lost member's place.
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

/// How long a member may take to notice that a peer has gone. PyTorch waits for up to 30 minutes by default.
const NOTICE: Duration = Duration::from_secs(35 * 60);

#[derive(Default)]
pub struct Tally {
    /// The first failure that ends the workload.
    pub fatal: Option<Note>,
    /// The first loss of a pod that had a node.
    pub displaced: Option<Note>,
    /// The failures that the workload survives.
    pub survived: Vec<Note>,
    /// While there are any, crashes have not been counted: these nodes may have caused them.
    pub in_doubt: BTreeSet<String>,
}

pub fn count(record: &mut Record, blueprint: &Blueprint, pods: &[Current], nodes: Nodes, now: DateTime<Utc>) -> Tally {
    let mut tally = Tally::default();
    record.forget_lapsed_excuses(now);
    for (role, pod, state) in pods {
        match state {
            State::Pending => {}
            State::Displaced(reason) => {
                if pod.is_bound() {
                    record.role_mut(&role.name).vacant.insert(pod.slot.index);
                    let message = || format!("pod {} was taken away ({reason}), which is not a failure", pod.name);
                    tally.displaced.get_or_insert_with(|| Note::new("Requeued", message()));
                }
                // A kubelet that turns a pod away is likely to do so again.
                if pod.phase == Phase::Failed && pod.deletion.is_none() {
                    pause(record, pod, now);
                }
                record.retire(&pod.slot);
            }
            _ if record.role(&role.name).vacant.contains(&pod.slot.index) => {
                record.role_mut(&role.name).vacant.remove(&pod.slot.index);
            }
            _ => {}
        }
    }
    // Members that lose a sibling tend to crash, through no fault of their own.
    let is_rebooting = pods.iter().any(|pod| losses::is_rebooting(record, pod));
    let is_back = pods.iter().any(|pod| losses::is_rebooting(record, pod) && record.new_restarts(pod.1) > 0);
    let is_broken = is_rebooting || is_broken(record, blueprint, pods);
    let mut survivors: Vec<&Member> = Vec::new();
    if !is_broken {
        tally.in_doubt = losses::in_doubt(record, blueprint, pods, nodes);
    } else if is_back || tally.displaced.is_some() {
        survivors = pods.iter().filter(|pod| is_survivor(record, pod)).map(|pod| pod.1).collect();
    }
    let is_held = !tally.in_doubt.is_empty();
    for (role, pod, state) in pods {
        let is_free = is_broken || record.is_excused(&pod.slot);
        let restarts = record.new_restarts(pod);
        if restarts > 0 && !is_held && !matches!(state, State::Displaced(_)) {
            let of_role = record.role_mut(&role.name);
            of_role.restarts.insert(pod.slot.index, pod.restarts);
            of_role.excused.remove(&pod.slot.index);
            if !is_free {
                record.restarts = record.restarts.saturating_add(restarts);
            }
        }
        match state {
            State::Succeeded if role.restart != Restart::Always => {
                record.role_mut(&role.name).succeeded.insert(pod.slot.index);
                record.role_mut(&role.name).excused.remove(&pod.slot.index);
            }
            State::Failed(_) if is_held => {}
            State::Failed(code) if !is_free => fail(record, blueprint, role, pod, *code, now, &mut tally),
            State::Succeeded | State::Failed(_) => {
                pause(record, pod, now);
                record.retire(&pod.slot);
            }
            _ => {}
        }
    }
    // A survivor may hang on its old connection until long after the replacement has started.
    for pod in survivors {
        record.role_mut(&pod.slot.role).excused.insert(pod.slot.index);
        record.excused_until = Some(after(now, NOTICE));
    }
    // A restart is seen only once it has happened, so the one that reaches the limit ends the workload.
    let retries = record.failures.saturating_add(record.restarts);
    if let Some(limit) = blueprint.backoff_limit.filter(|limit| record.restarts > 0 && retries >= *limit) {
        let message = format!("its restarts have come to {retries}, and the limit is {limit}");
        tally.fatal.get_or_insert_with(|| Note::new("BackoffLimitExceeded", message));
    }
    tally
}

fn is_survivor(record: &Record, pod: &Current) -> bool {
    pod.2 == State::Running && !losses::is_rebooting(record, pod)
}

/// Whether a displaced pod has left the gang below its quorum. An extra is not missed.
fn is_broken(record: &Record, blueprint: &Blueprint, pods: &[Current]) -> bool {
    let is_short = |role: &&Role| record.role(&role.name).vacant.range(..role.replicas).next().is_some();
    if !blueprint.roles.iter().any(|role| is_short(&role)) {
        return false;
    }
    let present = |role: &Role| {
        let vacant = &record.role(&role.name).vacant;
        let stays = |pod: &Member| pod.slot.role == role.name && pod.is_bound() && !vacant.contains(&pod.slot.index);
        let closed = role.slots().filter(|slot| record.is_closed(slot));
        (pods.iter().filter(|(_, pod, _)| stays(pod)).count() + closed.count()) as u32
    };
    blueprint.roles.iter().filter(is_short).any(|role| present(role) < role.required)
        || blueprint.roles.iter().map(present).sum::<u32>() < blueprint.quorum()
}

fn fail(
    record: &mut Record,
    blueprint: &Blueprint,
    role: &Role,
    pod: &Member,
    code: Option<i32>,
    now: DateTime<Utc>,
    tally: &mut Tally,
) {
    record.failures = record.failures.saturating_add(1);
    record.role_mut(&role.name).failures = record.role(&role.name).failures.saturating_add(1);
    record.failed_pods.push((role.name.clone(), pod.name.clone()));
    record.failed_pods.drain(..record.failed_pods.len().saturating_sub(FAILED_PODS_KEPT));

    let what = match code {
        Some(code) => format!("pod {} exited with code {code}", pod.name),
        None => format!("pod {} failed", pod.name),
    };
    let fatal = match (role.restart, blueprint.backoff_limit) {
        (Restart::ExitCode, _) if !role.restart.retries(code) => {
            Some(Note::new("PermanentExitCode", format!("{what}, and codes 1 to 127 are not retried")))
        }
        (Restart::Never, _) if role.vital => Some(Note::new("PodFailed", &what)),
        (_, Some(limit)) if record.failures > limit => {
            let message = format!("{what}: failure {}, above the limit of {limit}", record.failures);
            Some(Note::new("BackoffLimitExceeded", message))
        }
        _ => None,
    };
    if fatal.is_some() || role.restart == Restart::Never {
        record.role_mut(&role.name).failed.insert(pod.slot.index);
    } else {
        pause(record, pod, now);
        record.retire(&pod.slot);
    }
    match fatal {
        Some(why) => tally.fatal = tally.fatal.take().or(Some(why)),
        None => tally.survived.push(Note::new("PodFailed", format!("{what}: failure {}", record.failures))),
    }
}

fn pause(record: &mut Record, pod: &Member, now: DateTime<Utc>) {
    record.pause_until(after(now, doubled(FIRST_PAUSE, pod.attempt, LONGEST_PAUSE)));
}
