//! One pass over a workload: from its record and its pods to the next record and what to do about the pods.
//!
//! The pods may be stale. A pod seen twice is not counted twice, and a pod not seen yet is asked for under the name
//! that it already has, so the only order that matters is to store the record before acting.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::losses::{self, Nodes};
use super::member::{Member, Phase, State};
use super::record::{Outcome, Record};
use super::{after, priority, tally};
use crate::workloads::adapter::{Adapter, Blueprint, Clean, Note, Role, Slot, Verdict};

/// How long after its grace period a pod is taken to be stuck.
const OVERSTAY: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Step<'a> {
    pub record: Record,
    /// The pods that the gang needs. They are created together or not at all.
    pub create: Vec<Slot>,
    /// Pods beyond the quorum, created as far as there is quota.
    pub extras: Vec<Slot>,
    pub delete: Vec<&'a Member>,
    /// Pods on lost nodes whose names are needed. They are deleted without waiting for the kubelet.
    pub force: Vec<&'a Member>,
    /// Pods whose finalizer has done its job.
    pub release: Vec<&'a Member>,
    pub pending: BTreeSet<Slot>,
    pub running: BTreeSet<Slot>,
    /// Whether any pod that is staying has a node.
    pub is_placed: bool,
    /// The nodes to hear from before a crash can be judged.
    pub in_doubt: BTreeSet<String>,
    pub warnings: Vec<Note>,
    pub wake: Option<DateTime<Utc>>,
}

pub fn step<'a>(
    adapter: &dyn Adapter,
    blueprint: &Blueprint,
    record: Record,
    pods: &[&'a Member],
    nodes: Nodes,
    now: DateTime<Utc>,
) -> Step<'a> {
    let mut step = Step { record, ..Step::default() };
    if step.record.outcome.is_none() {
        if !blueprint.suspended || step.record.started.is_some() {
            step.observe(adapter, blueprint, pods, nodes, now);
        } else if let Verdict::End(outcome) = adapter.judge(&step.record, now) {
            step.record.outcome = Some(outcome);
        }
    }
    if step.record.outcome.is_some() {
        step.clean_up(blueprint.clean, pods);
    } else if blueprint.suspended {
        step.suspend(blueprint, pods);
    } else {
        step.remove_spent(blueprint, pods);
        step.fill(adapter, blueprint, pods, now);
    }
    step
}

impl<'a> Step<'a> {
    fn observe(
        &mut self,
        adapter: &dyn Adapter,
        blueprint: &Blueprint,
        pods: &[&Member],
        nodes: Nodes,
        now: DateTime<Utc>,
    ) {
        let started = *self.record.started.get_or_insert(now);
        // Pods are ahead of the record only if the PodGroup was deleted, and the record with it.
        for pod in pods.iter().filter(|pod| blueprint.role_of(&pod.slot).is_some()) {
            if pod.attempt > self.record.attempt(&pod.slot) {
                self.record.set_attempt(&pod.slot, pod.attempt);
            }
        }
        priority::retire_outdated(adapter, blueprint, &mut self.record, pods);
        let mut current: Vec<_> = pods
            .iter()
            .filter(|pod| pod.attempt == self.record.attempt(&pod.slot) && !self.record.is_closed(&pod.slot))
            .filter_map(|pod| blueprint.role_of(&pod.slot).map(|role| (role, *pod, pod.state(&role.main_container))))
            .collect();
        losses::give_up_on_lost(&self.record, &mut current, nodes);
        let slots_in = |wanted| current.iter().filter(|one| one.2 == wanted).map(|one| one.1.slot.clone()).collect();
        self.pending = slots_in(State::Pending);
        self.running = slots_in(State::Running);

        let tally = tally::count(&mut self.record, blueprint, &current, nodes, now);
        self.in_doubt = tally.in_doubt;
        self.warnings = tally.survived;
        if self.has_quorum(blueprint) {
            self.record.running_since.get_or_insert(now);
        } else if let Some(why) = tally.displaced.filter(|_| self.record.running_since.is_some()) {
            self.requeue(why);
        }

        let deadline = blueprint.deadline.map(|limit| (limit.as_secs(), after(started, limit)));
        let overdue = deadline
            .filter(|(_, due)| now >= *due)
            .map(|(seconds, _)| Note::new("DeadlineExceeded", format!("it did not finish within {seconds} seconds")));
        match (adapter.judge(&self.record, now), tally.fatal.or(overdue)) {
            (Verdict::End(outcome), _) => self.record.outcome = Some(outcome),
            (_, Some(why)) => self.record.outcome = Some(Outcome::new(false, why, now)),
            (Verdict::Requeue { pause, why }, None) => {
                for slot in std::mem::take(&mut self.pending).iter().chain(&std::mem::take(&mut self.running)) {
                    self.record.retire(slot);
                }
                self.record.pause_until(after(now, pause));
                self.requeue(why);
            }
            (Verdict::Continue(again), None) => self.wake = again,
        }
        if let Some((_, due)) = deadline {
            self.wake_at(due);
        }
    }

