//! What is so: the ledger, the pods and the gangs, and their only writer.
//!
//! Other parts read through shared references and write through methods. Each method leaves the three in step: a
//! pod's allocation and its state in its gang always follow from the pod, and a gang that has changed is marked for
//! review. The state decides nothing about whose turn it is, whom to evict or when to bind.
//!
//! | Writes to | File |
//! |---|---|
//! | pods, as watches and filter calls show them | `pods` |
//! | assignments, attempts and bind calls | `assignments` |
//! | PodGroups and their runs | `groups` |
//! | a gang's queue, run time and priority, and the marks that fix them | `effective` |
//! | the queue that a pod or a gang is in, and names that have no effect | `queueing`, `warnings` |
//! | what the records say that queues have used | `usage_history` |
//! | turns for pods that bind alone | `stand_ins` |
//! | restarts in place, and nodes that are avoided | `restarts`, `avoidance` |
//! | the objects that other projects' gangs refer to | `referents` |
//! | a gang's age in the queue | `turn` |
//! | gangs that a user holds, and those whose workload is suspended or has ended | `user_hold`, `standstills` |
//! | room that is held for later | `holds` |
//! | a gang's request for nodes, and the room held as they join | `provisioning` |
//! | members that do not exist yet, and the room that is kept for them | `placeholders`, `stages` |
//! | what kube-scheduler is told about waiting pods | `waking` |
//! | learned run times, and bookings | `expectations` |
//! | what volume and device claims add to pods and nodes | `claims` |
//!
//! [`Quorum`], [`LonePod`], `parts` and `newcomers` only read.

mod assignments;
mod attempt;
mod avoidance;
mod budgets;
mod charge;
mod choices;
mod claims;
mod derived;
mod effective;
mod expectations;
mod gang;
mod groups;
mod holds;
mod implicit;
mod likeness;
mod lone_pod;
mod need;
mod newcomers;
mod outages;
mod owners;
mod parts;
mod placeholders;
mod pod;
mod pods;
mod provisioning;
mod queueing;
mod quorum;
mod referents;
mod reliance;
mod reshaping;
mod restarts;
mod stages;
mod stand_ins;
mod standstills;
mod successions;
mod turn;
mod unannounced;
mod usage_history;
mod user_hold;
mod waking;
mod warnings;

use std::sync::Arc;

use chrono::TimeDelta;

pub use assignments::{Placement, answer_for_bound_pod};
pub use attempt::{Attempt, FIRST_RETRY, Stage};
pub use gang::{Gang, MemberState, Nomination, Wait};
pub use lone_pod::LonePod;
pub use need::{EquivalenceKey, Need};
pub use outages::Outage;
pub use pod::{Assignment, BindState, Membership, Pod, RemovalStep, Request};
pub use quorum::Quorum;
pub use turn::PATIENCE;
pub use unannounced::ANNOUNCEMENT;
pub use waking::NOMINATION_LIFETIME;

use super::ledger::{Ledger, NodeChanges, NodeId};
use super::lookahead::Lookahead;
use super::model::{
    Admitted, DisruptionBudget, GangKey, Labels, Map, NodeInfo, Order, PodInfo, Pool, PriorityClass, QueueConfig, Set,
    Shape, Shared, Taint, Text, Time, Uid,
};
use super::outbox::{Outbox, SWEEP};
use super::settings::Settings;
use crate::scheduling::model::{Directives, Selector};
use budgets::DisruptionBudgets;
use claims::Claims;
use expectations::Expectations;
use owners::Owners;
use unannounced::Unannounced;

#[derive(Default)]
pub struct ClusterState {
    schedulers: Vec<Text>,
    believes_users: bool,
    max_schedule_time: TimeDelta,
    order: Order,
    /// On the nodes that the provisioning class adds. Muster gives members the toleration.
    class_taint: Option<Taint>,
    now: Time,
    /// When every watch had delivered its first list.
    synced_at: Option<Time>,
    stale: bool,

