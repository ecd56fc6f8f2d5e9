//! The real core in virtual time, with an API server and a kube-scheduler that answer at once and never fail.
//!
//! The kube-scheduler here knows only what the planner models, and preempts nothing by itself.

use std::collections::{BTreeSet, VecDeque};

use chrono::TimeDelta;

use crate::decode::implicit_spec;
use crate::scheduling::ledger::{NodeId, Reservations};
use crate::scheduling::model::{
    GangKey, GroupDraft, GroupInfo, Map, PodInfo, PodPhase, PodRef, Set, Stamp, Stored, Text, Time, Uid,
};
use crate::scheduling::{
    BindResult, CallId, Confirmation, Core, Disruption, Effect, Event, Settings, Verdict, planner,
};

#[derive(Clone, Debug)]
pub enum PodChange {
    Bound {
        pod: PodRef,
    },
    /// It has been deleted, and keeps its node until it is gone.
    Evicted {
        pod: PodRef,
        why: Disruption,
    },
    /// A terminating pod has exited.
    Gone(Box<PodInfo>),
}

pub struct VirtualCluster {
    core: Core,
    now: Time,
    schedulers: Vec<Text>,
    nodes: BTreeSet<Text>,
    pods: Map<Uid, PodInfo>,
    groups: Map<GangKey, GroupInfo>,
    /// What the core has yet to hear.
    inbox: Vec<Event>,
    /// kube-scheduler's active queue.
    active: VecDeque<Uid>,
    /// The pods that kube-scheduler will try again once capacity has been freed.
    unschedulable: BTreeSet<(Time, Uid)>,
    capacity_freed: bool,
    /// A gang whose members kube-scheduler never gets to.
    ignored: Option<GangKey>,
    terminating: BTreeSet<(Time, Uid)>,
    changes: Vec<PodChange>,
    serial: u64,
}

impl VirtualCluster {
    pub fn new(settings: Settings, now: Time) -> Self {
        let schedulers = settings.schedulers.clone();
        let core = Core::new(Settings { bind_concurrency: usize::MAX, simulates_claims: true, ..settings });
        Self {
            core,
            now,
            schedulers,
            nodes: BTreeSet::new(),
            pods: Map::default(),
            groups: Map::default(),
            inbox: Vec::new(),
            active: VecDeque::new(),
            unschedulable: BTreeSet::new(),
            capacity_freed: false,
            ignored: None,
            terminating: BTreeSet::new(),
            changes: Vec::new(),
            serial: 0,
        }
    }

