//! The one owner of the ledger, the gangs and the backlog.
//!
//! Call [`Core::handle`] with events and the time, or a verb such as [`Core::filter`]. Then carry out
//! [`Core::take_effects`], and call `handle` again no later than [`Core::next_deadline`].
//!
//! Events only record facts and mark gangs. `settle` then makes every decision that follows from them, so the result
//! does not depend on how events were batched.

mod admission;
mod attempt;
mod binds;
mod candidates;
mod check;
mod crowds;
mod explain;
mod filter;
mod gates;
mod groups;
mod io;
mod leases;
mod membership;
mod nominations;
mod ordinary;
mod overview;
mod pace;
mod pods;
mod preemption;
mod quorum;
mod refresh;
mod removal;
mod reservation;
mod review;
mod view;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use chrono::TimeDelta;

pub use io::*;
pub use overview::{GangSummary, MemberSummary, NodeSummary, Overview, ResourceUsage};
pub use view::{GangCounts, GangView, MetricsSnapshot, QueueView};

use super::backlog::{Backlog, Rank};
use super::gang::Gang;
use super::ledger::{Ledger, NodeId};
use super::model::{
    DisruptionBudget, GangKey, Map, NodeInfo, Pool, PriorityClass, Set, Shape, Shared, Text, Time, Uid, Workload,
};
use super::planner::NoPlan;
use super::timers::Timers;
use super::vouchers::Vouchers;
use crate::api::names;
use admission::Likeness;
use crowds::Crowd;
use pods::Pod;
use preemption::Bid;
use reservation::Reservation;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The `schedulerName`s whose kube-scheduler calls this extender.
    pub schedulers: Vec<Text>,
    /// Bind plain pods on the strength of a filter call for one like them.
    pub direct_binding: bool,
    /// How many like ordinary pods must be waiting before they are bound that way.
    pub crowd: usize,
    /// How many nodes kube-scheduler must offer a member, beyond one for each sibling, before those are nominated.
    pub long_offer: usize,
    /// The most Bindings in flight at once.
    pub bind_concurrency: usize,
    /// How many gangs that are short of room stay ungated, for cluster autoscalers to see.
    pub ungated_gangs: usize,
    pub policy: Policy,
    /// Look at every waiting gang a second after a change. Reasons, estimates and later evictions depend on it.
    pub refresh: bool,
}

/// Who may start while an earlier gang is blocked. The server uses the default, and the simulator compares the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// Nobody.
    Fifo,
    /// Whoever fits.
    Greedy,
    /// Whoever leaves the reservation intact, oldest first.
    Easy,
    /// The same, shortest first.
    #[default]
    ShortestFirst,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            schedulers: vec![names::MUSTER.into()],
            direct_binding: true,
            crowd: 32,
            long_offer: 300,
            bind_concurrency: 32,
            ungated_gangs: 5,
            policy: Policy::default(),
            refresh: true,
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Timer {
    Gang(GangKey),
    Pod(Uid),
    /// A nomination may have lapsed.
    Nomination(Uid),
    /// One that was withdrawn should have gone.
    Withdrawal(Uid),
    /// Bring the reasons and positions of waiting gangs up to date.
    Refresh,
    Forecast,
    /// The reservation's time has come, or work that it counts on is long overdue.
    Reservation,
    /// Look again at gangs that were kept waiting for the reservation to be worked out.
    Stir,
    /// Give back the memory of what is gone.
    Sweep,
}

/// How long a deleted pod is remembered, so that a late filter call does not bring it back.
const TOMBSTONE: TimeDelta = TimeDelta::seconds(30);

/// Far more than one decision needs. Should tries ever go round in a circle, the core still answers.
const TRIES_PER_GANG: usize = 32;

#[derive(Default)]
pub struct Core {
    settings: Settings,
    now: Time,
    synced: bool,
    synced_at: Time,
    stale: bool,
    winding_down: bool,

    ledger: Ledger,
    pods: Map<Uid, Box<Pod>>,
    gangs: Map<GangKey, Box<Gang>>,
    priority_classes: Map<Text, PriorityClass>,
    /// By namespace and name.
    budgets: BTreeMap<(Text, Text), DisruptionBudget>,
    workloads: Map<Uid, Workload>,
    /// Workloads that pods name but that do not exist.
    missing_workloads: Set<Uid>,
    /// Our pods and their ReplicaSets, by the workload that controls them.
    dependents: Map<Uid, Set<Uid>>,
    tombstones: Map<Uid, Time>,