    ledger: Ledger,
    pods: Map<Uid, Box<Pod>>,
    gangs: Map<GangKey, Box<Gang>>,
    placeholders: placeholders::Placeholders,
    owners: Owners,
    standstills: standstills::Standstills,
    outsiders: derived::Outsiders,
    successions: successions::Successions,
    priority_classes: Map<Text, PriorityClass>,
    budgets: DisruptionBudgets,
    referents: referents::Referents,
    claims: Claims,
    expectations: Expectations,
    unannounced: Unannounced,
    ungrouped: queueing::Ungrouped,
    warned: warnings::Warned,
    usage_history: usage_history::UsageHistory,
    restarting: restarts::Restarting,
    rejections: avoidance::Rejections,
    /// Deleted pods, remembered for a sweep so that a late filter call does not bring one back.
    tombstones: Map<Uid, Time>,
    /// Unschedulable pods that bind alone, which Muster must wake when there is room for them.
    awaiting_room: Set<Uid>,
    /// Nodes where capacity may have been freed since those pods were last looked at.
    capacity_freed: Set<NodeId>,

    versions: Versions,
    changes: Vec<Change>,
    texts: Pool<Text>,
    labels: Pool<Labels>,
    shapes: Pool<Shared<Shape>>,
    admissions: Pool<Shared<Admitted>>,
    directives: Pool<Shared<Directives>>,
}

/// Counters that tell a cache when its results no longer stand.
#[derive(Default)]
struct Versions {
    /// Nodes and allocations.
    capacity: u64,
    reservation: u64,
    /// What may be evicted: queues, disruption budgets and declared ends.
    eviction: u64,
}

/// What parts with indexes of their own must hear of. The core passes these on.
pub enum Change {
    Pod(Uid),
    PodGone(Arc<PodInfo>),
    GangGone(GangKey),
    NodeChanged(NodeId),
    AttemptEnded { serial: u64, gang: GangKey },
}

