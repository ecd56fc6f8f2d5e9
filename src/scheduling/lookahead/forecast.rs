//! Playing the queue forward: each gang in turn takes the first gap that declared ends open and that it fits in.
//!
//! It counts resources, queue limits and required domains. Of the rules between pods it knows only one to a node.

use std::fmt;

use chrono::TimeDelta;

use super::OVERDUE;
use crate::api::limits;
use crate::scheduling::fit::Space;
use crate::scheduling::ledger::{Ledger, NodeId, node_check_work};
use crate::scheduling::model::{Amount, Map, PodInfo, Resources, Set, Shape, Shared, Text, Time};
use crate::scheduling::planner::is_one_to_a_node;

/// The steps that one forecast may take, and how many of them are left however many declared ends it has to read.
const STEPS: usize = 480_000;
const LEAST_STEPS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Estimate {
    At(Time),
    /// It waits for work that has declared no run time.
    Undeclared,
    /// No amount of waiting makes room for it.
    NeverFits,
    TooFarBack,
    /// The search for its place was cut short.
    Unplanned,
}

impl Estimate {
    pub fn time(self) -> Option<Time> {
        match self {
            Self::At(time) => Some(time),
            _ => None,
        }
    }

    pub fn code(self) -> &'static str {
        match self {
            Self::At(_) => "Estimated",
            Self::Undeclared => "RunTimesUnknown",
            Self::NeverFits => "NeverFits",
            Self::TooFarBack => "TooFarBack",
            Self::Unplanned => "SearchLimitReached",
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::At(_) => "from the declared run times of the work ahead of it",
            Self::Undeclared => "work ahead of it has no muster.dev/max-runtime, or has outlived it",
            Self::NeverFits => "it would not fit even once all finite work had ended",
            Self::TooFarBack => "too many gangs are ahead of it to play the queue that far",
            Self::Unplanned => "the search for its place was cut short",
        })
    }
}

pub struct Waiting<'a> {
    /// The members that it needs.
    pub pods: Vec<&'a PodInfo>,
    pub queue: &'a Text,
    pub length: Option<TimeDelta>,
    /// The label that it must stay within one value of, and that value if it has one already.
    pub domain: Option<(&'a Text, Option<&'a Text>)>,
}

/// Changes to what is free, in order of time: so many pods of a shape leave, or when negative, arrive.
type Track = Vec<(Time, Shared<Shape>, Amount)>;

/// `count` members could start on a node at any time from `from` to `until`.
struct Gap {
    node: NodeId,
    from: Time,
    until: Time,
    count: usize,
}

/// One shape of a gang: how many members have it, and where they could go.
struct Part<'a> {
    shape: &'a Shared<Shape>,
    members: usize,
    gaps: Vec<Gap>,
}

pub struct Forecast<'a> {
    ledger: &'a Ledger,
    now: Time,
    nodes: Map<NodeId, Track>,
    /// For the queues that have a limit.
    queues: Map<Text, Track>,
    /// Shapes of gangs with no estimate. What becomes of the nodes that they could use is not known.
    unknown_shapes: Set<Shared<Shape>>,
    unknown_nodes: Set<NodeId>,
    /// Steps spent so far, and where they must end.
    pub work: usize,
    limit: usize,
}

impl<'a> Forecast<'a> {
    pub fn new(ledger: &'a Ledger, now: Time) -> Self {
        let mut forecast = Self {
            ledger,
            now,
            nodes: Map::default(),
            queues: Map::default(),
            unknown_shapes: Set::default(),
            unknown_nodes: Set::default(),
            work: 0,
            limit: 0,
        };
        for (end, allocation) in ledger.endings().filter(|(end, _)| *end > now - OVERDUE) {
            forecast.record(
                allocation.node,
                allocation.charge.queue.as_ref(),
                (end.max(now), allocation.pod.shape.clone(), 1),
            );
        }
        forecast.limit = STEPS.max(forecast.work + LEAST_STEPS);
        forecast
    }

    pub fn is_out_of_steps(&self) -> bool {
        self.work > self.limit
    }

    /// Whether any work has a declared end. Without one, no waiting gang gets an estimate.
    pub fn sees_an_end(&self) -> bool {
        !self.nodes.is_empty()
    }