    backlog: Backlog,
    reservation: Option<Reservation>,
    /// Running gangs that started in reserved room.
    backfilled: BTreeSet<GangKey>,
    /// Failed plans, and failed searches for victims. They stand until the ledger changes.
    failures: Map<Likeness, Box<NoPlan>>,
    fruitless: Set<Bid>,
    /// Nodes and pods scanned since the last refresh began.
    effort: usize,
    next_forecast: Time,
    /// Where a refresh that ran out of its budget goes on.
    refresh_cursor: Option<Rank>,
    /// Something has changed since that refresh began, so another must follow it.
    refresh_overtaken: bool,
    /// Pods that bind alone and that Muster must wake when room appears.
    sidelined: Set<Uid>,
    /// Nodes where room may have appeared for them.
    loosened: Set<NodeId>,
    vouchers: Vouchers,
    crowd: Crowd,
    /// When filter last sent a member to its place.
    last_steered: Time,
    /// Until when kube-scheduler may not know of something on each node: a member that Muster bound, or a pod's claim.
    unannounced: Map<NodeId, Time>,
    /// When a Binding was last sent, by [`NodeId`].
    last_sent: Vec<Time>,
    /// When Muster last placed a pod that kube-scheduler had not asked about.
    last_unasked: Time,
    /// The first members that the latest filter call had nominated.
    just_nominated: Vec<Uid>,
    /// Attempts with volumes for which no filter call has come yet, and no nomination been made.
    unsteered: BTreeSet<nominations::Turn>,
    /// Pods whose Binding waits its turn. Entries that are no longer queued are skipped.
    bind_queue: VecDeque<Uid>,
    binds_in_flight: usize,

    /// Gangs to review before the next decision.
    dirty: BTreeSet<GangKey>,
    /// Gangs whose view may have changed since it was last taken.
    changed: Set<GangKey>,
    timers: Timers<Timer>,
    effects: Vec<Effect>,
    serial: u64,
    texts: Pool<Text>,
    shapes: Pool<Shared<Shape>>,
}

impl Core {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn handle(&mut self, events: impl IntoIterator<Item = Event>, now: Time) {
        self.now = self.now.max(now);
        for event in events {
            self.apply(event);
        }
        self.settle();
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next().filter(|_| self.synced)
    }