impl ClusterState {
    pub fn new(settings: &Settings) -> Self {
        Self {
            schedulers: settings.schedulers.clone(),
            believes_users: settings.believes_users,
            owners: Owners::new(settings.auto_gangs),
            max_schedule_time: settings.max_schedule_time,
            claims: Claims::new(settings.simulates_claims),
            expectations: Expectations::new(settings.learns_run_times),
            order: settings.order,
            class_taint: settings.autoscalers.class_taint(),
            ..Self::default()
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn is_synced(&self) -> bool {
        self.synced_at.is_some()
    }

    pub fn synced_at(&self) -> Time {
        self.synced_at.unwrap_or_default()
    }

    /// Whether some watch has lost touch with the API server.
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// Whether the pod names a scheduler that calls this extender.
    pub fn schedules(&self, pod: &PodInfo) -> bool {
        self.schedulers.contains(&pod.shape.scheduler)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// For questions that take allocations out of the ledger, and put them all back.
    pub fn lookahead(&mut self) -> Lookahead<'_> {
        Lookahead::new(&mut self.ledger)
    }

    /// For a UID that the caller has just seen in the state. A pod leaves every index before it is removed. One from
    /// a need or a placement may be a placeholder's.
    pub fn pod(&self, uid: &Uid) -> &Pod {
        self.find_planned_pod(uid).expect("a pod leaves every index before it is removed")
    }

    pub fn find_pod(&self, uid: &Uid) -> Option<&Pod> {
        self.pods.get(uid).map(|pod| &**pod)
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Pod> {
        self.pods.values().map(|pod| &**pod)
    }

    /// For a key that the caller has just seen in the state. A gang outlives its members and its review.
    pub fn gang(&self, key: &GangKey) -> &Gang {
        &self.gangs[key]
    }

    pub fn find_gang(&self, key: &GangKey) -> Option<&Gang> {
        self.gangs.get(key).map(|gang| &**gang)
    }

    pub fn gangs(&self) -> impl ExactSizeIterator<Item = (&GangKey, &Gang)> {
        self.gangs.iter().map(|(key, gang)| (key, &**gang))
    }

    pub fn quorum<'a>(&'a self, key: &'a GangKey) -> Quorum<'a> {
        Quorum::new(self, key, self.gang(key))
    }

    pub fn lone_pod<'a>(&'a self, pod: &'a PodInfo) -> LonePod<'a> {
        LonePod::new(self, pod)
    }

    pub fn budgets(&self) -> &DisruptionBudgets {
        &self.budgets
    }

    pub fn unannounced(&self) -> &Unannounced {
        &self.unannounced
    }

    /// Changes whenever a plan that failed might now succeed.
    pub fn planning_version(&self) -> u64 {
        self.versions.capacity + self.versions.reservation
    }

    /// Changes whenever a search for victims that failed might now succeed.
    pub fn preemption_version(&self) -> u64 {
        self.versions.capacity + self.versions.eviction
    }

    /// Entries in memory by kind, which show a leak.
    pub fn tracked(&self) -> Vec<(&'static str, usize)> {
        vec![
            ("gangs", self.gangs.len()),
            ("nodes", self.ledger.nodes().count()),
            ("pods", self.pods.len() + self.placeholders.count()),
            ("holds", self.ledger.gang_holds()),
            ("shapes", self.shapes.count()),
            ("strings", self.texts.count()),
            ("workloads", self.owners.count() + self.outsiders.count() + self.successions.count()),
            ("standstills", self.standstills.count()),
            ("claims", self.claims.count()),
            ("tombstones", self.tombstones.len()),
        ]
    }

    /// Time never goes back.
    pub fn advance_to(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.ledger.queues_mut().age(self.now);
    }

    pub fn set_stale(&mut self, out: &mut Outbox, stale: bool) {
        self.stale = stale;
        self.gangs.keys().for_each(|key| out.mark_dirty(key));
    }

    pub fn set_node(&mut self, out: &mut Outbox, name: &Text, mut info: Option<NodeInfo>) {
        if let Some(info) = &mut info {
            info.labels = info.labels.with_shared_parts(&mut self.texts);
        }
        if self.ledger.find(name).is_none() {
            self.claims.note_new_node(name);
        }
        self.report_outage(out, name, info.as_ref());
        let flavor_sets = self.ledger.flavor_sets().len();
        if let Some(node) = self.ledger.set_node(name, info) {
            self.changes.push(Change::NodeChanged(node));
            self.replan_holders_of(out, node);
            out.sweep_soon(self.now);
        }
        // Gangs have other flavors to choose from.
        if self.is_synced() && self.ledger.has_flavors() && flavor_sets != self.ledger.flavor_sets().len() {
            self.after_queue_change(out);
        }
    }

    pub fn set_flavor(&mut self, out: &mut Outbox, name: Text, selector: Option<Selector>) {
        let Some(nodes) = self.ledger.set_flavor(name, selector) else { return };
        for node in nodes {
            self.changes.push(Change::NodeChanged(node));
            self.replan_holders_of(out, node);
        }
        self.after_queue_change(out);
    }

    pub fn set_priority_class(&mut self, out: &mut Outbox, name: Text, class: Option<PriorityClass>) {
        for (key, gang) in &self.gangs {
            if gang.spec().is_some_and(|spec| spec.priority_class.as_ref() == Some(&name)) {
                out.mark_dirty(key);
            }
        }
        self.placeholders.outdate(out, None);
        match class {
            Some(class) => self.priority_classes.insert(name, class),
            None => self.priority_classes.remove(&name),
        };
    }

    pub fn set_queue(&mut self, out: &mut Outbox, name: Text, spec: Option<Result<QueueConfig, Text>>) {
        // Until the first lists are in, every gang and every node is marked already.
        if self.ledger.queues_mut().set(name, spec) && self.is_synced() {
            self.after_queue_change(out);
            self.update_queues(out, |pod| pod.gang().is_none() || !pod.ours);
            // The cap on their priority may be another.
            let charged: Vec<Uid> = self.ungrouped().flat_map(|(_, pods)| pods).cloned().collect();
            charged.iter().for_each(|uid| self.sync(out, uid));
            self.follow_half_lives();
        }
    }

    fn after_queue_change(&mut self, out: &mut Outbox) {
        self.gangs.keys().for_each(|key| out.mark_dirty(key));
        self.capacity_freed.extend(self.ledger.nodes().map(|(node, ..)| node));
        self.versions.eviction += 1;
    }

    /// Returns whether the budget now covers other pods than before.
    pub fn set_budget(&mut self, namespace: Text, name: Text, budget: Option<DisruptionBudget>) -> bool {
        self.versions.eviction += 1;
        self.budgets.set(namespace, name, budget)
    }

    /// Time alone has brought some work to its declared end, or past the wait for it.
    pub fn note_declared_end(&mut self) {
        self.versions.eviction += 1;
    }

    /// The nodes that have changed since the last call.
    pub fn take_node_changes(&mut self) -> NodeChanges {
        let changes = self.ledger.take_changes();
        self.versions.capacity += u64::from(!changes.is_empty());
        self.capacity_freed.extend(changes.iter().filter(|(_, freed)| **freed).map(|(node, _)| *node));
        changes
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Gives back the memory of what is gone.
    pub fn sweep(&mut self, out: &mut Outbox) {
        let now = self.now;
        self.tombstones.retain(|_, since| now < *since + SWEEP);
        self.unannounced.sweep(now);
        self.shapes.sweep();
        let has_more = self.claims.sweep();
        self.labels.sweep();
        self.texts.sweep();
        self.admissions.sweep();
        self.directives.sweep();
        self.warned = Default::default();

        self.ledger.shrink();
        self.expectations.shrink();
        self.placeholders.shrink();
        self.tombstones.shrink_to_fit();
        self.pods.shrink_to(2 * self.pods.len());
        self.gangs.shrink_to(2 * self.gangs.len());
        if has_more || !self.tombstones.is_empty() || !self.unannounced.is_empty() {
            out.sweep_soon(now);
        }
    }

    /// Panics if the ledger, the pods and the gangs disagree.
    pub fn check(&self) {
        self.ledger.check();
        for (uid, pod) in &self.pods {
            let name = &pod.info.id;
            if let Some(key) = pod.gang() {
                assert_eq!(
                    self.gangs[key].members().get(uid),
                    Some(&pod.member_state()),
                    "{name} has another state in its gang"
                );
            }
            assert!(!pod.has_stand_in || pod.may_need_a_turn(), "{name} waits for a turn that it cannot use");
            assert!(pod.call.is_none() || pod.assignment.is_some(), "{name} has an open call and no assignment");
            if let Some(assignment) = &pod.assignment {
                assert_eq!(self.ledger.allocation(uid).map(|it| it.node), Some(assignment.node), "{name} has no hold");
                let is_held = assignment.state == BindState::Held;
                assert!(!is_held || self.attempt_of(uid).is_some(), "{name} is held outside an attempt");
            }
        }
        for (key, gang) in &self.gangs {
            assert!(
                gang.members()
                    .keys()
                    .all(|uid| self.pods[uid].gang() == Some(key) || key.is_stand_in() && self.pods[uid].has_stand_in),
                "{key} lists a pod of another gang"
            );
            self.parts_of(gang).into_iter().for_each(parts::GangParts::check);
            for (_, pod) in self.attempt_members(key) {
                assert!(pod.assignment.is_some(), "{key} has a member in its attempt that has no node");
                assert!(!pod.member_state().is_bound(), "{key} holds for a bound pod");
            }
        }
        self.check_holds();
        self.check_later_places();
    }

    fn gang_mut(&mut self, key: &GangKey) -> &mut Gang {
        self.gangs.get_mut(key).expect("a gang outlives its members and its review")
    }

    fn pod_mut(&mut self, uid: &Uid) -> &mut Pod {
        self.pods.get_mut(uid).expect("a pod leaves every index before it is removed")
    }
}
