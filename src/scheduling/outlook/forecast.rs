//! Playing the queue forward: each gang in turn takes the first gap that declared ends open and that it fits in.
//!
//! It counts resources, queue limits and required domains. Of the rules between pods it knows only one to a node.

use std::fmt;

use chrono::TimeDelta;

use super::OVERDUE;
use crate::scheduling::ledger::{Ledger, NodeId, copies};
use crate::scheduling::model::{Amount, Map, PodInfo, Resources, Set, Shape, Shared, Text, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Estimate {
    At(Time),
    /// It waits for work that has declared no run time.
    Undeclared,
    /// No amount of waiting makes room for it.
    NeverFits,
    TooFarBack,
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
    clouds: Set<Shared<Shape>>,
    clouded: Set<NodeId>,
    /// Steps spent so far, for the caller to bound.
    pub work: usize,
}

impl<'a> Forecast<'a> {
    pub fn new(ledger: &'a Ledger, now: Time) -> Self {
        let (nodes, queues, clouds, clouded) = Default::default();
        let mut forecast = Self { ledger, now, nodes, queues, clouds, clouded, work: 0 };
        for (end, allocation) in ledger.endings().filter(|(end, _)| *end > now - OVERDUE) {
            forecast.record(
                allocation.node,
                allocation.charge.queue.as_ref(),
                (end.max(now), allocation.pod.shape.clone(), 1),
            );
        }
        forecast
    }

    /// Without any, no gang that has to wait has a time.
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
        for pod in &gang.pods {
            match parts.iter_mut().find(|part| *part.shape == pod.shape) {
                Some(part) => part.members += 1,
                None => parts.push(Part { shape: &pod.shape, members: 1, gaps: self.gaps_for(pod, gang) }),
            }
        }
        let limits = self.quota_gaps(gang);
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
                    parts.iter().for_each(|part| self.cloud(part.shape));
                    return Estimate::Undeclared;
                };
                (latest, domain) = (latest.max(time), value);
            }
            if std::mem::replace(&mut start, latest) == latest || parts.len() + limits.len() == 1 {
                break domain;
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
                let changes = [(Some(start), -1), (gang.length.map(|length| start + length), 1)];
                for (time, sign) in changes.into_iter().filter(|_| count > 0) {
                    let change = time.map(|time| (time, shape.clone(), sign * count as Amount));
                    change.into_iter().for_each(|change| self.record(gap.node, Some(gang.queue), change));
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

    fn cloud(&mut self, shape: &Shared<Shape>) {
        if self.clouds.insert(shape.clone()) {
            let usable = |(id, _, info): (NodeId, _, &_)| {
                (shape.admitted_by(info) && copies(&shape.requests, &info.allocatable) > 0).then_some(id)
            };
            self.clouded.extend(self.ledger.nodes().filter_map(usable));
            self.work += self.ledger.size();
        }
    }

    fn gaps_for(&mut self, pod: &PodInfo, gang: &Waiting) -> Vec<Gap> {
        let (ledger, shape) = (self.ledger, &pod.shape);
        let mut gaps = Vec::new();
        if self.clouds.contains(shape) {
            return gaps;
        }
        let alone = !shape.ports.is_empty() || shape.anti_affinity.iter().any(|term| ledger.term_matches(term, pod));
        let most = if alone { 1 } else { gang.pods.len() };
        for (id, node, info) in ledger.nodes() {
            let track = self.nodes.get(&id).map_or(&[][..], Vec::as_slice);
            self.work += 1 + track.len();
            if !self.clouded.contains(&id) && shape.admitted_by(info) {
                let needs: Vec<_> =
                    shape.requests.iter().map(|(name, each)| (name, each, node.free.get(name))).collect();
                self.scan(&mut gaps, id, needs, track, most, gang.length);
            }
        }
        gaps
    }

    /// For each limit over the gang, when it allows all that the gang asks.
    fn quota_gaps(&self, gang: &Waiting) -> Vec<Vec<Gap>> {
        let limited = self.ledger.queues().lineage(gang.queue).filter(|(_, queue)| !queue.spec.limit.is_empty());
        let gaps = limited.map(|(name, queue)| {
            let mut ask = Resources::default();
            gang.pods.iter().for_each(|pod| ask.add(&pod.shape.requests, 1));
            let needs =
                queue.spec.limit.iter().map(|(name, limit)| (name, ask.get(name), limit - queue.used.get(name)));
            let track = self.queues.get(name).map_or(&[][..], Vec::as_slice);
            let mut gaps = Vec::new();
            self.scan(&mut gaps, NodeId(0), needs.filter(|need| need.1 > 0).collect(), track, 1, gang.length);
            gaps
        });
        gaps.collect()
    }

    /// Adds the gaps along one track. Each need is a resource, what one member asks of it, and what is free now.
    fn scan(
        &self,
        gaps: &mut Vec<Gap>,
        node: NodeId,
        mut needs: Vec<(&Text, Amount, Amount)>,
        mut track: &[(Time, Shared<Shape>, Amount)],
        most: usize,
        length: Option<TimeDelta>,
    ) {
        // Since when each part of the present room has been free, oldest first.
        let mut open: Vec<(Time, usize)> = Vec::new();
        let (mut time, mut level) = (self.now, 0);
        loop {
            while let Some((_, shape, count)) = track.first().filter(|change| change.0 <= time) {
                needs.iter_mut().for_each(|(name, _, free)| *free += shape.requests.get(name) * count);
                track = &track[1..];
            }
            let room =
                needs.iter().map(|(_, each, free)| (free / each).max(0)).fold(most as Amount, Amount::min) as usize;
            if room > level {
                open.push((time, room - level));
            }
            while room < level
                && let Some((from, free)) = open.pop()
            {
                let count = free.min(level - room);
                level -= count;
                open.extend((free > count).then_some((from, free - count)));
                let until = length.map(|length| time - length).filter(|until| *until >= from);
                gaps.extend(until.map(|until| Gap { node, from, until, count }));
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