    pub fn is_synced(&self) -> bool {
        self.synced
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Synced => self.on_synced(),
            Event::Stale(stale) => {
                self.stale = stale;
                self.dirty.extend(self.gangs.keys().cloned());
                self.backlog.stirred = true;
            }
            Event::Node(name, info) => self.on_node(&name, info),
            Event::Namespace(name, labels) => {
                self.ledger.set_namespace(name, labels);
                self.refresh_soon();
            }
            Event::PriorityClass(name, value) => self.on_priority_class(name, value),
            Event::Queue(name, spec) => self.on_queue(name, spec),
            Event::DisruptionBudget(namespace, name, budget) => self.on_budget(namespace, name, budget),
            Event::Pod(info) => self.on_pod(*info, true),
            Event::PodGone(uid) => self.on_pod_gone(&uid),
            Event::Group(group) => self.on_group(*group),
            Event::GroupGone(key, uid) => self.on_group_gone(&key, &uid),
            Event::Workload(workload) => self.on_workload(workload),
            Event::WorkloadGone(uid) => self.on_workload_gone(&uid),
            Event::BindCall { call, pod, node } => self.on_bind_call(call, &pod, &node),
            Event::HungUp { call, pod } => self.on_hung_up(call, &pod),
            Event::Confirmed { gang, ticket, result } => self.on_confirmed(&gang, ticket, result),
            Event::BindDone { pod, result } => self.on_bind_done(&pod, result),
        }
    }

    /// The first lists arrive in any order, so membership is worked out again once all are in.
    fn on_synced(&mut self) {
        (self.synced, self.synced_at) = (true, self.now);
        let uids: Vec<Uid> = self.pods.keys().cloned().collect();
        uids.iter().for_each(|uid| self.resolve(uid));
        uids.iter().for_each(|uid| self.report_if_unconsented(uid));
        uids.iter().for_each(|uid| self.withdraw_stale_nomination(uid));
    }

    fn on_node(&mut self, name: &Text, mut info: Option<NodeInfo>) {
        if let Some(info) = &mut info {
            info.labels.share(&mut self.texts);
        }
        if let Some(node) = self.ledger.set_node(name, info) {
            self.vouchers.revoke(node);
            self.shake_holders(node);
            self.sweep_soon();
        }
    }

    fn settle(&mut self) {
        if !self.synced {
            return;
        }
        let (mut refresh, mut forecast, mut contenders) = (false, false, Vec::new());
        while let Some(timer) = self.timers.pop(self.now) {
            match timer {
                Timer::Gang(key) => self.touch(&key),
                Timer::Pod(uid) => {
                    self.on_pod_timer(&uid);
                    contenders.extend(
                        self.pods.get(&uid).is_some_and(|pod| pod.is_contender() || pod.claim.is_some()).then_some(uid),
                    );
                }
                Timer::Nomination(uid) | Timer::Withdrawal(uid) => self.withdraw_stale_nomination(&uid),
                Timer::Refresh => refresh = true,
                Timer::Forecast => forecast = true,
                Timer::Reservation => {
                    self.outdate_reservation();
                    self.fruitless.clear();
                    refresh |= self.settings.refresh;
                }
                Timer::Stir => self.backlog.stirred = true,
                Timer::Sweep => self.sweep(),
            }
        }
        self.decide();
        for uid in contenders {
            self.contest(&uid);
            self.decide();
        }
        if refresh {
            self.refresh();
        }
        if forecast {
            self.publish_estimates();
        }
        self.send_binds();
    }

    /// Reviews every marked gang, and starts waiting ones in order, until there is nothing left to do.
    fn decide(&mut self) {
        let mut tries = 0..TRIES_PER_GANG * self.gangs.len().max(1);
        loop {
            while let Some(key) = self.dirty.pop_first() {
                self.review(&key);
            }
            self.absorb_changes();
            match self.next_to_try() {
                Some(key) if tries.next().is_some() => self.try_start(&key),
                Some(key) => {
                    if cfg!(test) {
                        panic!("{key} is tried for ever");
                    }
                    return self.timers.ensure(Timer::Stir, self.now + TimeDelta::seconds(1));
                }
                None if self.loosened.is_empty() => return,
                None => self.wake_sidelined(),
            }
        }
    }

    fn absorb_changes(&mut self) {
        let changes = self.ledger.take_changes();
        if !changes.is_empty() {
            self.failures.clear();
            self.fruitless.clear();
            self.backlog.absorb(&self.ledger, &changes);
            self.age_reservation(&changes);
            self.loosened.extend(changes.into_iter().filter_map(|(node, loosened)| loosened.then_some(node)));
            self.refresh_soon();
        }
    }

    fn touch(&mut self, key: &GangKey) {
        if !self.dirty.contains(key) {
            self.dirty.insert(key.clone());
        }
    }

    /// For a key that the caller has just seen in `gangs`.
    fn gang_mut(&mut self, key: &GangKey) -> &mut Gang {
        self.gangs.get_mut(key).expect("a gang outlives its members and its review")
    }

    /// For a UID that the caller has just seen in `pods` or in a gang.
    fn pod_mut(&mut self, uid: &Uid) -> &mut Pod {
        self.pods.get_mut(uid).expect("a pod leaves every index before it is removed")
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn sweep_soon(&mut self) {
        self.timers.ensure(Timer::Sweep, self.now + TOMBSTONE);
    }

    fn sweep(&mut self) {
        let now = self.now;
        self.tombstones.retain(|_, since| now < *since + TOMBSTONE);
        self.unannounced.retain(|_, until| now < *until);
        self.vouchers.sweep(now);
        self.failures.clear();
        self.fruitless.clear();
        self.shapes.sweep();
        self.texts.sweep();
        self.ledger.shrink();
        self.timers.shrink();
        self.tombstones.shrink_to_fit();
        self.pods.shrink_to(2 * self.pods.len());
        self.gangs.shrink_to(2 * self.gangs.len());
        if self.tombstones.len() + self.unannounced.len() + self.vouchers.count() > 0 {
            self.sweep_soon();
        }
    }
}