    fn record(&mut self, node: NodeId, queue: Option<&Text>, change: (Time, Shared<Shape>, Amount)) {
        let insert = |track: &mut Track| {
            let index = track.partition_point(|known| known.0 <= change.0);
            match index.checked_sub(1).map(|last| &mut track[last]) {
                Some(last) if last.0 == change.0 && last.1 == change.1 => last.2 += change.2,
                _ => track.insert(index, change.clone()),
            }
        };
        insert(self.nodes.entry(node).or_default());
        let lineage = queue.into_iter().flat_map(|queue| self.ledger.queues().lineage(queue));
        for (name, _) in lineage.filter(|(_, queue)| !queue.spec.limit.is_empty()) {
            insert(self.queues.entry(name.clone()).or_default());
        }
        self.work += 1;
    }

    /// Finds the next gang's start, and books its room from then on.
    pub fn book(&mut self, gang: &Waiting) -> Estimate {
        let mut parts: Vec<Part> = Vec::new();
        let mut indexes = Map::default();
        self.work += gang.pods.len();
        for pod in &gang.pods {
            let index = *indexes.entry(&pod.shape).or_insert(parts.len());
            if index == parts.len() {
                if self.is_out_of_steps() {
                    return Estimate::TooFarBack;
                }
                parts.push(Part { shape: &pod.shape, members: 0, gaps: self.gaps_for(pod, gang) });
            }
            parts[index].members += 1;
        }
        let limits = self.quota_gaps(gang);
        self.work += limits.iter().map(Vec::len).sum::<usize>();
        let mut start = self.now;
        let domain = loop {
            let (mut latest, mut domain) = (start, gang.domain.and_then(|(_, value)| value));
            for gaps in &limits {
                let Some((time, _)) = earliest(gaps, 1, start, |_| Some(())) else { return Estimate::Undeclared };
                latest = latest.max(time);
            }
            for part in &parts {
                let allowed = |node| self.domain_of(node, gang).filter(|value| domain.is_none() || *value == domain);
                let Some((time, value)) = earliest(&part.gaps, part.members, start, allowed) else {
                    parts.iter().for_each(|part| self.mark_unknown(part.shape));
                    return Estimate::Undeclared;
                };
                latest = latest.max(time);
                domain = value;
            }
            if std::mem::replace(&mut start, latest) == latest || parts.len() + limits.len() == 1 {
                break domain;
            }
            self.work += limits.iter().chain(parts.iter().map(|part| &part.gaps)).map(Vec::len).sum::<usize>();
            if self.is_out_of_steps() {
                return Estimate::TooFarBack;
            }
        };
        for Part { shape, mut members, mut gaps } in parts {
            gaps.retain(|gap| {
                (gap.from..=gap.until).contains(&start) && self.domain_of(gap.node, gang) == Some(domain)
            });
            // The gaps that open last waste least.
            gaps.sort_unstable_by_key(|gap| (std::cmp::Reverse(gap.from), gap.until, gap.node));
            for gap in gaps {
                let count = gap.count.min(members);
                members -= count;
                if count == 0 {
                    break;
                }
                self.record(gap.node, Some(gang.queue), (start, shape.clone(), -(count as Amount)));
                if let Some(length) = gang.length {
                    self.record(
                        gap.node,
                        Some(gang.queue),
                        (limits::after(start, length), shape.clone(), count as Amount),
                    );
                }
            }
        }
        Estimate::At(start)
    }

