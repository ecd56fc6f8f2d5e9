//! Playing the queue forward: each gang in turn takes the first gap that expected ends open and that it fits in.
//!
//! It counts resources, queue limits, bookings, required domains, caps and the domains of replicas. Of the rules between
//! pods it knows only one to a node.

use chrono::TimeDelta;

use super::packed_gaps::{Rooms, ShapePacking};
use super::{Estimate, OVERDUE, Timeline};
use crate::api::limits;
use crate::scheduling::fit::Space;
use crate::scheduling::ledger::{Charge, Closed, Ledger, NodeId, node_check_work};
use crate::scheduling::model::{Amount, Map, PodInfo, Resources, Set, Shape, Shared, Text, Time, Uid, Usage};
use crate::scheduling::planner::is_one_to_a_node;
use crate::scheduling::queues::Scope;
use crate::scheduling::run_times::Expected;

/// The steps that one forecast may take, and how many of them are left however many declared ends it has to read.
const STEPS: usize = 480_000;
const LEAST_STEPS: usize = 50_000;

/// In a gang of more shapes than this, each is forecast as if it had the nodes to itself.
const MOST_RIVALS: usize = 8;

/// Which of the learned run times a forecast goes by.
#[derive(Clone, Copy, PartialEq)]
pub enum Outlook {
    /// There are none.
    Declared,
    Likely,
    Cautious,
}

/// A gang's start in one forecast.
#[derive(Clone)]
pub struct Found {
    pub at: Time,
    pub is_learned: bool,
    /// It is now only because this pod, which is past its declared end, is taken to end at any moment.
    pub overdue: Option<Uid>,
}

pub struct Waiting<'a> {
    /// The members that it needs.
    pub pods: Vec<&'a PodInfo>,
    pub queue: &'a Text,
    pub user: &'a Text,
    pub length: Option<Expected>,
    pub is_learned: bool,
    /// The planner, which knows more rules than a forecast, has found that some work must end first.
    pub lacks_room: bool,
    /// The label that it must stay within one value of, and that value if it has one already.
    pub domain: Option<(&'a Text, Option<&'a Text>)>,
    pub packings: Vec<ShapePacking>,
}

impl Waiting<'_> {
    /// An empty count for each cap or size of replica that bears on this shape.
    fn rooms<'a>(&'a self, ledger: &'a Ledger, shape: &Shared<Shape>) -> Vec<Rooms<'a>> {
        self.packings.iter().filter(|it| it.shape == *shape).map(|it| it.rooms(ledger)).collect()
    }

    fn payer(&self) -> Option<Payer<'_>> {
        Some((self.queue, self.user))
    }

    /// A member counts on a flavor if it may use no other.
    fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        self.pods.iter().for_each(|pod| usage.add(&pod.shape.requests, pod.shape.certain_flavors(), 1));
        usage
    }
}

/// A queue and a user.
type Payer<'a> = (&'a Text, &'a Text);

fn payer_of(charge: &Charge) -> Option<Payer<'_>> {
    charge.queue.as_ref().map(|queue| (queue, &charge.user))
}

/// When a gang could start, and in which gaps.
struct Slot<'g> {
    start: Time,
    domain: Option<&'g Text>,
    parts: Vec<Part<'g>>,
}

/// Changes to what is free, in order of time: so many pods of a shape leave, or when negative, arrive.
type Track = Vec<(Time, Shared<Shape>, Amount)>;

/// `count` members could start on a node at any time from `from` to `until`.
#[derive(Clone, Copy)]
struct Gap {
    node: NodeId,
    from: Time,
    until: Time,
    count: usize,
}

impl Gap {
    /// The parts in which work of this length can start without running into a booking.
    fn around(self, closed: &Closed, length: Option<TimeDelta>) -> Vec<Self> {
        closed.on(self.node).map(|booked| &booked.booking).fold(vec![self], |parts, booking| {
            let split = |gap: Self| {
                let before = length.map(|length| Self { until: gap.until.min(booking.start - length), ..gap });
                before.into_iter().chain([Self { from: gap.from.max(booking.end), ..gap }])
            };
            parts.into_iter().flat_map(split).filter(|gap| gap.from <= gap.until).collect()
        })
    }
}

/// One shape of a gang: how many members have it, and where they could go.
struct Part<'a> {
    /// One of them.
    pod: &'a PodInfo,
    members: usize,
    gaps: Vec<Gap>,
}

/// Several shapes of a gang that compete for one resource: how many times the smallest request they need, and where.
struct Rivalry {
    shares: usize,
    gaps: Vec<Gap>,
}

