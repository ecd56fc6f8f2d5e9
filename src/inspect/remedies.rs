//! The smallest changes that would start a gang now. Each is offered only after the core has started the gang with it.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use serde::Serialize;

use super::capacity;
use super::holders::field_of;
use super::replay::{Replay, Scenario};
use crate::api::names;
use crate::human::{counted, some_of};
use crate::scheduling::claimed::Claimable;
use crate::scheduling::fit::Space;
use crate::scheduling::model::{
    Amount, CORDON, GangKey, GangSpec, GroupInfo, NodeInfo, PodInfo, PriorityClass, QueueConfig, Selector, Set, Shape,
    Shared, Taint, Text, Toleration, Usage, spell,
};
use crate::scheduling::planner::MANY_SHAPES;
use crate::scheduling::queues::{Excess, Limit, Scope};
use crate::scheduling::{Event, Reason};

/// How many sets of taints, and how many priority classes, are tried.
const TRIES: usize = 4;

/// The work of all the replays for one gang, the first included. Only the first half goes to making a number smaller.
const BUDGET: usize = 16_000_000;

/// A larger gang counts as started once it has its holds, since binding it takes a pass over the nodes for each member.
const MOST_TO_BIND: usize = 256;

#[derive(Default)]
pub struct Remedies {
    /// Those that evict nobody come first.
    pub found: Vec<Remedy>,
    /// The budget left some changes untried.
    pub is_cut_short: bool,
}

#[derive(Debug, Serialize)]
pub struct Remedy {
    /// What kind of change it is, for programs.
    pub r#type: &'static str,
    pub description: String,
    /// How many pods the gang would evict.
    pub evicts: usize,
}

struct Search<'a> {
    scenario: &'a Scenario,
    replay: &'a Replay,
    group: &'a GroupInfo,
    spec: &'a GangSpec,
    waiting: Vec<&'a PodInfo>,
    shapes: Vec<&'a Shape>,
    /// How many more members must fit, if the reason says.
    lacking: Option<usize>,
    found: Vec<Remedy>,
    work: Cell<usize>,
    is_cut_short: Cell<bool>,
}

/// `replay` is of `scenario`. With the key of a stand-in, the changes are those that start its pod.
pub fn remedies(scenario: &Scenario, replay: &Replay, key: &GangKey) -> Remedies {
    let core = replay.core();
    let waiting = super::later_members::unplaced(replay, key);
    let (Some(group), Some(reason)) = (core.views().group_of(key), core.views().gang(key).and_then(|view| view.reason))
    else {
        return Remedies::default();
    };
    let Ok(spec) = &group.spec else { return Remedies::default() };
    if waiting.is_empty() || replay.has_started(key) {
        return Remedies::default();
    }
    let reason = reason.lack().clone();
    let lacking = match &reason {
        Reason::NoRoom(shortfall) | Reason::Queued { shortfall, .. } => Some(shortfall.needed - shortfall.fit),
        _ => None,
    };
    let (shapes, work, is_cut_short) = (shapes_of(&waiting), Cell::new(replay.work()), Cell::new(false));
    let mut search =
        Search { scenario, replay, group, spec, waiting, shapes, lacking, found: Vec::new(), work, is_cut_short };
    match reason {
        Reason::Members { .. } | Reason::CannotGather { .. } => search.fewer_members(),
        Reason::Quota(excess) => {
            search.more_quota(&excess);
            search.other_flavors(Some(&excess.scope));
            search.fewer_members();
        }
        Reason::NoRoom(_) | Reason::Queued { .. } | Reason::MinResources { .. } => {
            search.shorter_run();
            search.tolerations();
            search.fewer_rules();
            search.fewer_members();
            search.fewer_devices();
            search.other_flavors(None);
            search.more_nodes();
            search.higher_priority();
        }
        Reason::SearchLimit { .. } => {
            search.fewer_rules();
            search.fewer_members();
        }
        _ => {}
    }
    search.found.sort_by_key(|remedy| remedy.evicts > 0);
    Remedies { found: search.found, is_cut_short: search.is_cut_short.get() }
}

fn describe_limit((Limit { queue, scope, resource }, amount): &(Limit, Amount)) -> String {
    let field = if *scope == Scope::Total { "the limit".to_owned() } else { field_of(scope) };
    format!("{field} of Queue {queue} to {} {resource}", spell(resource, *amount))
}

pub fn shapes_of<'a>(pods: &[&'a PodInfo]) -> Vec<&'a Shape> {
    let mut seen = Set::default();
    pods.iter().filter(|pod| seen.insert(&pod.shape)).map(|pod| &*pod.shape).collect()
}

