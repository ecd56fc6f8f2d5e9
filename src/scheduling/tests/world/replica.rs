//! The process around the core: it carries out effects, slowly or not at all, writes status, and crashes.

use chrono::TimeDelta;
use rand::Rng;

use super::store::Marks;
use super::{Feed, World};
use crate::scheduling::model::{GangKey, PodRef, Set, Stored, Text, Time};
use crate::scheduling::tests::build::seconds;
use crate::scheduling::{BindResult, Confirmation, Core, Effect, Estimate, Event, Reason};

#[derive(Default)]
pub struct Replica {
    pub core: Option<Core>,
    /// Rises at every start and crash.
    term: u32,
    /// Gangs whose status write is on the agenda.
    unwritten: Set<GangKey>,
    /// Every request to the API server, status included.
    pub writes: usize,
    /// The events recorded, as `name: Code: message`.
    pub notices: Vec<String>,
}

impl World {
    pub fn start_muster(&mut self) {
        self.trace(|| "Muster starts".to_owned());
        self.replica.term += 1;
        self.replica.core = Some(Core::new(self.settings.clone()));
        self.open_books();
        self.store.watches = Default::default();
        let mut lists = [Feed::Pods, Feed::Nodes, Feed::Groups].map(|feed| self.store.list(feed));
        lists.rotate_left(self.rng.random_range(0..3));
        self.tell_core(
            lists
                .into_iter()
                .flatten()
                .chain(self.store.list(Feed::Claims))
                .chain(self.store.policy.clone())
                .chain([Event::Synced])
                .collect(),
        );
    }

    /// Requests that it had sent may still land, until its successor starts.
    pub fn crash_muster(&mut self, downtime: TimeDelta) {
        if self.replica.core.take().is_some() {
            self.trace(|| "Muster crashes".to_owned());
            self.replica.term += 1;
            self.replica.unwritten.clear();
            self.runs.note_crash(self.now);
            self.record.disturbed = self.record.disturbed.max(self.now + downtime);
            self.drop_calls();
            self.after(downtime, Self::start_muster);
        }
    }

    pub(super) fn in_this_term(&mut self, delay: TimeDelta, step: impl FnOnce(&mut Self) + 'static) {
        let term = self.replica.term;
        self.after(delay, move |world| {
            if world.replica.term == term {
                step(world);
            }
        });
    }

    pub(super) fn tell_core(&mut self, events: Vec<Event>) {
        for event in &events {
            self.runs.note_event(event, self.replica.core.is_some());
            self.trace(|| match event {
                Event::Pod(pod) => {
                    format!("  > pod {} {:?} {:?} {}", pod.id.name, pod.phase, pod.node, pod.terminating)
                }
                Event::Group(group) => format!("  > group {} {:?}", group.key, group.stored),
                Event::Node(name, node) => format!("  > node {name} {}", node.is_some()),
                Event::Confirmed { gang, ticket, .. } => format!("  > confirmed {gang} {ticket}"),
                other => format!("  > {other:?}"),
            });
        }
        self.ask_core(|core, now| core.handle(events, now));
    }

    pub fn ask_core<T>(&mut self, verb: impl FnOnce(&mut Core, Time) -> T) -> Option<T> {
        let core = self.replica.core.as_mut()?;
        let answer = verb(core, self.now);
        core.check();
        self.runs.note_step(self.now);
        let (effects, changed) = (core.take_effects(), core.take_changed());
        self.check_core(&effects);
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        for key in changed {
            if self.replica.unwritten.insert(key.clone()) {
                let delay = self.lag();
                self.in_this_term(delay, move |world| world.write_status(&key));
            }
        }
        Some(answer)
    }

