//! The nodes that a branch may use, split into domains on demand, with the room that each domain has left.
//!
//! All the replicas of a part choose from one split, so each of them costs its own nodes and not a pass over the cluster.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::scheduling::ledger::{NodeId, node_check_work};
use crate::scheduling::model::{Map, PodInfo, Set, Shape, Shared, Text};
use crate::scheduling::planner::classes::node_rules;
use crate::scheduling::planner::peers::room_apart;
use crate::scheduling::planner::preferences::Merit;
use crate::scheduling::planner::trial::Trial;

/// How many shapes one split counts the room for. Further shapes go by the room of the first.
const COUNTED_SHAPES: usize = 8;

#[derive(Default)]
pub struct Scope {
    /// In the order in which to fill them.
    pub nodes: Rc<[NodeId]>,
    splits: RefCell<Map<Text, Rc<Split>>>,
    queues: RefCell<Map<Shared<Shape>, Queue>>,
}

/// The nodes in the order of one shape's preferences.
#[derive(Clone)]
pub struct Queue {
    pub nodes: Rc<[NodeId]>,
    /// The first so many were full for the shape, after so many steps had been undone.
    pub full: usize,
    pub undone: usize,
}

/// A scope's nodes by their value of one label. Those without it are left out.
pub struct Split {
    pub domains: Vec<(Text, Scope)>,
    pub by_value: Map<Text, usize>,
    /// Each node's domain, and its place in [`Rooms::of_nodes`].
    places: Map<NodeId, (usize, usize)>,
    rooms: RefCell<Vec<Rooms>>,
    /// The domains that had the room for a branch and did not take it. They are tried last.
    doubted: RefCell<Set<usize>>,
}

/// The room for one shape. It may be too high and is never too low.
struct Rooms {
    shape: Shared<Shape>,
    apart: Option<Text>,
    of_nodes: Vec<usize>,
    of_domains: Vec<usize>,
    /// Room and domain.
    sorted: BTreeSet<(usize, usize)>,
    /// With a ranking, the mean merit of each domain's room.
    merits: Vec<Merit>,
    /// How many entries of the search's log it has taken account of.
    seen: usize,
}

/// The room that a branch looks for, counted in its commonest shape.
#[derive(Clone, Copy)]
pub struct Want<'a> {
    pub sample: &'a PodInfo,
    /// A node with this label takes one of them at most.
    pub apart: Option<&'a Text>,
    /// With less it cannot be whole.
    pub least: usize,
    pub enough: usize,
}

/// A split's rooms for one [`Want`], as they are now.
pub struct Survey<'s, 'a> {
    split: &'s Split,
    trial: &'s Trial<'a>,
    rooms: usize,
    want: Want<'a>,
}

impl Scope {
    pub fn new(nodes: impl IntoIterator<Item = NodeId>) -> Self {
        Self { nodes: nodes.into_iter().collect(), ..Self::default() }
    }

    pub fn split(&self, trial: &Trial, label: &Text) -> Rc<Split> {
        let mut splits = self.splits.borrow_mut();
        splits.entry(label.clone()).or_insert_with(|| Rc::new(Split::new(trial, &self.nodes, label))).clone()
    }

    /// `undone` is how many steps the search has undone, each of which may have emptied a node.
    pub fn queue(&self, trial: &Trial, shape: &Shared<Shape>, undone: usize) -> Queue {
        match self.queues.borrow().get(shape) {
            Some(queue) if queue.undone == undone => queue.clone(),
            Some(queue) => Queue { nodes: queue.nodes.clone(), full: 0, undone },
            None if trial.ranking.is_none() => Queue { nodes: self.nodes.clone(), full: 0, undone },
            None => Queue { nodes: trial.rank(shape, self.nodes.iter().copied()).into(), full: 0, undone },
        }
    }

    pub fn keep_queue(&self, shape: &Shared<Shape>, queue: Queue) {
        self.queues.borrow_mut().insert(shape.clone(), queue);
    }
}