pub struct Forecast<'a> {
    ledger: &'a Ledger,
    now: Time,
    outlook: Outlook,
    nodes: Map<NodeId, Track>,
    /// For the parts of queues' use that have a limit.
    queues: Map<(Text, Scope), Track>,
    /// Shapes of gangs with no estimate. What becomes of the nodes that they could use is not known.
    unknown_shapes: Set<Shared<Shape>>,
    unknown_nodes: Set<NodeId>,
    /// The nodes and the queues on whose tracks some end is a guess, and the pods that are past their declared ends.
    guessed_nodes: Set<NodeId>,
    guessed_queues: Set<Text>,
    overdue: Vec<(NodeId, Option<Text>, Uid)>,
    /// The first end of any work or booking.
    first_end: Time,
    /// The latest start so far. Absent after a gang that has none, or no end.
    horizon: Option<Time>,
    /// Steps spent so far, and where they must end.
    pub work: usize,
    limit: usize,
}

impl<'a> Forecast<'a> {
    pub fn new(ledger: &'a Ledger, timeline: &Timeline, outlook: Outlook) -> Self {
        let now = timeline.now;
        let mut forecast = Self {
            ledger,
            now,
            outlook,
            nodes: Map::default(),
            queues: Map::default(),
            unknown_shapes: Set::default(),
            unknown_nodes: Set::default(),
            guessed_nodes: Set::default(),
            guessed_queues: Set::default(),
            overdue: Vec::new(),
            first_end: now,
            horizon: Some(now),
            work: 0,
            limit: 0,
        };
        let mut guessed = Set::default();
        for guess in &timeline.guesses {
            let end = if outlook == Outlook::Likely { guess.likely } else { guess.cautious };
            for allocation in guess.pods.iter().filter_map(|uid| ledger.allocation(uid)) {
                guessed.insert(&allocation.pod.id.uid);
                let (node, queue) = (allocation.node, allocation.charge.queue.as_ref());
                forecast.record(node, payer_of(&allocation.charge), (end.max(now), allocation.pod.shape.clone(), 1));
                forecast.note_guess(node, queue);
            }
        }
        for (end, allocation) in ledger.endings().filter(|(end, _)| *end > now - OVERDUE) {
            let (node, queue, pod) = (allocation.node, allocation.charge.queue.as_ref(), &allocation.pod);
            if guessed.contains(&pod.id.uid) {
                continue;
            }
            forecast.record(node, payer_of(&allocation.charge), (end.max(now), pod.shape.clone(), 1));
            if end < now && pod.is_live() {
                forecast.overdue.push((node, queue.cloned(), pod.id.uid.clone()));
            }
        }
        let ends = forecast.nodes.values().flat_map(|track| track.first()).map(|change| change.0);
        forecast.first_end = ends.chain(ledger.bookings().map(|it| it.booking.end)).min().unwrap_or(now).max(now);
        // Two forecasts share the steps of one.
        let steps = if outlook == Outlook::Declared { STEPS } else { STEPS / 2 };
        forecast.limit = steps.max(forecast.work + LEAST_STEPS);
        forecast
    }

    pub fn is_out_of_steps(&self) -> bool {
        self.work > self.limit
    }

    /// Whether any work or booking has an expected end. Without one, no waiting gang gets an estimate.
    pub fn sees_an_end(&self) -> bool {
        !self.nodes.is_empty() || self.ledger.has_bookings()
    }

    fn note_guess(&mut self, node: NodeId, queue: Option<&Text>) {
        self.guessed_nodes.insert(node);
        let lineage = queue.into_iter().flat_map(|queue| self.ledger.queues().lineage(queue));
        self.guessed_queues.extend(lineage.filter(|it| it.1.has_limits()).map(|(name, _)| name.clone()));
    }

    fn length_of(&self, gang: &Waiting) -> Option<TimeDelta> {
        gang.length.map(|length| if self.outlook == Outlook::Likely { length.likely } else { length.cautious })
    }

    fn record(&mut self, node: NodeId, payer: Option<Payer>, change: (Time, Shared<Shape>, Amount)) {
        let insert = |track: &mut Track| {
            let index = track.partition_point(|known| known.0 <= change.0);
            match index.checked_sub(1).map(|last| &mut track[last]) {
                Some(last) if last.0 == change.0 && last.1 == change.1 => last.2 += change.2,
                _ => track.insert(index, change.clone()),
            }
        };
        insert(self.nodes.entry(node).or_default());
        if let Some((queue, user)) = payer {
            for (name, _, scope) in
                self.ledger.queues().limited_scopes(queue, user, self.ledger.node(node).flavors.iter())
            {
                insert(self.queues.entry((name.clone(), scope)).or_default());
            }
        }
        self.work += 1;
    }