    fn write_status(&mut self, key: &GangKey) {
        self.replica.unwritten.remove(key);
        let Some(view) = self.replica.core.as_ref().and_then(|core| core.views().gang(key)) else { return };
        self.trace(|| format!("  = {key} {:?} {:?}", view.phase, view.reason.as_ref().map(Reason::to_string)));
        self.digest.status(self.now, key, &view);
        let stored = Stored {
            phase: Some(view.phase),
            position: view.position,
            estimate: view.estimate.as_ref().and_then(Estimate::start),
            waiting_since: view.waiting_since,
            bind_refused: matches!(view.reason, Some(Reason::BindRefused(_))),
            history: view.history,
        };
        let current = self.store.groups.get(key).filter(|group| view.group.is_some_and(|(uid, _)| uid == group.uid));
        if current.is_some_and(|group| group.stored != stored) {
            self.replica.writes += 1;
            self.edit_group(key, |group| group.stored = stored);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        self.trace(|| format!("  < {effect:?}"));
        self.digest.effect(self.now, &effect);
        match &effect {
            Effect::Reply { call, result } => return self.answer_call(*call, result.is_ok()),
            Effect::Attempted { .. } => return,
            Effect::Notice { gang, code, message } => {
                self.replica.notices.push(format!("{}: {code}: {message}", gang.name))
            }
            Effect::Warn { pod, reason } => self.replica.notices.push(match reason {
                Reason::Ignored(why) => format!("{}: {why}", pod.name),
                _ => format!("{}: {}", pod.name, reason.code()),
            }),
            _ => {}
        }
        self.replica.writes += 1;
        let (term, delay) = (self.replica.term, self.lag());
        self.after(delay, move |world| match world.replica.term - term {
            0 => world.arrive(effect, true),
            1 if world.rng.random() => world.arrive(effect, false),
            _ => {}
        });
    }

    /// A request reaches the API server. With `answered`, its sender is still there.
    fn arrive(&mut self, effect: Effect, answered: bool) {
        let fails = self.unlucky();
        let answer = match effect {
            Effect::Bind { pod, node, stamp, queue, .. } => {
                Event::BindDone { pod: pod.uid.clone(), result: self.try_binding(pod, node, (stamp, queue), fails) }
            }
            Effect::Verify { pod } => {
                let result = match self.store.pods.get(&pod.uid).map(|live| live.node.clone()) {
                    _ if fails => BindResult::Unknown("timed out".into()),
                    Some(node) => node.map_or(BindResult::Busy("unbound".into()), BindResult::Bound),
                    None => BindResult::Gone,
                };
                self.record.disturbed = self.record.disturbed.max(if fails { self.now } else { Time::default() });
                Event::BindDone { pod: pod.uid, result }
            }
            Effect::Confirm { gang, ticket, dry_runs } => {
                let result = match dry_runs.iter().any(|(pod, _)| self.is_refused(pod)) {
                    _ if fails => Confirmation::Unavailable,
                    true => Confirmation::Refused("denied by policy".into()),
                    false => Confirmation::Read(self.store.groups.get(&gang).cloned().map(Box::new)),
                };
                Event::Confirmed { gang, ticket, result }
            }
            _ if fails => return self.record.disturbed = self.record.disturbed.max(self.now),
            Effect::Wake { pod, gated: true } => return self.edit_pod(&pod.uid, |pod| pod.gated = false),
            Effect::Wake { pod, gated: false } => return self.annotate(pod.uid),
            Effect::Nominate { pod, node } => return self.edit_pod(&pod.uid, |pod| pod.nominated = node),
            Effect::Deallocate { name, version, .. } => return self.deallocate(name, &version),
            Effect::Repair { pod } => return self.edit_pod(&pod.uid, |pod| pod.unschedulable = false),
            Effect::Mark { pod, why } => return self.edit_pod(&pod.uid, |pod| pod.evicted = Some(why.message)),
            Effect::Release { pod, .. } | Effect::Delete { pod, .. }
                if self.store.pods.get(&pod.uid).is_some_and(|pod| !pod.has_ended()) =>
            {
                self.note_removal(&pod.uid);
                return self.delete_pod(&pod.uid);
            }
            _ => return,
        };
        if answered {
            let delay = self.lag();
            self.in_this_term(delay, |world| world.tell_core(vec![answer]));
        }
    }

    fn is_refused(&self, pod: &PodRef) -> bool {
        let last = |slots: &[Option<_>]| slots.last().is_some_and(|uid| uid.as_ref() == Some(&pod.uid));
        self.store.jobs.values().any(|controller| controller.refused && last(&controller.slots))
    }

    fn try_binding(&mut self, pod: PodRef, node: Text, marks: Marks, fails: bool) -> BindResult {
        if !fails {
            return self.apply_binding(&pod, node, marks);
        }
        self.record.disturbed = self.record.disturbed.max(self.now);
        match self.rng.random_range(0..4) {
            0 => return BindResult::Busy("429".into()),
            1 => drop(self.apply_binding(&pod, node, marks)),
            2 => {
                let delay = seconds(self.rng.random_range(1..10));
                self.in_this_term(delay, move |world| drop(world.apply_binding(&pod, node, marks)));
            }
            _ => {}
        }
        BindResult::Unknown("timed out".into())
    }

    fn apply_binding(&mut self, pod: &PodRef, node: Text, marks: Marks) -> BindResult {
        match self.store.pods.get(&pod.uid) {
            None => BindResult::Gone,
            Some(live) if let Some(node) = &live.node => BindResult::Bound(node.clone()),
            Some(live) if live.gated => BindResult::Busy("gated".into()),
            Some(_) if self.is_refused(pod) => BindResult::Refused("denied by policy".into()),
            Some(_) => {
                self.bind_pod(&pod.uid, node.clone(), marks);
                self.check_binding(&pod.uid);
                self.runs.note_binding(&self.store.pods[&pod.uid]);
                let job = self.store.pods[&pod.uid].owners[0].name.clone();
                if let Some(step) = self.on_first_binding.remove(&job) {
                    step(self, &job);
                }
                BindResult::Bound(node)
            }
        }
    }
}
