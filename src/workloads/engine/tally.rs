//! Enters what became of pods into the record. Each pod is counted once: counting it closes or moves on its slot.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::member::{Member, Phase, State};
use super::record::Record;
use super::{after, doubled};
use crate::workloads::adapter::{Blueprint, Note, Restart, Role};

const FAILED_PODS_KEPT: usize = 200;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Well under the 30 s for which the scheduler keeps a lost member's place.
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

#[derive(Default)]
pub struct Tally {
    /// The first failure that ends the workload.
    pub fatal: Option<Note>,
    /// The first loss of a pod that had a node.
    pub displaced: Option<Note>,
    /// The failures that the workload survives.
    pub survived: Vec<Note>,
}

/// `pods` are those that fill an open slot at its current attempt.
pub fn count(
    record: &mut Record,
    blueprint: &Blueprint,
    pods: &[(&Role, &Member, State)],
    now: DateTime<Utc>,
) -> Tally {
    let mut tally = Tally::default();
    for (role, pod, state) in pods {
        match state {
            State::Pending => {}
            State::Displaced(reason) => {
                if pod.bound {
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
    let is_broken = is_broken(record, blueprint, pods);
    for (role, pod, state) in pods {
        let known = record.role(&role.name).restarts.get(&pod.slot.index).copied().unwrap_or(0);
        if pod.restarts > known && !matches!(state, State::Displaced(_)) {
            record.role_mut(&role.name).restarts.insert(pod.slot.index, pod.restarts);
            if !is_broken {
                record.restarts = record.restarts.saturating_add(pod.restarts - known);
            }
        }
        match state {
            State::Succeeded if role.restart != Restart::Always => {
                record.role_mut(&role.name).succeeded.insert(pod.slot.index);
            }
            State::Failed(code) if !is_broken => fail(record, blueprint, role, pod, *code, now, &mut tally),
            State::Succeeded | State::Failed(_) => {
                pause(record, pod, now);
                record.retire(&pod.slot);
            }
            _ => {}
        }
    }
    // A restart is seen only once it has happened, so the one that reaches the limit ends the workload.
    let retries = record.failures.saturating_add(record.restarts);
    if let Some(limit) = blueprint.backoff_limit.filter(|limit| record.restarts > 0 && retries >= *limit) {
        let message = format!("its restarts have come to {retries}, and the limit is {limit}");
        tally.fatal.get_or_insert_with(|| Note::new("BackoffLimitExceeded", message));
    }
    tally
}

/// Whether a displaced pod has left the gang below its quorum. An extra is not missed.
fn is_broken(record: &Record, blueprint: &Blueprint, pods: &[(&Role, &Member, State)]) -> bool {
    let is_short = |role: &&Role| record.role(&role.name).vacant.range(..role.replicas).next().is_some();
    if !blueprint.roles.iter().any(|role| is_short(&role)) {
        return false;
    }
    let present = |role: &Role| {
        let vacant = &record.role(&role.name).vacant;
        let stays = |pod: &Member| pod.slot.role == role.name && pod.bound && !vacant.contains(&pod.slot.index);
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
        (Restart::ExitCode, _) if matches!(code, Some(1..=127)) => {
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