impl Search<'_> {
    /// The least number from 1 to `most` with which `attempt` succeeds, and what it gave. More is taken to be no worse.
    ///
    /// A right `guess` settles it in two attempts.
    fn least<T>(&self, most: usize, guess: Option<usize>, attempt: impl Fn(usize) -> Option<T>) -> Option<(usize, T)> {
        if most == 0 {
            return None;
        }
        let guess = guess.filter(|guess| (1..most).contains(guess));
        let (mut failed, mut best) = match guess.map(|guess| (guess, attempt(guess))) {
            Some((guess, Some(result))) => (0, (guess, result)),
            wrong => (wrong.map_or(0, |(guess, _)| guess), (most, attempt(most)?)),
        };
        while best.0 - failed > 1 && self.can_afford(BUDGET / 2) {
            let next = if guess == Some(best.0) { best.0 - 1 } else { (failed + best.0) / 2 };
            match attempt(next) {
                Some(result) => best = (next, result),
                None => failed = next,
            }
        }
        Some(best)
    }

    /// Whether one more replay stays within `limit`.
    fn can_afford(&self, limit: usize) -> bool {
        let can_afford = self.work.get() + self.replay.work() <= limit;
        self.is_cut_short.set(self.is_cut_short.get() || !can_afford);
        can_afford
    }

    fn is_too_large_to_bind(&self) -> bool {
        self.waiting.len() > MOST_TO_BIND
    }

    /// If the gang has started in a replay, how many pods it has evicted.
    fn evictions(&self, replay: &Replay) -> Option<usize> {
        let key = &self.group.key;
        let has_started = replay.has_started(key) || self.is_too_large_to_bind() && replay.has_holds(key);
        has_started.then(|| replay.evicted_for(key))
    }

    /// Plays the scenario with one more step, in which members that `edit` changes are also created again. Absent
    /// once the budget is spent.
    fn play(&self, edit: impl Fn(&mut PodInfo), mut step: Vec<Event>) -> Option<Replay> {
        if !self.can_afford(BUDGET) {
            return None;
        }
        super::later_members::edit_templates(self.group, &edit, &mut step);
        for pod in self.waiting.iter().filter(|pod| !pod.is_placeholder()) {
            let mut changed = (*pod).clone();
            edit(&mut changed);
            if changed != **pod {
                changed.id.uid = format!("{}/changed", pod.id.uid.0).into();
                step.extend([Event::Pod(Box::new(changed)), Event::PodGone(pod.id.uid.clone())]);
            }
        }
        let replay = self.scenario.play_with(Some(step), self.is_too_large_to_bind().then(|| self.group.key.clone()));
        self.work.set(self.work.get() + replay.work());
        Some(replay)
    }

    /// If the gang starts, how many pods it evicts.
    fn starts(&self, edit: impl Fn(&mut PodInfo), step: Vec<Event>) -> Option<usize> {
        self.evictions(&self.play(edit, step)?)
    }

    fn with_shape(&self, edit: impl Fn(&mut Shape)) -> Option<usize> {
        let edit = |pod: &mut PodInfo| {
            let mut shape = pod.shape.as_written().clone();
            edit(&mut shape);
            pod.shape = Shared::new(shape);
        };
        self.starts(edit, Vec::new())
    }

    fn amended(&self, edit: impl FnOnce(&mut GangSpec)) -> Vec<Event> {
        // A pod that binds alone has no PodGroup to edit, so such a change starts nothing.
        if self.group.key.is_stand_in() {
            return Vec::new();
        }
        let mut spec = self.spec.clone();
        edit(&mut spec);
        // As an implicit group, it would be put back in step with its members' annotations.
        vec![Event::Group(Box::new(GroupInfo { spec: Ok(spec), implicit: None, ..self.group.clone() }))]
    }

    fn with_spec(&self, edit: impl FnOnce(&mut GangSpec)) -> Option<usize> {
        self.starts(|_| {}, Some(self.amended(edit)).filter(|step| !step.is_empty())?)
    }

    fn offer(&mut self, r#type: &'static str, description: String, evicts: Option<usize>) {
        if let Some(evicts) = evicts.filter(|_| self.found.iter().all(|known| known.description != description)) {
            self.found.push(Remedy { r#type, description, evicts });
        }
    }

    fn fewer_members(&mut self) {
        // The later members come whatever the quorum is.
        if !self.spec.later_members.is_empty() {
            return;
        }
        let now = self.spec.min_member;
        let members = self.replay.core().views().live_members(&self.group.key);
        // Muster would write such a quorum over.
        let is_computed =
            members.iter().any(|it| it.credited_to.is_some() || it.labels.get(names::WORKLOAD_KIND).is_some());
        // A workload that needs every pod it makes cannot run with fewer.
        if is_computed || members.len() == now && members.iter().any(|pod| pod.controller().is_some()) {
            return;
        }
        let Some((less, evicts)) =
            self.least(now - 1, self.lacking, |less| self.with_spec(|spec| spec.min_member = now - less))
        else {
            return;
        };
        let field = if self.group.implicit.is_some() { names::MIN_MEMBER } else { "minMember" };
        self.offer("LowerMinMember", format!("lower {field} from {now} to {}", now - less), Some(evicts));
    }

    fn fewer_devices(&mut self) {
        let ledger = self.replay.core().ledger();
        let Some(largest) = self.shapes.iter().max_by_key(|shape| ledger.size_of(shape)) else { return };
        let Some((name, now)) =
            largest.as_written().requests.devices().find(|(name, _)| ***name == *ledger.packed_by(largest))
        else {
            return;
        };
        let capped = |less: usize| {
            let most = now - less as Amount;
            self.with_shape(|shape| shape.requests.add_one(name, (most - shape.requests.get(name)).min(0)))
        };
        if let Some((less, evicts)) = self.least(usize::try_from(now - 1).unwrap_or(0), None, capped) {
            let each = if self.group.key.is_stand_in() { "pod" } else { "member" };
            let description = format!("ask for {} {name} per {each} instead of {now}", now - less as Amount);
            self.offer("LowerRequests", description, Some(evicts));
        }
    }

    fn more_nodes(&mut self) {
        let core = self.replay.core();
        let merit = |claimable: &Claimable, node: &NodeInfo| {
            let permanent = node.taints.iter().filter(|taint| !capacity::is_condition_taint(taint)).cloned().collect();
            let healthy = NodeInfo { taints: permanent, ..node.clone() };
            let shapes = self.shapes.iter().take(MANY_SHAPES).filter(|shape| shape.admitted_by(&healthy));
            let room: Vec<usize> =
                shapes.map(|shape| Space::of(&node.allocatable).with_claims(claimable, &[]).room_for(shape)).collect();
            (room.iter().filter(|room| **room > 0).count(), room.into_iter().min(), Reverse(node.name.clone()))
        };
        let Some((_, _, model)) = core.ledger().nodes().max_by_key(|(_, node, info)| merit(&node.claimable, info))
        else {
            return;
        };
        // Gangs ahead of it take new nodes first. The usual answer is small, and a try costs a node for each pod.
        let all = core.views().known_pods().filter(|pod| pod.node.is_none() && pod.is_live()).count();
        let added = |count| self.starts(|_| {}, capacity::copies_of(core, model, 0..count));
        let own = self.waiting.len();
        let later = core.views().known_gangs().map(|key| core.views().later_members(key).len()).sum::<usize>();
        let all = all + later;
        let for_all = || (all > own).then(|| self.least(all, None, added))?;
        if let Some((count, evicts)) = self.least(own, self.lacking, added).or_else(for_all) {
            self.offer("AddNodes", format!("add {} like {}", counted(count, "node"), model.name), Some(evicts));
        }
    }

    fn tolerations(&mut self) {
        let mut sets: BTreeMap<Vec<String>, (Vec<Taint>, Vec<&NodeInfo>)> = BTreeMap::new();
        for (_, _, node) in self.replay.core().ledger().nodes() {
            let is_untolerated = |taint: &&Taint| {
                let alone = NodeInfo { taints: vec![(*taint).clone()], ..node.clone() };
                self.shapes
                    .iter()
                    .take(MANY_SHAPES)
                    .any(|shape| shape.selects(node) && shape.untolerated(&alone).is_some())
            };
            let mut taints: Vec<Taint> = node.taints.iter().filter(is_untolerated).cloned().collect();
            taints.dedup_by(|one, other| one.key == other.key && one.effect == other.effect);
            let spelled = taints.iter().map(|Taint { key, value, effect }| match &**value {
                "" => format!("{key}:{effect}"),
                value => format!("{key}={value}:{effect}"),
            });
            let spelled: Vec<String> = spelled.collect();
            if !taints.is_empty() {
                sets.entry(spelled).or_insert((taints, Vec::new())).1.push(node);
            }
        }
        let mut sets: Vec<_> = sets.into_iter().collect();
        sets.sort_by_key(|(_, (_, nodes))| Reverse(nodes.len()));
        for (spelled, (taints, nodes)) in sets.into_iter().take(TRIES) {
            if taints.iter().any(capacity::is_condition_taint) {
                self.restored(&taints, &nodes);
                continue;
            }
            let tolerations = taints.iter().cloned().map(|Taint { key, value, effect }| Toleration {
                key: Some(key),
                value: Some(value),
                effect: Some(effect),
            });
            let evicts = self.with_shape(|shape| shape.tolerations.extend(tolerations.clone()));
            self.offer("Tolerate", format!("tolerate {}", spelled.join(" and ")), evicts);
        }
    }

    /// Nodes that are cordoned or unwell are to be brought back, not tolerated.
    fn restored(&mut self, taints: &[Taint], nodes: &[&NodeInfo]) {
        let ledger = self.replay.core().ledger();
        let healed = |node: &&NodeInfo| {
            let taints = node.taints.iter().filter(|taint| !capacity::is_condition_taint(taint)).cloned().collect();
            let written = ledger.find(&node.name).and_then(|id| ledger.node(id).written_info());
            Event::Node(node.name.clone(), written.map(|written| NodeInfo { taints, ..written }))
        };
        let first = |count: usize| self.starts(|_| {}, nodes[..count].iter().map(healed).collect());
        if let Some((count, evicts)) = self.least(nodes.len(), None, first) {
            let names: Vec<String> = nodes[..count].iter().map(|node| node.name.to_string()).collect();
            let verb = if taints.iter().all(|taint| &*taint.key == CORDON) { "uncordon" } else { "bring back" };
            self.offer("RestoreNodes", format!("{verb} {}", some_of(&names)), Some(evicts));
        }
    }

    fn fewer_rules(&mut self) {
        let any = |has: fn(&Shape) -> bool| self.shapes.iter().any(|shape| has(shape));
        let (selects, has_peers) =
            (any(|it| !it.node_selector.0.is_empty() || it.node_terms.is_some()), any(Shape::has_peers));
        if selects {
            let evicts = self.with_shape(|shape| {
                shape.node_selector = Selector::default();
                shape.node_terms = None;
            });
            self.offer("RelaxPlacement", "remove the node selector and required node affinity".to_owned(), evicts);
        }
        if has_peers {
            let evicts = self.with_shape(|shape| {
                shape.affinity.clear();
                shape.anti_affinity.clear();
                shape.spread.clear();
            });
            self.offer("RelaxPlacement", "make pod affinity, anti-affinity and spread preferences".to_owned(), evicts);
        }
        if let Some(label) = &self.spec.topology.required {
            let evicts = self.with_spec(|spec| spec.topology.preferred.extend(spec.topology.required.take()));
            self.offer("RelaxPlacement", format!("prefer one {label} instead of requiring it"), evicts);
        }
        self.wider_caps();
        self.looser_parts();
        if !self.spec.min_resources.is_empty() {
            let evicts = self.with_spec(|spec| spec.min_resources = Default::default());
            self.offer("RemoveMinResources", "remove minResources".to_owned(), evicts);
        }
    }

    fn wider_caps(&mut self) {
        for (index, (label, now)) in self.spec.topology.caps.iter().enumerate().take(TRIES) {
            let raised = |more: usize| self.with_spec(|spec| spec.topology.caps[index].1 = now + more);
            if let Some((more, evicts)) = self.least(self.waiting.len(), Some(1), raised) {
                let description = format!("raise {} from {label}={now} to {label}={}", names::MAX_DOMAINS, now + more);
                self.offer("RelaxPlacement", description, Some(evicts));
            }
        }
    }

    /// An exclusive label is left alone, since the parts' own controller enforces it too.
    fn looser_parts(&mut self) {
        let Some(parts) = &self.spec.parts else { return };
        let labels = parts.list().iter().flat_map(|part| part.required.iter().skip(usize::from(part.is_exclusive)));
        for label in labels.collect::<BTreeSet<_>>().into_iter().take(TRIES) {
            let loosened = parts.edited(|part| {
                let at = part.required.iter().position(|it| it == label).filter(|at| *at > 0 || !part.is_exclusive);
                part.preferred.extend(at.map(|at| part.required.remove(at)));
            });
            let evicts = self.with_spec(|spec| spec.parts = Some(Shared::new(loosened)));
            self.offer("RelaxPlacement", format!("let its parts prefer one {label} instead of requiring it"), evicts);
        }
    }

    /// A gang that will have ended in time may use reserved room. A minute is left for making the change.
    fn shorter_run(&mut self) {
        let (core, now) = (self.replay.core(), self.scenario.now);
        let reserved = core.views().reservations().filter(|(gang, _)| **gang != self.group.key).filter_map(|it| it.1);
        let booked = core.ledger().bookings().map(|it| it.booking.start);
        let Some(at) = reserved.chain(booked).filter(|at| *at > now).min() else { return };
        let minutes = (at - self.scenario.now).num_minutes() - 1;
        if minutes > 0 {
            let evicts = self.with_spec(|spec| spec.max_runtime = Some(TimeDelta::minutes(minutes)));
            self.offer("DeclareRuntime", format!("set {} to {minutes}m or less", names::MAX_RUNTIME), evicts);
        }
    }

    /// Raises one limit after another, since a parent's or another resource's may be next.
    fn more_quota(&mut self, first: &Excess) {
        let (mut raised, mut excess) = (Vec::<(Limit, Amount)>::new(), first.clone());
        for _ in 0..TRIES {
            raised.retain(|(limit, _)| *limit != excess.key());
            raised.push((excess.key(), excess.used + excess.asked));
            let Some(replay) = self.play(|_| {}, self.with_limits(&raised)) else { return };
            if let evicts @ Some(_) = self.evictions(&replay) {
                let changes: Vec<String> = raised.iter().map(describe_limit).collect();
                return self.offer("RaiseQuota", format!("raise {}", changes.join(" and ")), evicts);
            }
            match replay.core().views().gang(&self.group.key).and_then(|view| Some(view.reason?.lack().clone())) {
                Some(Reason::Quota(next)) => excess = *next,
                _ => return,
            }
        }
    }

    /// A reason tells of one flavor, while the limit on another may be all that keeps the gang from there.
    fn other_flavors(&mut self, tried: Option<&Scope>) {
        let (views, ledger) = (self.replay.core().views(), self.replay.core().ledger());
        let Some((queue, user)) = views.payer_of(&self.waiting[0].id.uid) else { return };
        let bound = views.gang(&self.group.key).map_or(0, |view| view.bound);
        let needed = || self.waiting.iter().take(self.spec.min_member.saturating_sub(bound).max(1));
        let full = ledger.flavors_for(&self.waiting[0].shape).into_iter().filter_map(|flavors| {
            let mut ask = Usage::default();
            needed().for_each(|pod| ask.add(&pod.shape.requests, &flavors, 1));
            ledger.queues().excess(queue, user, &ask)
        });
        let full = full.filter(|it| matches!(it.scope, Scope::Flavor(_)) && Some(&it.scope) != tried);
        for excess in full.take(TRIES).collect::<Vec<_>>() {
            self.more_quota(&excess);
        }
    }

    fn with_limits(&self, raised: &[(Limit, Amount)]) -> Vec<Event> {
        let mut specs: BTreeMap<&Text, QueueConfig> = BTreeMap::new();
        for (Limit { queue, scope, resource }, amount) in raised {
            let Some(known) = self.replay.core().ledger().queues().get(queue) else { continue };
            let spec = specs.entry(queue).or_insert_with(|| known.spec.clone());
            let limits = match scope {
                Scope::Total => &mut spec.limit,
                Scope::Flavor(flavor) => &mut spec.flavors.entry(flavor.clone()).or_default().limit,
                Scope::User(_) => &mut spec.per_user_limit,
            };
            limits.insert(resource.clone(), *amount);
        }
        specs.into_iter().map(|(name, spec)| Event::Queue(name.clone(), Some(Ok(spec)))).collect()
    }

    fn higher_priority(&mut self) {
        let now = self.waiting.iter().map(|pod| pod.priority).min().unwrap_or(0);
        let classes = self.scenario.events().filter_map(|event| match event {
            Event::PriorityClass(name, Some(class)) if class.value > now && !name.starts_with("system-") => {
                Some((name, *class))
            }
            _ => None,
        });
        let mut classes: Vec<(&Text, PriorityClass)> = classes.collect();
        classes.sort_by_key(|(name, class)| (class.value, *name));
        let promoted = |(name, class): (&Text, PriorityClass)| {
            let step = self.amended(|spec| spec.priority_class = spec.priority_class.as_ref().map(|_| name.clone()));
            let promote = |pod: &mut PodInfo| {
                pod.priority = class.value;
                pod.preempts = class.preempts;
            };
            let evicts = self.starts(promote, step)?;
            // `muster priority` gives the class to the PodGroup alone.
            let verb =
                if self.spec.priority_class.as_ref() == Some(name) { "submit it again with pods of" } else { "use" };
            Some((format!("{verb} the priority class {name}"), evicts))
        };
        if let Some((description, evicts)) = classes.into_iter().take(TRIES).find_map(promoted) {
            self.offer("RaisePriority", description, Some(evicts));
        }
    }
}