    pub fn core(&self) -> &Core {
        &self.core
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// The gang will get as far as its holds, which spares a cycle of kube-scheduler for each member.
    pub fn ignore(&mut self, gang: Option<GangKey>) {
        self.ignored = gang;
    }

    pub fn take_changes(&mut self) -> Vec<PodChange> {
        std::mem::take(&mut self.changes)
    }

    /// Stores the events' objects. The core hears of them, all at once, in [`Self::settle`].
    pub fn submit(&mut self, events: impl IntoIterator<Item = Event>) {
        for mut event in events {
            match &mut event {
                Event::Pod(pod) => self.store(pod),
                Event::PodGone(uid) => self.capacity_freed |= self.pods.remove(uid).is_some(),
                Event::Group(group) => {
                    self.groups.insert(group.key.clone(), (**group).clone());
                }
                Event::GroupGone(key, _) => {
                    self.groups.remove(key);
                }
                Event::Node(name, Some(_)) => self.capacity_freed |= self.nodes.insert(name.clone()),
                Event::Node(name, None) => {
                    self.nodes.remove(name);
                }
                _ => {}
            }
            self.inbox.push(event);
        }
    }

    fn store(&mut self, pod: &mut PodInfo) {
        if pod.terminating {
            self.terminating.insert((pod.gone_by.unwrap_or(self.now + grace_of(pod)), pod.id.uid.clone()));
        } else if pod.node.is_none() && self.schedulers.contains(&pod.shape.scheduler) && !pod.gated_by_others {
            // A member starts out unschedulable, which spares the filter call that would only refuse it.
            pod.unschedulable = !pod.gated;
            if pod.declared.is_none() && !pod.gated {
                self.active.push_back(pod.id.uid.clone());
            }
        }
        self.pods.insert(pod.id.uid.clone(), pod.clone());
    }

    /// When something will next happen by itself.
    pub fn next_deadline(&self) -> Option<Time> {
        self.core.next_deadline().into_iter().chain(self.terminating.first().map(|(at, _)| *at)).min()
    }

    /// Moves the clock and nothing else, so that what is submitted next reaches the core before its timers do.
    pub fn set_time(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    pub fn run_until(&mut self, time: Time) {
        self.settle();
        while self.now < time {
            self.set_time(self.next_deadline().filter(|next| *next > self.now).map_or(time, |next| next.min(time)));
            self.settle();
        }
    }

    /// Goes on until nothing more happens at this instant.
    pub fn settle(&mut self) {
        while let Some((_, uid)) = self.terminating.first().filter(|(at, _)| *at <= self.now).cloned() {
            self.terminating.pop_first();
            if let Some(pod) = self.pods.get(&uid) {
                self.changes.push(PodChange::Gone(Box::new(pod.clone())));
            }
            self.submit([Event::PodGone(uid)]);
        }
        self.exchange();
        if std::mem::take(&mut self.capacity_freed) {
            self.active.extend(std::mem::take(&mut self.unschedulable).into_iter().map(|(_, uid)| uid));
        }
        while let Some(uid) = self.active.pop_front() {
            self.schedule(&uid);
            self.exchange();
        }
        self.core.take_changed();
    }

    fn exchange(&mut self) {
        loop {
            self.core.handle(self.inbox.drain(..), self.now);
            for effect in self.core.take_effects() {
                self.perform(effect);
            }
            // A step can set a timer for this very instant.
            if self.inbox.is_empty() && self.core.next_deadline().is_none_or(|next| next > self.now) {
                return;
            }
        }
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Bind { pod, node, stamp, queue, .. } => self.bind(pod, node, stamp, queue),
            Effect::Confirm { gang, ticket, .. } => {
                let result = Confirmation::Read(self.groups.get(&gang).cloned().map(Box::new));
                self.inbox.push(Event::Confirmed { gang, ticket, result });
            }
            Effect::Wake { pod, gated } => {
                if gated {
                    self.edit(&pod.uid, |pod| pod.gated = false);
                }
                self.active.push_back(pod.uid);
            }
            Effect::Nominate { pod, node } => self.edit(&pod.uid, |pod| pod.nominated = node),
            Effect::Mark { pod, why } => self.edit(&pod.uid, |pod| pod.evicted = Some(why.message)),
            Effect::Release { pod, why, .. } | Effect::Delete { pod, why } => self.delete(pod, why),
            Effect::Repair { pod } => self.edit(&pod.uid, |pod| pod.unschedulable = false),
            Effect::Declare { gang, draft, .. } => self.declare(gang, draft),
            Effect::Retire { gang, uid } => self.submit([Event::GroupGone(gang, uid)]),
            Effect::LookUp { owner, .. } => self.inbox.push(Event::WorkloadGone(owner.uid)),
            Effect::Verify { .. } => unreachable!("every Binding here is answered"),
            Effect::Deallocate { .. }
            | Effect::Reply { .. }
            | Effect::Notice { .. }
            | Effect::Warn { .. }
            | Effect::Attempted { .. } => {}
        }
    }

    fn edit(&mut self, uid: &Uid, change: impl FnOnce(&mut PodInfo)) {
        if let Some(pod) = self.pods.get_mut(uid) {
            change(pod);
            self.inbox.push(Event::Pod(Box::new(pod.clone())));
        }
    }

    fn bind(&mut self, pod: PodRef, node: Text, stamp: Option<Stamp>, queue: Option<Text>) {
        let uid = pod.uid.clone();
        let mut result = BindResult::Gone;
        if self.pods.contains_key(&uid) {
            self.edit(&uid, |pod| {
                pod.node = Some(node.clone());
                (pod.bound_ungrouped, pod.charged_to) =
                    (stamp.is_none(), stamp.is_none().then(|| queue.unwrap_or_default()));
                pod.stamp = stamp;
                pod.phase = PodPhase::Running;
                pod.unschedulable = false;
                pod.nominated = None;
            });
            result = BindResult::Bound(node);
            self.changes.push(PodChange::Bound { pod });
        }
        self.inbox.push(Event::BindDone { pod: uid, result });
    }

    fn delete(&mut self, pod: PodRef, why: Disruption) {
        if let Some(grace) = self.pods.get(&pod.uid).filter(|pod| pod.is_live()).map(grace_of) {
            let gone_by = self.now + grace;
            self.edit(&pod.uid, |pod| {
                pod.terminating = true;
                pod.gone_by = Some(gone_by);
            });
            self.terminating.insert((gone_by, pod.uid.clone()));
            self.changes.push(PodChange::Evicted { pod, why });
        }
    }

    fn declare(&mut self, key: GangKey, draft: GroupDraft) {
        self.serial += 1;
        let old = self.groups.get(&key);
        let group = GroupInfo {
            uid: old.map_or_else(|| format!("implicit-{}", self.serial).into(), |old| old.uid.clone()),
            generation: old.map_or(1, |old| old.generation + 1),
            created: old.map_or(self.now, |old| old.created),
            spec: implicit_spec(&draft).map_err(Text::from),
            outcome: None,
            implicit: Some(draft),
            ignored: Vec::new(),
            stored: old.map_or_else(Stored::default, |old| old.stored.clone()),
            key,
        };
        self.submit([Event::Group(Box::new(group))]);
    }

    /// One cycle of kube-scheduler.
    fn schedule(&mut self, uid: &Uid) {
        if self.ignored.is_some() && self.core.views().gang_of(uid) == self.ignored.as_ref() {
            return;
        }
        let waits = |pod: &&PodInfo| pod.node.is_none() && pod.is_live() && !pod.gated && !pod.gated_by_others;
        // The core's copy has the shape that the pod's claims give it.
        let Some(pod) = self.pods.get(uid).filter(waits).and(self.core.views().usable_pod(uid)) else { return };
        let pod = &*pod;
        let ledger = self.core.ledger();
        let place = ledger.allocation(uid).map(|allocation| (allocation.node, allocation.is_nominated()));
        let is_feasible = |name: &&Text| match (place, ledger.find(name).map(|id| (id, ledger.node(id)))) {
            // Its room is held. Every node is offered, so that the core can reuse this filter result for its siblings.
            (Some((_, false)), _) => true,
            (Some((own, true)), Some((id, node))) => id == own && node.free.iter().all(|(_, free)| free >= 0),
            (None, Some((_, node))) => node.room_for(&pod.shape) > 0,
            (_, None) => false,
        };
        let offered: Vec<&str> = self.nodes.iter().filter(is_feasible).map(|name| &**name).collect();
        let verdict = (!offered.is_empty()).then(|| self.core.filter(pod, &offered, self.now));
        let ledger = self.core.ledger();
        let best_but = |closed: &[usize]| {
            let open = offered.iter().enumerate().filter(|(index, _)| closed.binary_search(index).is_err());
            let open: Set<NodeId> = open.filter_map(|(_, name)| ledger.find(name)).collect();
            let own = place.map(|(node, _)| node).filter(|node| open.contains(node));
            let node =
                own.or_else(|| planner::place_one(ledger, pod, Reservations::NONE, |node| open.contains(&node)))?;
            Some(ledger.node(node).name.clone())
        };
        let node = match verdict {
            Some(Verdict::Only(index)) => Some(offered[index].into()),
            Some(Verdict::All) => best_but(&[]),
            Some(Verdict::Except(closed)) => best_but(&closed),
            Some(Verdict::Refuse(_)) | None => None,
        };
        self.unschedulable.insert((pod.created, uid.clone()));
        if let Some(node) = node {
            self.serial += 1;
            self.inbox.push(Event::BindCall { call: CallId(self.serial), pod: uid.clone(), node });
        }
    }
}

/// How long a deleted pod takes to exit.
fn grace_of(pod: &PodInfo) -> TimeDelta {
    TimeDelta::seconds(pod.grace.into())
}
