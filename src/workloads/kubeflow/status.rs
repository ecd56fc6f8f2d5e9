//! A job's status in Kubeflow's form. The last condition is the job's state, so those that Muster adds keep clear of it.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::{Job, ReplicaType, spec};
use crate::api::kubeflow::{JobCondition, JobStatus, ReplicaStatus};
use crate::api::podgroup::SCHEDULED;
use crate::k8s::conditions;
use crate::k8s::message::{CONDITION_LIMIT, cut};
use crate::k8s::time::{from_api, to_api};
use crate::workloads::adapter::{Note, Outcome, Progress, Report, Role, Slot, Workload};
use crate::workloads::conditions::INVALID_SPEC;

const CREATED: &str = "Created";
const RUNNING: &str = "Running";
const RESTARTING: &str = "Restarting";
const SUSPENDED: &str = "Suspended";
const SUCCEEDED: &str = "Succeeded";
const FAILED: &str = "Failed";
const INVALID: &str = "Invalid";

/// The outcome that a status already shows.
pub fn outcome(status: &JobStatus) -> Option<Outcome> {
    let end =
        [FAILED, SUCCEEDED].into_iter().find_map(|type_| find(status, type_).filter(|one| one.status == "True"))?;
    let at = status.completion_time.as_ref().or(end.last_transition_time.as_ref()).map(from_api).unwrap_or_default();
    Some(Outcome::new(end.r#type == SUCCEEDED, Note::new(&end.reason, &end.message), at))
}

pub fn refuse(kind: &str, workload: &Workload, why: &str, now: DateTime<Utc>) -> Value {
    let mut status: JobStatus = workload.status();
    if outcome(&status).is_some() {
        return workload.status.clone();
    }
    if spec::is_suspended(workload) {
        for replicas in status.replica_statuses.values_mut() {
            replicas.active = None;
        }
        let message = format!("{kind} {}/{} is suspended.", workload.namespace(), workload.name());
        let why = Note::new(&format!("{kind}{SUSPENDED}"), message);
        stop(&mut status, &why, now);
        set(&mut status, SUSPENDED, true, why, now);
    }
    set(&mut status, INVALID, true, Note::new(INVALID_SPEC, why), now);
    status.conditions.sort_by_key(|condition| condition.r#type == INVALID);
    json!(status)
}

pub fn report(job: &Job, progress: &Progress) -> Report {
    let mut status = job.status.clone();
    if outcome(&status).is_none() {
        status.replica_statuses = job.types.iter().map(|kind| (kind.key.clone(), count(job, kind, progress))).collect();
        status.start_time = progress.record.started.map(to_api).or(status.start_time);
        status.completion_time = progress.record.outcome.as_ref().map(|outcome| to_api(outcome.at));
        follow(&mut status, job, progress);
    }
    Report { completed: outcome(&status).map(|outcome| outcome.at), status: json!(status), ..Report::default() }
}

fn count(job: &Job, kind: &ReplicaType, progress: &Progress) -> ReplicaStatus {
    let record = progress.record;
    let slots = |holds: &dyn Fn(&Slot) -> bool| job.slots(kind).filter(|slot| holds(slot)).count() as i32;
    let mut succeeded = slots(&|slot| record.role(&slot.role).succeeded.contains(&slot.index));
    if record.outcome.as_ref().is_some_and(|outcome| outcome.succeeded) {
        let before = job.status.replica_statuses.get(&kind.key).cloned().unwrap_or_default();
        let not_failed = slots(&|slot| !record.role(&slot.role).failed.contains(&slot.index));
        let so_far = before.active.unwrap_or(0).saturating_add(before.succeeded.unwrap_or(0));
        succeeded = succeeded.max(so_far.min(not_failed));
    }
    let first = job.slot(kind, 0).role;
    let failures = record.role(&kind.name).failures + if first == kind.name { 0 } else { record.role(&first).failures };
    let selector = || {
        let labels = job.labels(kind, None);
        let pair = |(key, value): (&String, &Value)| format!("{key}={}", value.as_str().unwrap_or_default());
        labels.as_object().into_iter().flatten().map(pair).collect::<Vec<_>>().join(",")
    };
    let shown = |count: i32| Some(count).filter(|count| *count > 0);
    ReplicaStatus {
        active: shown(slots(&|slot| progress.running.contains(slot))),
        succeeded: shown(succeeded),
        failed: shown(failures.try_into().unwrap_or(i32::MAX)),
        selector: job.framework.is_scalable().then(selector),
    }
}

fn follow(status: &mut JobStatus, job: &Job, progress: &Progress) {
    let (record, now) = (progress.record, progress.now);
    let note = |word: &str, what: &str| {
        let kind = job.dialect.kind;
        Note::new(&format!("{kind}{word}"), format!("{kind} {}/{} {what}", job.namespace, job.name))
    };
    remove(status, INVALID);
    set(status, CREATED, true, note(CREATED, "is created."), now);
    let mut waiting = None;
    if let Some(outcome) = &record.outcome {
        let what = format!("has {}: {}.", outcome.word().to_lowercase(), outcome.message);
        let why = note(outcome.word(), &what);
        stop(status, &why, now);
        set(status, outcome.word(), true, why, outcome.at);
    } else if job.policy.suspend {
        let why = note(SUSPENDED, "is suspended.");
        stop(status, &why, now);
        set(status, SUSPENDED, true, why, now);
    } else {
        if find(status, SUSPENDED).is_some() {
            set(status, SUSPENDED, false, note("Resumed", "is resumed."), now);
        }
        let is_active = |kind: &&ReplicaType| job.slots(kind).any(|slot| progress.running.contains(&slot));
        if is_restarting(job, progress) {
            remove(status, RUNNING);
            set(status, RESTARTING, true, note(RESTARTING, "is restarting: a pod is being replaced."), now);
        } else if record.running_since.is_some() && job.deciders().iter().any(is_active) {
            remove(status, RESTARTING);
            set(status, RUNNING, true, note(RUNNING, "is running."), now);
        }
        waiting = progress.scheduled.clone().filter(|(is_placed, _)| !is_placed);
    }
    match waiting {
        Some((_, why)) => {
            set(status, SCHEDULED, false, why, now);
            status.conditions.sort_by_key(|condition| condition.r#type != SCHEDULED);
        }
        None => remove(status, SCHEDULED),
    }
}

fn stop(status: &mut JobStatus, why: &Note, now: DateTime<Utc>) {
    for type_ in [RUNNING, RESTARTING] {
        if find(status, type_).is_some() {
            set(status, type_, false, why.clone(), now);
        }
    }
}

/// Whether a pod that the job cannot do without has ended, and its replacement has yet to run.
fn is_restarting(job: &Job, progress: &Progress) -> bool {
    let record = progress.record;
    let is_absent = |slot: &Slot| !record.is_closed(slot) && !progress.running.contains(slot);
    let lacks_one = |role: &Role| {
        let absent: Vec<_> = role.slots().filter(is_absent).collect();
        role.replicas - (absent.len() as u32) < role.required && absent.iter().any(|slot| record.attempt(slot) > 0)
    };
    let is_requeued = record.requeues > 0 && record.running_since.is_none();
    is_requeued || ((record.failures > 0 || record.requeues > 0) && job.roles().iter().any(lacks_one))
}

fn find<'a>(status: &'a JobStatus, type_: &str) -> Option<&'a JobCondition> {
    status.conditions.iter().find(|condition| condition.r#type == type_)
}

fn remove(status: &mut JobStatus, type_: &str) {
    status.conditions.retain(|condition| condition.r#type != type_);
}

/// Kubeflow's rule, which differs from the standard one: a condition whose status or reason changes goes to the end.
/// Its transition time moves only with its status.
fn set(status: &mut JobStatus, type_: &str, holds: bool, note: Note, now: DateTime<Utc>) {
    let truth = conditions::status(holds);
    let same = status.conditions.iter_mut().find(|old| old.r#type == type_ && old.status == truth);
    let message = cut(&note.message, CONDITION_LIMIT);
    let since = match same {
        Some(old) if old.reason == note.reason => {
            old.message = message;
            return;
        }
        Some(old) => old.last_transition_time.clone(),
        None => None,
    };
    remove(status, type_);
    status.conditions.push(JobCondition {
        r#type: type_.to_owned(),
        status: truth.to_owned(),
        reason: note.reason,
        message,
        last_update_time: Some(to_api(now)),
        last_transition_time: since.or(Some(to_api(now))),
    });
}