impl Split {
    fn new(trial: &Trial, nodes: &[NodeId], label: &str) -> Self {
        trial.ledger.meter().search(3 * nodes.len());
        let (mut by_value, mut places) = (Map::<Text, usize>::default(), Map::default());
        let mut domains: Vec<(Text, Vec<NodeId>)> = Vec::new();
        places.reserve(nodes.len());
        for &node in nodes {
            let Some(value) = trial.ledger.node(node).label(label) else { continue };
            let domain = by_value.get(value).copied().unwrap_or(domains.len());
            if domain == domains.len() {
                by_value.insert(value.clone(), domain);
                domains.push((value.clone(), Vec::new()));
            }
            domains[domain].1.push(node);
            places.insert(node, (domain, places.len()));
        }
        let domains = domains.into_iter().map(|(value, nodes)| (value, Scope::new(nodes))).collect();
        Self { domains, by_value, places, rooms: RefCell::default(), doubted: RefCell::default() }
    }

    /// The nodes of these domains, in their order.
    pub fn union(&self, trial: &Trial, domains: &[usize]) -> Scope {
        let scope = Scope::new(domains.iter().flat_map(|domain| self.domains[*domain].1.nodes.iter().copied()));
        trial.ledger.meter().search(1 + scope.nodes.len() / 8);
        scope
    }

    pub fn doubt(&self, domain: usize) {
        self.doubted.borrow_mut().insert(domain);
    }

    /// `log` has every node on which the search has placed or withdrawn a member.
    pub fn survey<'s, 'a>(&'s self, trial: &'s Trial<'a>, log: &[NodeId], mut want: Want<'a>) -> Survey<'s, 'a> {
        let (mut all, shape) = (self.rooms.borrow_mut(), &want.sample.shape);
        let rooms =
            match all.iter().position(|it| it.apart.as_ref() == want.apart && takes_the_same_room(&it.shape, shape)) {
                Some(known) => known,
                None if all.len() < COUNTED_SHAPES => {
                    all.push(Rooms::new(trial, self, want, log.len()));
                    all.len() - 1
                }
                None => {
                    want.least = 0;
                    0
                }
            };
        all[rooms].follow(trial, self, log);
        Survey { split: self, trial, rooms, want }
    }
}

fn takes_the_same_room(one: &Shared<Shape>, other: &Shared<Shape>) -> bool {
    one == other
        || (&one.requests, &one.ports, &one.claimed) == (&other.requests, &other.ports, &other.claimed)
            && node_rules(one) == node_rules(other)
}

/// How many more pods of the shape a node takes beside those of the trial, leaving aside rules about other pods.
pub fn room_left(trial: &Trial, shape: &Shape, id: NodeId) -> usize {
    trial.ledger.meter().search(node_check_work(shape));
    let (node, space) = (trial.ledger.node(id), trial.space(id));
    let space = if trial.demand.keeps_off.cover(node) { space.less(&node.reserved) } else { space };
    let room = space.room_for(shape);
    if room > 0 && node.admits(shape) && trial.demand.closed.by(id).is_none() { room } else { 0 }
}

impl Rooms {
    fn new(trial: &Trial, split: &Split, want: Want, seen: usize) -> Self {
        let shape = &want.sample.shape;
        let (mut of_nodes, mut of_domains) = (vec![0; split.places.len()], vec![0; split.domains.len()]);
        let (merit, mut merits) = (trial.merit(shape), vec![0; split.domains.len()]);
        for (&node, &(domain, place)) in &split.places {
            let room = room_apart(trial.ledger.node(node), want.apart, room_left(trial, shape, node));
            of_nodes[place] = room;
            of_domains[domain] += room;
            if trial.ranking.is_some() {
                merits[domain] += merit(node) * room as Merit;
            }
        }
        merits.iter_mut().zip(&of_domains).for_each(|(merit, room)| *merit /= (*room).max(1) as Merit);
        let sorted = of_domains.iter().copied().zip(0..).collect();
        Self { shape: shape.clone(), apart: want.apart.cloned(), of_nodes, of_domains, sorted, merits, seen }
    }

