//! kube-scheduler as an extender meets it: a lagging cache, samples, assumed pods, back-off and an unschedulable queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;
use rand::seq::IndexedRandom;

use super::World;
use crate::api::names;
use crate::scheduling::model::{ClaimAllocation, ClaimKind, NodeInfo, PodInfo, Text, Time, Uid};
use crate::scheduling::tests::build::seconds;
use crate::scheduling::tests::planning::takes;
use crate::scheduling::{CallId, Event, Verdict};

#[derive(Clone, PartialEq)]
enum State {
    /// A try is on the agenda.
    Active,
    Unschedulable {
        by_extender: bool,
        since: Time,
    },
    Assumed {
        node: Text,
        call: Option<CallId>,
    },
}

#[derive(Default)]
pub struct Scheduler {
    cache: BTreeMap<Uid, Arc<PodInfo>>,
    states: BTreeMap<Uid, State>,
    busy_until: Time,
    /// As from 1.34: any event retries the pods that the extender refused, and a wake has no back-off.
    pub eager: bool,
    /// Retry after five minutes in the unschedulable queue. Off, a wake that Muster forgets is never made good.
    pub flushes: bool,
    /// Nodes that it never offers to pods with something unmodelled.
    pub vetoed: Vec<Text>,
    pub filter_calls: usize,
    pub bind_calls: usize,
    /// When it can start on the next pod. With no time per pod, it judges them all at once.
    free_at: Time,
    pub time_per_pod: TimeDelta,
    /// How long a pod with something unmodelled waits for its volume, between filter and bind.
    pub volume_wait: TimeDelta,
    /// The allocations that it has chosen and not yet written, by pod and claim.
    pub(super) allocating: BTreeMap<(Uid, Text), ClaimAllocation>,
    /// It stops looking once it has found this many nodes, and the next search begins where that one ended.
    pub sample: Option<usize>,
    next_node: usize,
}

impl World {
    fn in_scheduler_order(&mut self, step: impl FnOnce(&mut Self) + 'static) {
        let lag = self.lag();
        self.scheduler.busy_until = self.scheduler.busy_until.max(self.now + lag);
        self.after(self.scheduler.busy_until - self.now, step);
    }

    pub(super) fn show_scheduler(&mut self, uid: Uid, pod: Option<Arc<PodInfo>>) {
        self.in_scheduler_order(move |world| {
            let scheduler = &mut world.scheduler;
            let Some(pod) = pod.filter(|pod| !pod.has_ended()) else {
                scheduler.states.remove(&uid);
                scheduler.cache.remove(&uid);
                world.unreserve_devices(&uid);
                return world.retry_unschedulable();
            };
            let old = scheduler.cache.insert(uid.clone(), pod.clone());
            let tolerates_more = old.is_some_and(|old| old.shape.tolerations != pod.shape.tolerations);
            match (&pod.node, scheduler.states.get(&uid)) {
                (Some(node), Some(State::Assumed { node: assumed, .. })) if node != assumed => {
                    scheduler.states.remove(&uid);
                    world.retry_unschedulable();
                }
                (Some(_), _) => drop(scheduler.states.remove(&uid)),
                (None, None) if !pod.gated && *pod.shape.scheduler == *names::MUSTER => world.activate(&uid, 0),
                (None, Some(State::Unschedulable { .. })) if tolerates_more => world.activate(&uid, 0),
                (None, _) => {}
            }
        });
    }

    pub(super) fn scheduler_sees_room(&mut self) {
        self.in_scheduler_order(Self::retry_unschedulable);
    }

    fn retry_unschedulable(&mut self) {
        let eager = self.scheduler.eager;
        let wakes = |state: &State| matches!(state, State::Unschedulable { by_extender, .. } if eager || !by_extender);
        let unschedulable = self.scheduler.states.iter().filter(|(_, state)| wakes(state)).map(|(uid, _)| uid.clone());
        unschedulable.collect::<Vec<_>>().iter().for_each(|uid| self.activate(uid, i64::from(!eager)));
    }

    /// An annotation has changed.
    pub(super) fn annotate(&mut self, uid: Uid) {
        self.in_scheduler_order(move |world| {
            if matches!(world.scheduler.states.get(&uid), Some(State::Unschedulable { by_extender: true, .. })) {
                world.activate(&uid, i64::from(!world.scheduler.eager));
            }
        });
    }

    fn activate(&mut self, uid: &Uid, backoff: i64) {
        self.scheduler.states.insert(uid.clone(), State::Active);
        let (uid, delay) = (uid.clone(), seconds(backoff) + self.lag().min(TimeDelta::milliseconds(50)));
        self.after(delay, move |world| world.try_pod(uid));
    }