    /// Finds the next gang's first start on any of its choices of flavor, and books its room from then on.
    pub fn book(&mut self, choices: &[Waiting]) -> Result<Found, Estimate> {
        let gang = &choices[0];
        let found = match self.take_first(choices) {
            Err(Estimate::TooFarBack) if self.outlook != Outlook::Declared => return self.extrapolate(gang),
            found => found,
        };
        let start = found.as_ref().ok().filter(|_| gang.length.is_some()).map(|found| found.at);
        self.horizon = self.horizon.zip(start).map(|(horizon, start)| horizon.max(start));
        found
    }

    /// For a gang beyond the forecast's steps: the work ahead of it drains as fast as the whole cluster allows. Learned
    /// times are too rough to be worth more.
    fn extrapolate(&mut self, gang: &Waiting) -> Result<Found, Estimate> {
        let at = self.horizon.ok_or(Estimate::TooFarBack)?;
        let resource = self.ledger.packed_by(&gang.pods[0].shape);
        let asked: Amount = gang.pods.iter().map(|pod| pod.shape.requests.get(resource)).sum();
        let limits =
            self.ledger.queues().lineage(gang.queue).filter_map(|(_, it)| it.spec.limit.get(resource).copied());
        let supply = limits.fold(self.ledger.queues().capacity().get(resource), Amount::min).max(asked).max(1);
        let share = |length: TimeDelta| (Amount::from(length.num_milliseconds()) * asked / supply) as i64;
        self.horizon = self.length_of(gang).map(|length| limits::after(at, TimeDelta::milliseconds(share(length))));
        Ok(Found { at, is_learned: true, overdue: None })
    }

    fn take_first(&mut self, choices: &[Waiting]) -> Result<Found, Estimate> {
        let (mut slots, mut short_shapes) = (Vec::new(), Vec::new());
        for gang in choices {
            slots.extend(self.find(gang, &mut short_shapes)?.map(|slot| (gang, slot)));
        }
        let Some((gang, slot)) = slots.into_iter().min_by_key(|(_, slot)| slot.start) else {
            short_shapes.into_iter().for_each(|shape| self.mark_unknown(shape));
            return Err(Estimate::Undeclared);
        };
        Ok(self.take(gang, slot))
    }