    /// Absent for a node that lacks the gang's required label.
    fn domain_of(&self, node: NodeId, gang: &Waiting) -> Option<Option<&'a Text>> {
        let Some((label, _)) = gang.domain else { return Some(None) };
        self.ledger.node(node).info.as_ref()?.labels.get(label).map(Some)
    }

    fn mark_unknown(&mut self, shape: &Shared<Shape>) {
        if self.unknown_shapes.insert(shape.clone()) {
            let usable = self.ledger.nodes().filter(|(_, node, _)| node.room_when_empty(shape) > 0);
            self.unknown_nodes.extend(usable.map(|(id, ..)| id));
            self.work += self.ledger.size() * steps_per_node(shape);
        }
    }

    fn gaps_for(&mut self, pod: &PodInfo, gang: &Waiting) -> Vec<Gap> {
        let (ledger, shape) = (self.ledger, &pod.shape);
        let mut gaps = Vec::new();
        if self.unknown_shapes.contains(shape) {
            return gaps;
        }
        let most = if is_one_to_a_node(ledger, pod) { 1 } else { gang.pods.len() };
        let steps = steps_per_node(shape);
        for (id, node, info) in ledger.nodes() {
            let track = self.nodes.get(&id).map_or(&[][..], Vec::as_slice);
            self.work += steps + track.len();
            if !self.unknown_nodes.contains(&id) && shape.admitted_by(info) {
                let room = |space: &Space| space.room_for(shape).min(most);
                self.scan(&mut gaps, id, node.space().ignoring_ports(), room, track, gang.length);
            }
        }
        // Each gap is sorted and counted.
        self.work += 2 * gaps.len();
        gaps
    }

    /// For each limit over the gang, when it allows all that the gang asks.
    fn quota_gaps(&self, gang: &Waiting) -> Vec<Vec<Gap>> {
        let limited = self.ledger.queues().lineage(gang.queue).filter(|(_, queue)| !queue.spec.limit.is_empty());
        let gaps = limited.map(|(name, queue)| {
            let (mut ask, mut headroom) = (Resources::default(), Resources::default());
            for (resource, limit) in &queue.spec.limit {
                ask.add_one(resource, gang.pods.iter().map(|pod| pod.shape.requests.get(resource)).sum());
                headroom.add_one(resource, limit - queue.used.get(resource));
            }
            let track = self.queues.get(name).map_or(&[][..], Vec::as_slice);
            let room = |space: &Space| space.copies_of(&ask).min(1);
            let mut gaps = Vec::new();
            self.scan(&mut gaps, NodeId(0), Space::of(&headroom), room, track, gang.length);
            gaps
        });
        gaps.collect()
    }

    /// Adds the gaps along one track. `space` is what is free now, and `room_in` says how many members a space takes.
    fn scan(
        &self,
        gaps: &mut Vec<Gap>,
        node: NodeId,
        mut space: Space,
        room_in: impl Fn(&Space) -> usize,
        mut track: &[(Time, Shared<Shape>, Amount)],
        length: Option<TimeDelta>,
    ) {
        // Since when each part of the present room has been free, oldest first.
        let mut open: Vec<(Time, usize)> = Vec::new();
        let (mut time, mut level) = (self.now, 0);
        loop {
            while let Some((_, shape, count)) = track.first().filter(|change| change.0 <= time) {
                space.release(shape, *count);
                track = &track[1..];
            }
            let room = room_in(&space);
            if room > level {
                open.push((time, room - level));
            }
            while room < level
                && let Some((from, free)) = open.pop()
            {
                let count = free.min(level - room);
                level -= count;
                if free > count {
                    open.push((from, free - count));
                }
                if let Some(until) = length.map(|length| time - length).filter(|until| *until >= from) {
                    gaps.push(Gap { node, from, until, count });
                }
            }
            level = room;
            let Some((next, ..)) = track.first() else { break };
            time = *next;
        }
        gaps.extend(open.into_iter().map(|(from, count)| Gap { node, from, until: Time::MAX_UTC, count }));
    }
}

/// The first time from `start` on at which the gaps of one domain take `members`, and that domain.
fn earliest<D: Copy + Eq + std::hash::Hash>(
    gaps: &[Gap],
    members: usize,
    start: Time,
    domain: impl Fn(NodeId) -> Option<D>,
) -> Option<(Time, D)> {
    let live = gaps.iter().filter(|gap| gap.until >= start);
    let edges = live.flat_map(|gap| [(gap.from.max(start), false, gap), (gap.until, true, gap)]);
    let mut edges: Vec<_> = edges.filter(|(time, ..)| *time < Time::MAX_UTC).collect();
    edges.sort_unstable_by_key(|(time, closes, gap)| (*time, *closes, gap.node));
    let mut rooms: Map<D, usize> = Map::default();
    edges.into_iter().find_map(|(time, closes, gap)| {
        let domain = domain(gap.node)?;
        let room = rooms.entry(domain).or_default();
        *room = if closes { *room - gap.count } else { *room + gap.count };
        (*room >= members).then_some((time, domain))
    })
}

/// One, unless the shape has long rules about nodes.
fn steps_per_node(shape: &Shape) -> usize {
    1 + node_check_work(shape) / 8
}