    fn try_pod(&mut self, uid: Uid) {
        if self.now < self.scheduler.free_at {
            return self.after(self.scheduler.free_at - self.now, move |world| world.try_pod(uid));
        }
        self.scheduler.free_at = self.now + self.scheduler.time_per_pod;
        let Scheduler { cache, states, vetoed, .. } = &self.scheduler;
        let Some(pod) = cache.get(&uid).filter(|_| states.get(&uid) == Some(&State::Active)).cloned() else { return };
        let outranks = |other: &PodInfo| other.id != pod.id && other.priority >= pod.priority;
        let place = |other: &'_ PodInfo| match states.get(&other.id.uid) {
            Some(State::Assumed { node, .. }) => Some(node.clone()),
            _ => other.node.clone().or(other.nominated.clone().filter(|_| outranks(other))),
        };
        let placed = cache.values().filter_map(|other| Some((&**other, self.store.nodes.get(&place(other)?)?)));
        let placed: Vec<(&PodInfo, &NodeInfo)> = placed.collect();
        let feasible = self.store.nodes.values().filter(|node| takes(node, &pod, &placed));
        let feasible = feasible.filter(|node| pod.shape.unmodelled.is_none() || !vetoed.contains(&node.name));
        let feasible = feasible.filter(|node| self.serves_claims(&pod, node, &placed));
        let names: Vec<Text> = feasible.map(|node| node.name.clone()).collect();
        if names.is_empty() {
            return self.set_aside(&uid, false);
        }
        if self.replica.core.is_none() {
            return self.activate(&uid, 2);
        }
        let nominated = pod.nominated.clone().filter(|node| names.contains(node));
        let node = nominated.and_then(|node| self.choose(&pod, &[node])).or_else(|| {
            let sample = self.sample(names);
            self.choose(&pod, &sample)
        });
        let Some(node) = node else { return self.set_aside(&uid, true) };
        let call = CallId(self.next_serial());
        self.reserve_devices(&pod, &node);
        self.scheduler.states.insert(uid.clone(), State::Assumed { node: node.clone(), call: Some(call) });
        let patience = if self.unlucky() { self.lag() * 2 } else { seconds(90) };
        let volume = if pod.shape.unmodelled.is_some() { self.scheduler.volume_wait } else { TimeDelta::zero() };
        let delay = volume + self.lag().min(TimeDelta::milliseconds(50));
        self.after(delay, move |world| {
            if world.caller(call).is_some() && !world.pre_bind(&pod) || world.replica.core.is_none() {
                return world.answer_call(call, false);
            }
            // A call can outlast its caller, but none is made for a pod whose devices were never allocated.
            if world.caller(call).is_none() && pod.claims.iter().any(|claim| claim.kind == ClaimKind::ResourceClaim) {
                return;
            }
            world.scheduler.bind_calls += 1;
            world.tell_core(vec![Event::BindCall { call, pod: uid.clone(), node }]);
            world.after(patience, move |world| world.hang_up(&uid, call));
        });
    }

    fn sample(&mut self, feasible: Vec<Text>) -> Vec<Text> {
        let Some(size) = self.scheduler.sample else { return feasible };
        let (nodes, mut sample) = (&self.store.nodes, Vec::new());
        for name in nodes.keys().cycle().skip(self.scheduler.next_node % nodes.len()).take(nodes.len()) {
            self.scheduler.next_node += 1;
            sample.extend(feasible.contains(name).then(|| name.clone()));
            if sample.len() == size {
                break;
            }
        }
        sample
    }

    /// Its report of a failure clears the nomination, if its own copy of the pod has one.
    fn clear_nomination(&mut self, uid: &Uid) {
        if self.scheduler.cache.get(uid).is_some_and(|pod| pod.nominated.is_some()) {
            self.edit_pod(uid, |pod| pod.nominated = None);
        }
    }

    /// One of the nodes that filter leaves.
    fn choose(&mut self, pod: &PodInfo, names: &[Text]) -> Option<Text> {
        let offered: Vec<&str> = names.iter().map(|name| &**name).collect();
        let verdict = self.ask_core(|core, now| core.filter(pod, &offered, now))?;
        self.trace(|| format!("filter {} among {offered:?}: {verdict:?}", pod.id.name));
        self.digest.verdict(self.now, &verdict);
        self.scheduler.filter_calls += 1;
        let allowed: Vec<usize> = match verdict {
            Verdict::All => (0..names.len()).collect(),
            Verdict::Only(index) => vec![index],
            Verdict::Except(closed) => (0..names.len()).filter(|index| !closed.contains(index)).collect(),
            Verdict::Refuse(_) => return None,
        };
        Some(names[*allowed.choose(&mut self.rng).expect("a refusal gives its reason")].clone())
    }

    fn set_aside(&mut self, uid: &Uid, by_extender: bool) {
        let state = State::Unschedulable { by_extender, since: self.now };
        self.scheduler.states.insert(uid.clone(), state.clone());
        self.clear_nomination(uid);
        // It writes from its cache, so this can land on a pod that is already bound.
        if !self.scheduler.cache[uid].unschedulable {
            self.edit_pod(uid, |pod| pod.unschedulable = true);
        }
        let uid = uid.clone();
        if self.scheduler.flushes {
            self.after(seconds(300), move |world| {
                if world.scheduler.states.get(&uid) == Some(&state) {
                    world.activate(&uid, 0);
                }
            });
        }
    }

    fn caller(&self, call: CallId) -> Option<Uid> {
        let calls = |state: &State| matches!(state, State::Assumed { call: open, .. } if *open == Some(call));
        self.scheduler.states.iter().find(|(_, state)| calls(state)).map(|(uid, _)| uid.clone())
    }

    pub(super) fn answer_call(&mut self, call: CallId, bound: bool) {
        let Some(uid) = self.caller(call) else { return };
        match self.scheduler.states.get_mut(&uid) {
            Some(State::Assumed { call, .. }) if bound => *call = None,
            _ => {
                self.unreserve_devices(&uid);
                self.clear_nomination(&uid);
                self.activate(&uid, 1);
                self.retry_unschedulable();
            }
        }
    }

    fn hang_up(&mut self, uid: &Uid, call: CallId) {
        if self.caller(call).is_some() {
            self.answer_call(call, false);
            self.tell_core(vec![Event::HungUp { call, pod: uid.clone() }]);
        }
    }

    /// Every connection between the two closes.
    pub fn drop_calls(&mut self) {
        for (uid, state) in self.scheduler.states.clone() {
            if let State::Assumed { call: Some(call), .. } = state {
                self.hang_up(&uid, call);
            }
        }
    }
}
