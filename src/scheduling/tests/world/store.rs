//! The API server's objects and watches, with the kubelets and job controllers that act on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::TimeDelta;

use super::World;
use super::claims::claim_event;
use crate::scheduling::Event;
use crate::scheduling::model::*;
use crate::scheduling::tests::build::{Job, key, seconds, selecting};

#[derive(Debug, PartialEq)]
struct OneGang(DerivedGang);

impl GangRule for OneGang {
    fn gang_of(&self, _: &PodInfo, _: &Uid) -> Result<Option<DerivedGang>, Text> {
        Ok(Some(self.0.clone()))
    }

    fn equals(&self, other: &dyn std::any::Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Feed {
    Pods,
    Nodes,
    /// PodGroups, and the Jobs that declare gangs.
    Groups,
    /// Claims, and the objects behind them.
    Claims,
}

#[derive(Default)]
pub struct Watch {
    /// Events come in order, so none arrives before this.
    pub busy_until: Time,
    pub delay: TimeDelta,
    /// While the watch is dead: the deletions that the next list will reveal.
    missed: Option<Vec<Event>>,
}

/// What a Binding writes on a member, and on any other pod.
pub type Marks = (Option<Stamp>, Option<Text>);

pub struct Controller {
    pub job: Job,
    /// The pod in each slot.
    pub slots: Vec<Option<Uid>>,
    pub succeeded: BTreeSet<usize>,
    /// An admission policy refuses the Binding of its last pod.
    pub refused: bool,
}

#[derive(Default)]
pub struct Store {
    pub nodes: BTreeMap<Text, NodeInfo>,
    pub pods: BTreeMap<Uid, Arc<PodInfo>>,
    pub groups: BTreeMap<GangKey, GroupInfo>,
    /// Every change to queues, budgets and priority classes.
    pub policy: Vec<Event>,
    pub owners: BTreeMap<Uid, Workload>,
    pub claims: BTreeMap<ClaimRef, ClaimObject>,
    pub jobs: BTreeMap<Text, Controller>,
    pub watches: [Watch; 4],
    /// Whether new pods pass through the gating webhook.
    pub gating: bool,
    /// The nodes whose kubelets reject every pod, and those whose kubelets do not answer.
    pub rejecting: BTreeSet<Text>,
    pub unreachable: BTreeSet<Text>,
}

impl Store {
    pub fn list(&self, feed: Feed) -> Vec<Event> {
        match feed {
            Feed::Pods => self.pods.values().map(|pod| Event::Pod(Box::new((**pod).clone()))).collect(),
            Feed::Nodes => self.nodes.values().map(|it| Event::Node(it.name.clone(), Some(it.clone()))).collect(),
            Feed::Claims => {
                self.claims.iter().map(|(claim, it)| claim_event(claim.clone(), Some(it.clone()))).collect()
            }
            Feed::Groups => {
                let groups = self.groups.values().map(|group| Event::Group(Box::new(group.clone())));
                groups.chain(self.owners.values().cloned().map(Event::Workload)).collect()
            }
        }
    }

    pub fn queues(&self) -> BTreeMap<Text, QueueConfig> {
        let changes = self
            .policy
            .iter()
            .filter_map(|it| if let Event::Queue(name, spec) = it { Some((name, spec)) } else { None });
        let latest: BTreeMap<_, _> = changes.collect();
        latest.into_iter().filter_map(|(name, spec)| Some((name.clone(), spec.clone()?.ok()?))).collect()
    }

    /// The Flavors that select a node.
    pub fn flavors_of(&self, node: &NodeInfo) -> Vec<Text> {
        let selecting = |event: &Event| match event {
            Event::Flavor(name, Some(selector)) if selector.matches(&node.labels) => Some(name.clone()),
            _ => None,
        };
        self.policy.iter().filter_map(selecting).collect()
    }

    pub fn controller_of(&self, pod: &PodInfo) -> Option<&Controller> {
        self.jobs.get(&pod.owners[0].name)
    }
}

impl World {
    pub fn publish(&mut self, feed: Feed, event: Event) {
        let twice = self.unlucky();
        match &mut self.store.watches[feed as usize].missed {
            None if twice => self.deliver(feed, vec![event.clone(), event]),
            None => self.deliver(feed, vec![event]),
            Some(missed) => missed.extend(
                matches!(
                    event,
                    Event::PodGone(_)
                        | Event::GroupGone(..)
                        | Event::WorkloadGone(_)
                        | Event::Node(_, None)
                        | Event::Claim(.., None)
                )
                .then_some(event),
            ),
        }
    }

    fn deliver(&mut self, feed: Feed, events: Vec<Event>) {
        let lag = self.lag();
        let watch = &mut self.store.watches[feed as usize];
        watch.busy_until = watch.busy_until.max(self.now + lag + watch.delay);
        let delay = watch.busy_until - self.now;
        self.in_this_term(delay, |world| world.tell_core(events));
    }

    /// The watch dies without a word. Muster notices after 20 s, and lists again at the end.
    pub fn break_watch(&mut self, feed: Feed, time: i64) {
        if self.store.watches.iter().any(|watch| watch.missed.is_some()) {
            return;
        }
        self.trace(|| format!("the watch on {feed:?} dies for {time} s"));
        self.store.watches[feed as usize].missed = Some(Vec::new());
        self.record.disturbed = self.record.disturbed.max(self.now + seconds(time));
        let stale = if matches!(feed, Feed::Claims) { Event::ClaimsStale } else { Event::Stale };
        if time > 20 {
            self.in_this_term(seconds(20), move |world| world.tell_core(vec![stale(true)]));
        }
        self.in_this_term(seconds(time), move |world| {
            let mut events = world.store.watches[feed as usize].missed.take().unwrap_or_default();
            events.extend(world.store.list(feed).into_iter().chain([stale(false)]));
            world.deliver(feed, events);
        });
    }

    pub fn put_node(&mut self, node: NodeInfo) {
        self.trace(|| format!("node {} {:?} {:?} {:?}", node.name, node.allocatable, node.labels, node.taints));
        self.store.nodes.insert(node.name.clone(), node.clone());
        self.publish(Feed::Nodes, Event::Node(node.name.clone(), Some(node)));
        self.scheduler_sees_room();
    }

    /// Its pods go with it.
    pub fn lose_node(&mut self, name: &str) {
        self.trace(|| format!("node {name} is lost"));
        self.store.nodes.remove(name);
        self.publish(Feed::Nodes, Event::Node(name.into(), None));
        let on_it = self.store.pods.values().filter(|pod| pod.node.as_deref() == Some(name) && !pod.has_ended());
        for uid in on_it.map(|pod| pod.id.uid.clone()).collect::<Vec<_>>() {
            self.note_loss(&uid);
            self.drop_pod(&uid);
        }
    }

    pub fn put_policy(&mut self, event: Event) {
        self.trace(|| format!("{event:?}"));
        self.store.policy.push(event.clone());
        self.tell_core(vec![event]);
    }

    pub fn put_queue(&mut self, name: &str, spec: QueueConfig) {
        self.put_policy(Event::Queue(name.into(), Some(Ok(spec))));
    }

    /// A Flavor for each of these values of a node label, with the value as its name.
    pub fn put_flavors(&mut self, label: &str, values: &[&str]) {
        values.iter().for_each(|value| self.put_policy(Event::Flavor((*value).into(), Some(selecting(label, value)))));
    }

    pub fn put_owner(&mut self, job: &Job) {
        // Half of them have their gang by a rule. Its PodGroup is still the one that the world writes.
        let is_derived = job.name.bytes().last().is_some_and(|last| last % 2 == 1);
        let rule = job.spec.as_ref().filter(|_| is_derived).map(|spec| {
            let gang =
                DerivedGang { name: job.name.clone(), min_member: spec.min_member as u32, ..DerivedGang::default() };
            Arc::new(OneGang(gang)) as Arc<dyn GangRule>
        });
        let owner = Workload {
            id: job.owner(),
            controller: None,
            declared: job.declaration().filter(|_| !is_derived),
            width: None,
            deadline: None,
            directives: None,
            is_active: true,
            switch: Some(is_derived),
            rule,
            outcome: None,
            standstill: None,
        };
        self.store.owners.insert(owner.id.uid.clone(), owner.clone());
        self.publish(Feed::Groups, Event::Workload(owner));
    }

    /// Makes the job's PodGroup, unless it has one or the job is gone.
    pub fn create_group(&mut self, job: &Job) {
        let is_wanted = self.store.jobs.contains_key(&job.name) && !self.store.groups.contains_key(&key(&job.name));
        let Some(spec) = job.spec.as_ref().filter(|_| is_wanted) else { return };
        self.trace(|| format!("group {} {spec:?}", job.name));
        let group = GroupInfo {
            key: key(&job.name),
            uid: format!("group{}", self.next_serial()).into(),
            generation: 1,
            created: Time::from_timestamp(self.now.timestamp(), 0).unwrap(),
            spec: Ok(spec.clone()),
            outcome: None,
            implicit: None,
            ignored: Vec::new(),
            stored: Stored::default(),
        };
        self.record.grants.note_spec(&job.name, spec, self.now);
        self.store.groups.insert(group.key.clone(), group.clone());
        self.publish(Feed::Groups, Event::Group(Box::new(group)));
    }

    pub fn delete_group(&mut self, job: &str) {
        if let Some(group) = self.store.groups.remove(&key(job)) {
            self.trace(|| format!("group {job} is gone"));
            self.publish(Feed::Groups, Event::GroupGone(group.key, group.uid));
        }
    }

    pub fn edit_spec(&mut self, job: &str, change: impl FnOnce(&mut GangSpec)) {
        self.edit_group(&key(job), |group| group.spec.iter_mut().next().map_or((), change));
    }

    pub fn edit_group(&mut self, key: &GangKey, change: impl FnOnce(&mut GroupInfo)) {
        let Some(group) = self.store.groups.get_mut(key) else { return };
        let old = group.clone();
        change(group);
        group.generation += i64::from(group.spec != old.spec);
        if *group != old {
            if let Some(spec) = group.spec.as_ref().ok().filter(|_| group.spec != old.spec) {
                self.record.grants.note_spec(&key.name, spec, self.now);
            }
            let event = Event::Group(Box::new(group.clone()));
            self.publish(Feed::Groups, event);
        }
    }

    pub fn submit(&mut self, job: Job) {
        self.trace(|| {
            let gpus: Vec<_> = job.shapes.iter().map(|shape| shape.requests.device().map_or(0, |it| it.1)).collect();
            format!("submit {} {gpus:?} priority {} runs {:?} {:?}", job.name, job.priority, job.runtime, job.spec)
        });
        let (name, count) = (job.name.clone(), job.shapes.len() - job.withheld);
        let controller = Controller {
            slots: vec![None; job.shapes.len()],
            job: job.clone(),
            succeeded: BTreeSet::new(),
            refused: false,
        };
        self.store.jobs.insert(name.clone(), controller);
        self.create_group(&job);
        if job.is_declared_by_owner {
            self.put_owner(&job);
        }
        (0..count).for_each(|slot| self.create_pod(&name, slot));
    }

    pub fn delete_job(&mut self, name: &str) {
        self.trace(|| format!("delete job {name}"));
        for uid in self.pods_of(name).map(|pod| pod.id.uid.clone()).collect::<Vec<_>>() {
            self.note_loss(&uid);
            self.delete_pod(&uid);
        }
        self.store.jobs.remove(name);
        self.delete_group(name);
        if let Some(owner) = self.store.owners.remove(&name.into()) {
            self.publish(Feed::Groups, Event::WorkloadGone(owner.id.uid));
        }
    }

    pub fn create_pod(&mut self, job: &str, slot: usize) {
        let serial = self.next_serial();
        if self.store.jobs.get(job).is_some_and(|controller| !self.is_stage_due(controller, slot)) {
            return;
        }
        let Some(controller) = self.store.jobs.get_mut(job).filter(|it| it.slots[slot].is_none()) else { return };
        let mut pod = controller.job.pod(slot, serial, Time::from_timestamp(self.now.timestamp(), 0).unwrap());
        controller.slots[slot] = Some(pod.id.uid.clone());
        self.finish_later_pod(job, slot, &mut pod);
        pod.gated = self.store.gating && self.replica.core.as_ref().is_some_and(|core| core.should_gate(&pod));
        self.make_claims_for(&mut pod);
        self.put_pod(pod);
    }

    pub fn put_pod(&mut self, pod: PodInfo) {
        self.trace(|| {
            let PodInfo { id, node, phase, terminating, gated, unschedulable, evicted, .. } = &pod;
            let flags = [(*terminating, " terminating"), (*gated, " gated"), (*unschedulable, " unschedulable")];
            let flags: String =
                flags.iter().chain([&(evicted.is_some(), " marked")]).filter(|it| it.0).map(|it| it.1).collect();
            format!("pod {} {phase:?} on {node:?}{flags}", id.name)
        });
        let shared = Arc::new(pod.clone());
        self.store.pods.insert(pod.id.uid.clone(), shared.clone());
        self.record.pods_changed = true;
        self.show_scheduler(pod.id.uid.clone(), Some(shared));
        self.publish(Feed::Pods, Event::Pod(Box::new(pod)));
    }

    pub fn edit_pod(&mut self, uid: &Uid, change: impl FnOnce(&mut PodInfo)) {
        let Some(old) = self.store.pods.get(uid) else { return };
        let mut pod = (**old).clone();
        change(&mut pod);
        if pod != **old {
            self.put_pod(pod);
        }
    }

    pub fn member(&self, job: &str, slot: usize) -> Uid {
        self.store.jobs[job].slots[slot].clone().expect("the slot has a pod")
    }

    /// A Binding has been accepted.
    pub fn bind_pod(&mut self, uid: &Uid, node: Text, (stamp, queue): Marks) {
        self.edit_pod(uid, |pod| {
            (pod.bound_ungrouped, pod.charged_to) =
                (stamp.is_none(), stamp.is_none().then(|| queue.unwrap_or_default()));
            (pod.node, pod.stamp, pod.unschedulable) = (Some(node.clone()), stamp, false);
        });
        let runtime = self.store.controller_of(&self.store.pods[uid]).and_then(|it| it.job.runtime);
        let uid = uid.clone();
        self.after(TimeDelta::milliseconds(500), move |world| {
            if !world.store.nodes.contains_key(&node) {
                world.note_loss(&uid);
                return world.drop_pod(&uid);
            }
            if world.store.rejecting.contains(&node) {
                let exit = PodExit { rejection: Some("OutOfcpu".into()), ..PodExit::default() };
                world.edit_pod(&uid, |pod| pod.exit = Some(Box::new(exit)));
                return world.end_pod(&uid, PodPhase::Failed);
            }
            world.edit_pod(&uid, |pod| pod.phase = if pod.has_ended() { pod.phase } else { PodPhase::Running });
            if let Some(job) = world.store.pods.get(&uid).map(|pod| pod.owners[0].name.clone()) {
                world.advance_stages(&job);
            }
            if let Some(runtime) = runtime {
                world.after(runtime, move |world| world.complete(uid));
            }
        });
    }

    /// Workers wait for their peers, so those of a gang that is partly bound never finish. Its master may.
    fn complete(&mut self, uid: Uid) {
        let worker = self.store.pods.get(&uid).filter(|pod| pod.is_live() && pod.role.as_deref() == Some("worker"));
        if worker.is_some_and(|pod| self.is_partial(&pod.owners[0].name)) {
            self.after(seconds(10), move |world| world.complete(uid));
        } else {
            self.end_pod(&uid, PodPhase::Succeeded);
        }
    }

    pub fn end_pod(&mut self, uid: &Uid, phase: PodPhase) {
        let Some(pod) = self.store.pods.get(uid).filter(|pod| pod.is_live() && pod.node.is_some()).cloned() else {
            return;
        };
        if phase == PodPhase::Failed {
            self.note_loss(uid);
        }
        self.edit_pod(uid, |pod| pod.phase = phase);
        self.vacate(&pod, phase == PodPhase::Succeeded);
    }

    /// Every bound pod fails.
    pub fn crash_job(&mut self, job: &str) {
        let pods: Vec<Uid> = self.pods_of(job).map(|pod| pod.id.uid.clone()).collect();
        pods.iter().for_each(|uid| self.end_pod(uid, PodPhase::Failed));
    }

    pub fn delete_pod(&mut self, uid: &Uid) {
        let Some(pod) = self.store.pods.get(uid).filter(|pod| !pod.terminating).cloned() else { return };
        if pod.node.is_none() || pod.has_ended() {
            return self.drop_pod(uid);
        }
        let grace = self.store.controller_of(&pod).map_or(seconds(1), |it| it.job.grace);
        let (uid, gone_by) = (uid.clone(), self.now + grace);
        self.edit_pod(&uid, |pod| (pod.terminating, pod.gone_by) = (true, Some(gone_by)));
        self.vacate(&pod, false);
        if pod.node.as_ref().is_none_or(|node| !self.store.unreachable.contains(node)) {
            self.after(grace, move |world| world.drop_pod(&uid));
        }
    }

    pub fn drop_pod(&mut self, uid: &Uid) {
        let Some(pod) = self.store.pods.remove(uid) else { return };
        self.trace(|| format!("pod {} is gone", pod.id.name));
        self.record.pods_changed = true;
        self.show_scheduler(uid.clone(), None);
        self.publish(Feed::Pods, Event::PodGone(uid.clone()));
        self.vacate(&pod, false);
    }

    fn vacate(&mut self, pod: &PodInfo, succeeded: bool) {
        self.release_claims_of(pod);
        let name = pod.owners[0].name.clone();
        let Some(controller) = self.store.jobs.get_mut(&name) else { return };
        let Some(slot) = controller.slots.iter().position(|uid| uid.as_ref() == Some(&pod.id.uid)) else { return };
        controller.slots[slot] = None;
        if succeeded {
            controller.succeeded.insert(slot);
        } else if controller.job.replaces {
            let delay = self.lag() + TimeDelta::milliseconds(100);
            self.after(delay, move |world| world.create_pod(&name, slot));
        }
    }
}