    fn follow(&mut self, trial: &Trial, split: &Split, log: &[NodeId]) {
        let news = &log[std::mem::replace(&mut self.seen, log.len())..];
        trial.ledger.meter().search(1 + news.len() / 4);
        for (node, &(domain, place)) in news.iter().filter_map(|node| Some((*node, split.places.get(node)?))) {
            let room = room_apart(trial.ledger.node(node), self.apart.as_ref(), room_left(trial, &self.shape, node));
            self.sorted.remove(&(self.of_domains[domain], domain));
            self.of_domains[domain] =
                self.of_domains[domain] + room - std::mem::replace(&mut self.of_nodes[place], room);
            self.sorted.insert((self.of_domains[domain], domain));
        }
    }
}

impl Survey<'_, '_> {
    /// Up to `limit` domains that might take the branch alone: the tightest that is enough, or else the roomiest.
    pub fn singles(&self, roomiest_first: bool, limit: usize, is_open: impl Fn(usize) -> bool) -> Vec<usize> {
        let (all, doubted) = (self.split.rooms.borrow(), self.split.doubted.borrow());
        let (rooms, Want { least, enough, .. }) = (&all[self.rooms], self.want);
        let enough = if roomiest_first { usize::MAX } else { enough.max(least) };
        let in_order = |is_doubted: bool| {
            let (large, small) = (rooms.sorted.range((enough, 0)..), rooms.sorted.range((least, 0)..(enough, 0)));
            let domains = large.chain(small.rev()).map(|it| it.1).inspect(|_| self.trial.ledger.meter().search(1));
            let doubted = &doubted;
            domains.filter(move |domain| doubted.contains(domain) == is_doubted)
        };
        let domains = in_order(false).chain(in_order(true).take(doubted.len())).filter(|domain| is_open(*domain));
        if self.trial.ranking.is_none() {
            return domains.take(limit).collect();
        }
        let mut domains: Vec<usize> = domains.collect();
        domains.sort_by_key(|domain| (rooms.of_domains[*domain] < self.want.enough, Reverse(rooms.merits[*domain])));
        domains.truncate(limit);
        domains
    }

    /// Adds at most `more` domains to `chosen`: the largest, until one can take all the rest of `room`. Returns whether
    /// they have that room.
    pub fn cover(&self, chosen: &mut Vec<usize>, room: usize, more: usize) -> bool {
        let rooms = &self.split.rooms.borrow()[self.rooms];
        let mut rest = room.saturating_sub(chosen.iter().map(|domain| rooms.of_domains[*domain]).sum());
        let used: Set<usize> = chosen.iter().copied().collect();
        let is_new = |it: &&(usize, usize)| !used.contains(&it.1);
        for largest in rooms.sorted.range((1, 0)..).rev().filter(is_new).take(more) {
            if rest == 0 {
                break;
            }
            self.trial.ledger.meter().search(1);
            let tightest = (largest.0 >= rest).then(|| rooms.sorted.range((rest, 0)..).find(is_new)).flatten();
            let (room, domain) = *tightest.unwrap_or(largest);
            chosen.push(domain);
            rest = rest.saturating_sub(room);
        }
        rest == 0
    }

    /// `first`, and then every other domain from the roomiest.
    pub fn all_after(&self, first: &[usize]) -> Vec<usize> {
        let (rooms, used) = (&self.split.rooms.borrow()[self.rooms], first.iter().collect::<Set<_>>());
        self.trial.ledger.meter().search(rooms.sorted.len());
        let others = rooms.sorted.iter().rev().map(|it| it.1).filter(|domain| !used.contains(domain));
        first.iter().copied().chain(others).collect()
    }
}
