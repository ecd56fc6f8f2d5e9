//! What must be remembered about a workload. It lives in an annotation of the PodGroup, which no CRD prunes, and is
//! written before anything that depends on it is done.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::member::Member;
use crate::workloads::adapter::{Note, Slot};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// When the workload was accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<DateTime<Utc>>,
    /// When the whole gang came to be running. `None` while the workload is in the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_since: Option<DateTime<Utc>>,
    /// No pod is created before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_until: Option<DateTime<Utc>>,
    /// When the excuses in [`RoleRecord::excused`] lapse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) excused_until: Option<DateTime<Utc>>,
    /// The failures that are the user's own.
    pub failures: u32,
    /// The same, for containers that the kubelet ran again in their pods.
    #[serde(skip_serializing_if = "is_zero")]
    pub restarts: u32,
    pub requeues: u32,
    /// The latest failures, as role and pod name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_pods: Vec<(String, String)>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) roles: BTreeMap<String, RoleRecord>,
    /// Set once, and final.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The adapter's own.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub notes: Value,
}

/// A role's slots, by index.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleRecord {
    /// The attempt that fills each slot now; 0 beyond the end. A pod of an earlier attempt has been counted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    attempts: Vec<u32>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub succeeded: BTreeSet<u32>,
    /// Failed and not retried.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub failed: BTreeSet<u32>,
    /// Displaced, and the replacement has yet to start.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub vacant: BTreeSet<u32>,
    /// Their pods were running when the gang lost a member, so the next crash of each is not its own.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) excused: BTreeSet<u32>,
    /// The role's share of [`Record::failures`].
    #[serde(skip_serializing_if = "is_zero")]
    pub failures: u32,
    /// How many restarts of each slot's present pod have been dealt with.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) restarts: BTreeMap<u32, u32>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Record {
    pub fn role(&self, name: &str) -> &RoleRecord {
        static UNTOUCHED: RoleRecord = RoleRecord {
            attempts: Vec::new(),
            succeeded: BTreeSet::new(),
            failed: BTreeSet::new(),
            vacant: BTreeSet::new(),
            excused: BTreeSet::new(),
            failures: 0,
            restarts: BTreeMap::new(),
        };
        self.roles.get(name).unwrap_or(&UNTOUCHED)
    }

    pub(super) fn role_mut(&mut self, name: &str) -> &mut RoleRecord {
        self.roles.entry(name.to_owned()).or_default()
    }

    pub fn attempt(&self, slot: &Slot) -> u32 {
        self.role(&slot.role).attempts.get(slot.index as usize).copied().unwrap_or(0)
    }

    pub(super) fn set_attempt(&mut self, slot: &Slot, attempt: u32) {
        let attempts = &mut self.role_mut(&slot.role).attempts;
        attempts.resize(attempts.len().max(slot.index as usize + 1), 0);
        attempts[slot.index as usize] = attempt;
    }

    /// Moves the slot on to its next pod.
    pub(super) fn retire(&mut self, slot: &Slot) {
        self.set_attempt(slot, self.attempt(slot).saturating_add(1));
        self.role_mut(&slot.role).restarts.remove(&slot.index);
        self.role_mut(&slot.role).excused.remove(&slot.index);
    }

    /// How many of the pod's restarts have yet to be dealt with.
    pub(super) fn new_restarts(&self, pod: &Member) -> u32 {
        pod.restarts.saturating_sub(self.role(&pod.slot.role).restarts.get(&pod.slot.index).copied().unwrap_or(0))
    }

    pub(super) fn is_excused(&self, slot: &Slot) -> bool {
        self.role(&slot.role).excused.contains(&slot.index)
    }

    pub(super) fn forget_lapsed_excuses(&mut self, now: DateTime<Utc>) {
        if self.excused_until.take_if(|until| *until <= now).is_some() {
            self.roles.values_mut().for_each(|role| role.excused.clear());
        }
    }

    /// Forgets all but the attempts, by which `pods`, of the last run, are told from those of the next.
    pub fn start_over<'a>(&mut self, pods: impl Iterator<Item = &'a Member>) {
        let keep = |(name, role): (String, RoleRecord)| {
            (name, RoleRecord { attempts: role.attempts, ..RoleRecord::default() })
        };
        *self = Self { roles: std::mem::take(&mut self.roles).into_iter().map(keep).collect(), ..Self::default() };
        for pod in pods {
            self.set_attempt(&pod.slot, self.attempt(&pod.slot).max(pod.attempt.saturating_add(1)));
        }
    }

    /// Whether the slot will never have another pod.
    pub fn is_closed(&self, slot: &Slot) -> bool {
        let role = self.role(&slot.role);
        role.succeeded.contains(&slot.index) || role.failed.contains(&slot.index)
    }

    /// How many of the role's first `replicas` slots have succeeded.
    pub fn succeeded(&self, role: &str, replicas: u32) -> u32 {
        self.role(role).succeeded.range(..replicas).count() as u32
    }

    pub(super) fn pause_until(&mut self, time: DateTime<Utc>) {
        self.paused_until = self.paused_until.max(Some(time));
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub succeeded: bool,
    pub reason: String,
    pub message: String,
    pub at: DateTime<Utc>,
}

impl Outcome {
    pub fn new(succeeded: bool, why: Note, at: DateTime<Utc>) -> Self {
        Self { succeeded, reason: why.reason, message: why.message, at }
    }

    pub fn word(&self) -> &'static str {
        if self.succeeded { "Succeeded" } else { "Failed" }
    }

    pub fn note(&self) -> Note {
        Note::new(&self.reason, &self.message)
    }
}