    /// Absent if no known end makes way. If it is room that is lacking, the gang's shapes are added to `short_shapes`.
    fn find<'g>(
        &mut self,
        gang: &Waiting<'g>,
        short_shapes: &mut Vec<&'g Shared<Shape>>,
    ) -> Result<Option<Slot<'g>>, Estimate>
    where
        'a: 'g,
    {
        let mut parts: Vec<Part> = Vec::new();
        let mut indexes = Map::default();
        self.work += gang.pods.len();
        for &pod in &gang.pods {
            let index = *indexes.entry(&pod.shape).or_insert(parts.len());
            if index == parts.len() {
                if self.is_out_of_steps() {
                    return Err(Estimate::TooFarBack);
                }
                parts.push(Part { pod, members: 0, gaps: self.gaps_for(pod, gang) });
            }
            parts[index].members += 1;
        }
        let (limits, rivalries) = (self.quota_gaps(gang), self.rivalries(&parts, gang));
        self.work += limits.iter().map(Vec::len).sum::<usize>();
        let mut start = if gang.lacks_room { self.first_end } else { self.now };
        let domain = loop {
            let (mut latest, mut domain) = (start, gang.domain.and_then(|(_, value)| value));
            for gaps in &limits {
                let Some((time, _)) = earliest(gaps, 1, start, |_| Some(()), Vec::new) else { return Ok(None) };
                latest = latest.max(time);
            }
            let together = rivalries.iter().map(|it| (&it.gaps, it.shares, None));
            for (gaps, count, shape) in
                together.chain(parts.iter().map(|it| (&it.gaps, it.members, Some(&it.pod.shape))))
            {
                let allowed = |node| self.domain_of(node, gang).filter(|value| domain.is_none() || *value == domain);
                let rooms = || shape.map(|shape| gang.rooms(self.ledger, shape)).unwrap_or_default();
                let Some((time, value)) = earliest(gaps, count, start, allowed, rooms) else {
                    short_shapes.extend(parts.iter().map(|part| &part.pod.shape));
                    return Ok(None);
                };
                latest = latest.max(time);
                domain = value;
            }
            if std::mem::replace(&mut start, latest) == latest || parts.len() + limits.len() == 1 {
                break domain;
            }
            let gaps = parts.iter().map(|it| &it.gaps).chain(rivalries.iter().map(|it| &it.gaps));
            self.work += limits.iter().chain(gaps).map(Vec::len).sum::<usize>();
            if self.is_out_of_steps() {
                return Err(Estimate::TooFarBack);
            }
        };
        Ok(Some(Slot { start, domain, parts }))
    }

    /// Each shape's own gaps may be the same room, as for a master and workers that differ in a sidecar.
    fn rivalries(&mut self, parts: &[Part], gang: &Waiting) -> Vec<Rivalry> {
        if !(2..=MOST_RIVALS).contains(&parts.len()) {
            return Vec::new();
        }
        let (ledger, mut seen, mut all) = (self.ledger, Set::default(), Vec::new());
        for shape in parts.iter().map(|part| &part.pod.shape) {
            let resource = ledger.packed_by(shape);
            let (least, asked) = (shape.requests.get(resource), |part: &Part| part.pod.shape.requests.get(resource));
            let rivals = Vec::from_iter(parts.iter().filter(|part| asked(part) >= least));
            if least > 0 && rivals.len() > 1 && seen.insert((resource, least)) {
                let shares = rivals.iter().map(|part| part.members * (asked(part) / least) as usize).sum();
                let share = Resources::from_iter([(resource, least)]);
                let shapes = Vec::from_iter(rivals.iter().map(|part| &*part.pod.shape));
                all.push(Rivalry {
                    shares,
                    gaps: self.gaps(&shapes, |space| space.copies_of(&share).min(shares), gang),
                });
            }
        }
        all
    }

    fn take(&mut self, gang: &Waiting, Slot { start, domain, mut parts }: Slot) -> Found {
        let is_learned = self.ledger.queues().lineage(gang.queue).any(|(name, _)| self.guessed_queues.contains(name));
        let by_quota = self.overdue.iter().filter(|_| start == self.now).find(|(_, queue, _)| {
            let is_short = |name: &Text| self.ledger.queues().excess(name, gang.user, &gang.usage()).is_some();
            queue.as_ref() == Some(gang.queue) && is_short(gang.queue)
        });
        let mut found = Found { at: start, is_learned, overdue: by_quota.map(|(.., pod)| pod.clone()) };
        let mut taken = Vec::new();
        let has_rivals = parts.len() <= MOST_RIVALS;
        // The shape with the least choice goes first.
        parts.sort_by_key(|part| part.gaps.iter().map(|gap| gap.count).sum::<usize>());
        for Part { pod, mut members, mut gaps } in parts {
            let shape = &pod.shape;
            if has_rivals && !taken.is_empty() {
                gaps = self.gaps_for(pod, gang);
            }
            gaps.retain(|gap| {
                (gap.from..=gap.until).contains(&start) && self.domain_of(gap.node, gang) == Some(domain)
            });
            // The gaps that open last waste least.
            gaps.sort_unstable_by_key(|gap| (std::cmp::Reverse(gap.from), gap.until, gap.node));
            if let Some(rooms) = gang.rooms(self.ledger, shape).into_iter().next() {
                gaps = packed_first(gaps, rooms);
            }
            for gap in gaps {
                let count = gap.count.min(members);
                members -= count;
                if count == 0 {
                    break;
                }
                found.is_learned |= self.guessed_nodes.contains(&gap.node);
                if start == self.now && found.overdue.is_none() && self.ledger.node(gap.node).room_for(shape) < count {
                    self.work += self.overdue.len();
                    found.overdue = self.overdue.iter().find(|it| it.0 == gap.node).map(|(.., pod)| pod.clone());
                }
                taken.push(gap.node);
                self.record(gap.node, gang.payer(), (start, shape.clone(), -(count as Amount)));
                if let Some(length) = self.length_of(gang) {
                    self.record(gap.node, gang.payer(), (limits::after(start, length), shape.clone(), count as Amount));
                }
            }
        }
        taken.into_iter().filter(|_| gang.is_learned).for_each(|node| self.note_guess(node, Some(gang.queue)));
        found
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
        if self.unknown_shapes.contains(&pod.shape) {
            return Vec::new();
        }
        let most = if is_one_to_a_node(self.ledger, pod) { 1 } else { gang.pods.len() };
        self.gaps(&[&pod.shape], |space| space.room_for(&pod.shape).min(most), gang)
    }

    /// On the nodes that admit any of the shapes.
    fn gaps(&mut self, shapes: &[&Shape], room_in: impl Fn(&Space) -> usize, gang: &Waiting) -> Vec<Gap> {
        let (ledger, mut gaps) = (self.ledger, Vec::new());
        let steps: usize = shapes.iter().map(|shape| steps_per_node(shape)).sum();
        for (id, node, info) in ledger.nodes() {
            let track = self.nodes.get(&id).map_or(&[][..], Vec::as_slice);
            self.work += steps + track.len();
            if !self.unknown_nodes.contains(&id) && shapes.iter().any(|shape| shape.admitted_by(info)) {
                self.scan(&mut gaps, id, node.space().ignoring_ports(), &room_in, track, self.length_of(gang));
            }
        }
        if ledger.has_bookings() {
            self.work += gaps.len() * ledger.bookings().len();
            let closed = ledger.closed_to(Some(gang.queue), None);
            gaps = gaps.into_iter().flat_map(|gap| gap.around(&closed, gang.length.map(|it| it.cautious))).collect();
        }
        // Each gap is sorted and counted.
        self.work += 2 * gaps.len();
        gaps
    }

    /// For each limit over the gang, when it allows all that the gang asks.
    fn quota_gaps(&self, gang: &Waiting) -> Vec<Vec<Gap>> {
        if !self.ledger.queues().is_limited(gang.queue) {
            return Vec::new();
        }
        let usage = gang.usage();
        let limited = self.ledger.queues().limited_scopes(gang.queue, gang.user, usage.by_flavor.keys());
        let gaps = limited.map(|(name, queue, scope)| {
            let (mut ask, mut headroom) = (Resources::default(), Resources::default());
            for (resource, limit) in queue.limits(&scope).into_iter().flatten() {
                ask.add_one(resource, scope.part_of(&usage).get(resource));
                headroom.add_one(resource, limit - queue.used_in(&scope, resource));
            }
            let track = self.queues.get(&(name.clone(), scope)).map_or(&[][..], Vec::as_slice);
            let room = |space: &Space| space.copies_of(&ask).min(1);
            let mut gaps = Vec::new();
            self.scan(&mut gaps, NodeId(0), Space::of(&headroom), room, track, self.length_of(gang));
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

/// Puts first the parts of the gaps that whole replicas, or a gang under its cap, would take.
fn packed_first(gaps: Vec<Gap>, mut rooms: Rooms) -> Vec<Gap> {
    gaps.iter().for_each(|gap| rooms.add(gap.node, gap.count as isize));
    let mut share = rooms.shares();
    let split = |gap: Gap| {
        let count = share(gap.node, gap.count);
        (Gap { count, ..gap }, Gap { count: gap.count - count, ..gap })
    };
    let (first, rest): (Vec<Gap>, Vec<Gap>) = gaps.into_iter().map(split).unzip();
    first.into_iter().chain(rest).filter(|gap| gap.count > 0).collect()
}

/// The first time from `start` on at which the gaps of one domain take `members` and suffice for the `packed` rooms, and
/// that domain.
fn earliest<'r, D: Copy + Eq + std::hash::Hash>(
    gaps: &[Gap],
    members: usize,
    start: Time,
    domain: impl Fn(NodeId) -> Option<D>,
    packed: impl Fn() -> Vec<Rooms<'r>>,
) -> Option<(Time, D)> {
    let live = gaps.iter().filter(|gap| gap.until >= start);
    let edges = live.flat_map(|gap| [(gap.from.max(start), false, gap), (gap.until, true, gap)]);
    let mut edges: Vec<_> = edges.filter(|(time, ..)| *time < Time::MAX_UTC).collect();
    edges.sort_unstable_by_key(|(time, closes, gap)| (*time, *closes, gap.node));
    let mut rooms: Map<D, (usize, Vec<Rooms>)> = Map::default();
    edges.into_iter().find_map(|(time, closes, gap)| {
        let domain = domain(gap.node)?;
        let (room, packed) = rooms.entry(domain).or_insert_with(|| (0, packed()));
        *room = if closes { *room - gap.count } else { *room + gap.count };
        packed.iter_mut().for_each(|it| it.add(gap.node, if closes { -1 } else { 1 } * gap.count as isize));
        (*room >= members && packed.iter().all(Rooms::suffice)).then_some((time, domain))
    })
}

/// One, unless the shape has long rules about nodes.
fn steps_per_node(shape: &Shape) -> usize {
    1 + node_check_work(shape) / 8
}