    fn has_quorum(&self, blueprint: &Blueprint) -> bool {
        let has_started = |slot: &Slot| self.running.contains(slot) || self.record.is_closed(slot);
        let started = |role: &Role| role.slots().filter(has_started).count() as u32;
        blueprint.roles.iter().all(|role| started(role) >= role.required)
            && blueprint.roles.iter().map(started).sum::<u32>() >= blueprint.quorum()
    }

    fn requeue(&mut self, why: Note) {
        self.record.running_since = None;
        self.record.requeues = self.record.requeues.saturating_add(1);
        self.warnings.push(why);
    }

    /// Every pod goes, and however it then ends says nothing about the next run.
    fn suspend(&mut self, blueprint: &Blueprint, pods: &[&'a Member]) {
        self.warnings.clear();
        self.record.start_over(pods.iter().copied().filter(|pod| blueprint.role_of(&pod.slot).is_some()));
        self.clean_up(Clean::All, pods);
    }

    fn clean_up(&mut self, clean: Clean, pods: &[&'a Member]) {
        let goes = |pod: &&Member| pod.deletion.is_none() && clean.removes(pod);
        self.delete = pods.iter().copied().filter(goes).collect();
        self.release = pods.iter().copied().filter(|pod| pod.held).collect();
        self.pending.clear();
        self.running.clear();
        self.in_doubt.clear();
        self.wake = None;
    }

    fn remove_spent(&mut self, blueprint: &Blueprint, pods: &[&'a Member]) {
        for pod in pods {
            let is_spent = blueprint.role_of(&pod.slot).is_none() || pod.attempt < self.record.attempt(&pod.slot);
            self.is_placed |= !is_spent && pod.is_placed();
            if is_spent && pod.deletion.is_none() {
                self.delete.push(pod);
            }
            if pod.held && (is_spent || self.record.is_closed(&pod.slot)) {
                self.release.push(pod);
            }
        }
    }

    fn fill(&mut self, adapter: &dyn Adapter, blueprint: &Blueprint, pods: &[&'a Member], now: DateTime<Utc>) {
        if let Some(until) = self.record.paused_until.filter(|until| now < *until) {
            return self.wake_at(until);
        }
        // A slot has one pod at a time, unless the old one has outstayed its grace period, as on a dead node.
        let mut occupied = BTreeSet::new();
        for pod in pods {
            let has_another_name = || pod.name != adapter.pod_name(&pod.slot, self.record.attempt(&pod.slot));
            let stuck_from = pod.deletion.map(|deletion| after(deletion.due, OVERSTAY));
            let can_go_ahead = || has_another_name() || (pod.is_stranded() && !self.record.is_closed(&pod.slot));
            match stuck_from.filter(|_| blueprint.role_of(&pod.slot).is_some() && can_go_ahead()) {
                Some(time) if now >= time && has_another_name() => continue,
                Some(time) if now >= time => self.force.push(pod),
                Some(time) => self.wake_at(time),
                None => {}
            }
            occupied.insert(&pod.slot);
        }
        let mut is_whole = true;
        for (position, slot) in blueprint.slots().into_iter().enumerate() {
            let is_needed = position < blueprint.quorum() as usize;
            if self.record.is_closed(&slot) || self.pending.contains(&slot) || self.running.contains(&slot) {
                continue;
            } else if occupied.contains(&slot) {
                is_whole &= !is_needed;
            } else if is_needed {
                self.create.push(slot);
            } else {
                self.extras.push(slot);
            }
        }
        // Part of a gang that is starting over would only sit on quota.
        if !is_whole && !self.is_placed {
            self.create.clear();
            self.extras.clear();
        }
    }

    pub fn wake_at(&mut self, time: DateTime<Utc>) {
        self.wake = Some(self.wake.map_or(time, |earlier| earlier.min(time)));
    }
}

impl Clean {
    pub fn removes(self, pod: &Member) -> bool {
        self == Self::All || (self == Self::Unfinished && !pod.has_stopped())
    }
}

impl Role {
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.replicas).map(|index| Slot::new(&self.name, index))
    }
}

/// What the PodGroup asks for.
#[derive(Debug, PartialEq, Eq)]
pub struct Quorum {
    pub members: u32,
    /// Empty when the gang needs every pod anyway.
    pub roles: BTreeMap<String, u32>,
}

impl Blueprint {
    pub fn role_of(&self, slot: &Slot) -> Option<&Role> {
        self.roles.iter().find(|role| role.name == slot.role && slot.index < role.replicas)
    }

    fn size(&self) -> u32 {
        self.roles.iter().map(|role| role.replicas).sum()
    }

    pub(super) fn quorum(&self) -> u32 {
        self.roles.iter().map(|role| role.required).sum::<u32>().max(self.min_member).min(self.size())
    }

    /// Every slot, the required ones first.
    fn slots(&self) -> Vec<Slot> {
        let required = self.roles.iter().flat_map(|role| role.slots().take(role.required as usize));
        required.chain(self.roles.iter().flat_map(|role| role.slots().skip(role.required as usize))).collect()
    }

    /// The quorum that makes the scheduler wait for exactly the pods that still have to run.
    ///
    /// The scheduler adds the successes it has `counted`, by role, which need not be ours: it counts a pod that
    /// succeeded and was run again, and misses one that was deleted while it was down.
    pub fn quorum_now(&self, record: &Record, pods: &[&Member], counted: &BTreeMap<String, u32>) -> Quorum {
        let (mut succeeded, mut open, mut credit) = (0, 0, 0);
        let mut roles = BTreeMap::new();
        for role in &self.roles {
            let pods = || pods.iter().filter(|pod| pod.slot.role == role.name);
            let visible = pods().filter(|pod| pod.phase == Phase::Succeeded && record.is_closed(&pod.slot)).count();
            let lingering = pods().filter(|pod| pod.is_placed() && record.is_closed(&pod.slot)).count();
            let its_credit = counted.get(&role.name).copied().unwrap_or(0).max(visible as u32) + lingering as u32;
            let its_succeeded = record.succeeded(&role.name, role.replicas);
            let its_open = role.slots().filter(|slot| !record.is_closed(slot)).count() as u32;
            if self.quorum() < self.size() && role.required > 0 {
                roles.insert(role.name.clone(), role.required.saturating_sub(its_succeeded).min(its_open) + its_credit);
            }
            succeeded += its_succeeded;
            open += its_open;
            credit += its_credit;
        }
        roles.retain(|_, count| *count > 0);
        let members = self.quorum().saturating_sub(succeeded).min(open) + credit;
        Quorum { members: members.max(roles.values().sum()).max(1), roles }
    }
}
