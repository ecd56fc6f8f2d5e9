//! Ruling out places by counting: the most members that each domain of a gang's required label could take.
//!
//! The count knows "one to a node", "one to a zone", hard spread, caps and replicas, and follows the ledger node by node.
//! It may be too high and is never too low, so a search that it spares would have failed.

use std::collections::BTreeMap;

use super::Demand;
use super::classes::node_rules;
use super::parts::Packing;
use super::peers::{Peers, counts_toward, keeps_apart, room_apart};

use crate::scheduling::ledger::{Ledger, Node, NodeId, node_check_work};
use crate::scheduling::model::{Map, PodInfo, PodTerm, Resources, Set, Shape, Text, Toleration};

/// How many of a gang's anti-affinity terms, and how many of its spread constraints, are counted by.
const RULES: usize = 3;

pub struct Ceiling {
    /// The index of each node's domain. Without a required label there is one domain.
    domain_of: Map<NodeId, usize>,
    counts: Vec<Count>,
    /// Whether each domain passes every count, and how many do.
    is_open: Vec<bool>,
    open: usize,
}

/// The room for some of the members, under one rule that binds them all.
struct Count {
    /// It fits wherever one of those members does.
    shape: Shape,
    /// How many of them any plan places.
    least: usize,
    rule: Rule,
    /// Beside that rule, a node with this label takes one of them at most.
    apart: Option<Text>,
    /// Each node's room, and its index in `cells`.
    nodes: Map<NodeId, (usize, Option<usize>)>,
    cells: Vec<Cell>,
    domains: Vec<Tally>,
}

enum Rule {
    None,
    OnePer(Text),
    Packed(Packing),
    /// `others` are the members outside the count, which may raise the emptiest domain.
    Spread {
        label: Text,
        max_skew: usize,
        others: usize,
        pods: Map<Text, usize>,
        has_too_few_domains: bool,
    },
}

/// The nodes of one domain that have one value of the rule's label.
struct Cell {
    room: usize,
    /// The pods that a spread constraint counts there, if it counts these nodes at all.
    pods: Option<usize>,
}

#[derive(Clone, Default)]
struct Tally {
    /// Room on the nodes that the rule does not bind.
    unbound: usize,
    /// How many cells have each amount of room.
    rooms: BTreeMap<usize, usize>,
    /// For spread: how many cells could reach each number of pods, and the fewest pods in a cell elsewhere.
    reaches: BTreeMap<usize, usize>,
    fewest_elsewhere: Option<usize>,
}

impl Ceiling {
    /// Counts the room that `nodes` have now.
    pub fn new(ledger: &Ledger, demand: &Demand, nodes: &[NodeId]) -> Self {
        Self::counting(ledger, demand, nodes, Node::room_for)
    }

    /// Whether the gang might fit if every node were empty.
    pub fn allows_when_empty(ledger: &Ledger, demand: &Demand) -> bool {
        let has_rules = demand.topology.required.is_some()
            || demand.has_structure()
            || demand.members.iter().any(|it| it.pod.shape.has_peers());
        !has_rules || {
            let nodes: Vec<NodeId> = ledger.nodes().map(|(id, ..)| id).collect();
            Self::counting(ledger, demand, &nodes, Node::room_when_empty).allows_any()
        }
    }

    fn counting(ledger: &Ledger, demand: &Demand, nodes: &[NodeId], room: fn(&Node, &Shape) -> usize) -> Self {
        let (mut numbered, domains) = number_domains(ledger, demand, nodes);
        // In this order the nodes are read as they lie in memory.
        numbered.sort_unstable();
        let mut counts = counts_for(ledger, demand);
        for count in &mut counts {
            ledger.meter().search(nodes.len() * (3 + node_check_work(&count.shape)));
            count.fill(ledger, &numbered, domains, room);
        }
        let is_open: Vec<bool> = (0..domains).map(|domain| counts.iter().all(|count| count.allows(domain))).collect();
        let domain_of = numbered.into_iter().collect();
        Self { domain_of, counts, open: is_open.iter().filter(|is_open| **is_open).count(), is_open }
    }

    /// The label of the gang's largest replicas, or else of its first cap.
    pub fn packed_label(&self) -> Option<&Text> {
        self.counts.iter().find_map(|count| if let Rule::Packed(it) = &count.rule { Some(&it.label) } else { None })
    }

    pub fn allows_any(&self) -> bool {
        self.open > 0
    }

    /// Whether the gang might fit in this node's domain.
    pub fn allows(&self, node: NodeId) -> bool {
        self.domain_of.get(&node).is_some_and(|domain| self.is_open[*domain])
    }

    /// Takes account of allocations that have left a node, or have come back to it.
    pub fn recount(&mut self, ledger: &Ledger, node: NodeId) {
        let Some(&domain) = self.domain_of.get(&node) else { return };
        for count in &mut self.counts {
            let room = room_apart(ledger.node(node), count.apart.as_ref(), ledger.node(node).room_for(&count.shape));
            count.set_room(domain, node, room);
        }
        let is_open = self.counts.iter().all(|count| count.allows(domain));
        self.open = self.open + usize::from(is_open) - usize::from(self.is_open[domain]);
        self.is_open[domain] = is_open;
    }
}

/// Gives an index to each domain that the gang may use, and says how many there are.
fn number_domains(ledger: &Ledger, demand: &Demand, nodes: &[NodeId]) -> (Vec<(NodeId, usize)>, usize) {
    let Some(label) = &demand.topology.required else { return (nodes.iter().map(|node| (*node, 0)).collect(), 1) };
    let anchored: Set<&Text> = demand.anchors.iter().filter_map(|node| ledger.node(*node).label(label)).collect();
    let mut numbers = Map::default();
    let numbered = nodes.iter().filter_map(|&node| {
        let value = ledger.node(node).label(label).filter(|value| anchored.is_empty() || anchored.contains(value))?;
        let next = numbers.len();
        Some((node, *numbers.entry(value).or_insert(next)))
    });
    (numbered.collect(), numbers.len())
}

fn counts_for(ledger: &Ledger, demand: &Demand) -> Vec<Count> {
    let pods = || demand.members.iter().map(|member| member.pod);
    let (bulk, _) = demand.bulk();
    let mut counts = Vec::new();
    let mut add = |members: Vec<&PodInfo>, rule: Rule| {
        let spare = demand.members.len().saturating_sub(demand.need);
        if members.len() > spare {
            counts.push(Count::new(smallest_shape(&members), members.len() - spare, rule));
        }
    };
    let shapes = demand.shapes();
    if shapes.len() > 1 {
        add(pods().filter(|pod| pod.shape == bulk).collect(), Rule::None);
    }
    let mut seen = Set::default();
    let samples: Vec<&PodInfo> = pods().filter(|pod| seen.insert(&pod.shape)).collect();
    let mut terms: Vec<&PodTerm> = Vec::new();
    let mut spreads: Vec<(&PodInfo, usize)> = Vec::new();
    for pod in samples {
        for term in &pod.shape.anti_affinity {
            let is_new = terms.len() < RULES && terms.iter().all(|known| known.topology_key != term.topology_key);
            if is_new && ledger.term_matches(term, pod) {
                terms.push(term);
            }
        }
        if spreads.is_empty() {
            let rules = pod.shape.spread.iter().enumerate().filter(|(_, rule)| counts_toward(rule, pod));
            spreads.extend(rules.map(|(index, _)| (pod, index)).take(RULES));
        }
    }
    let mut has_count_of_all = false;
    for term in terms {
        let is_bound = |pod: &&PodInfo| pod.shape.anti_affinity.contains(term) && ledger.term_matches(term, pod);
        let members: Vec<_> = pods().filter(is_bound).collect();
        has_count_of_all |= members.len() == demand.members.len();
        add(members, Rule::OnePer(term.topology_key.clone()));
    }
    let peers = spreads.first().map(|(pod, _)| Peers::within(ledger, pod, demand.budget));
    for ((sample, index), peers) in spreads.into_iter().zip(peers.iter().cycle()) {
        let (shape, rule) = (&sample.shape, &sample.shape.spread[index]);
        let is_alike = |other: &Shape| other.spread == shape.spread && node_rules(other) == node_rules(shape);
        let members: Vec<_> = pods().filter(|pod| is_alike(&pod.shape) && counts_toward(rule, pod)).collect();
        let others = demand.members.len() - members.len();
        let pods: Map<Text, usize> = peers.spread_counts(index).collect();
        let (label, has_too_few_domains) = (rule.topology_key.clone(), pods.len() < rule.min_domains);
        let max_skew = usize::try_from(rule.max_skew).unwrap_or(0);
        has_count_of_all |= others == 0;
        add(members, Rule::Spread { label, max_skew, others, pods, has_too_few_domains });
    }
    if !has_count_of_all {
        add(pods().collect(), Rule::None);
    }
    for packing in Packing::all(ledger, demand) {
        let members: Vec<_> = packing.members.iter().map(|member| demand.members[*member].pod).collect();
        let apart = keeps_apart(ledger, &members).cloned();
        counts.push(Count { apart, ..Count::new(smallest_shape(&members), packing.least, Rule::Packed(packing)) });
    }
    ledger.meter().search(counts.len() * demand.members.len() * 2);
    counts
}

/// A shape that fits wherever one of the pods does.
fn smallest_shape(pods: &[&PodInfo]) -> Shape {
    let first = &pods[0].shape;
    let others = || pods.iter().map(|pod| &pod.shape).filter(|shape| *shape != first);
    let least = |name: &str, amount| others().map(|shape| shape.requests.get(name)).fold(amount, Ord::min);
    let requests: Resources = first.requests.iter().map(|(name, amount)| (&**name, least(name, amount))).collect();
    let ports = if others().all(|shape| shape.ports == first.ports) { first.ports.clone() } else { Vec::new() };
    let claimed = first.claimed.clone().filter(|_| others().all(|shape| shape.claimed == first.claimed));
    if others().all(|shape| node_rules(shape) == node_rules(first)) {
        Shape { requests, ports, claimed, ..(**first).clone() }
    } else {
        Shape { requests, ports, claimed, tolerations: vec![Toleration::default()], ..Shape::default() }
    }
}

impl Count {
    fn new(shape: Shape, least: usize, rule: Rule) -> Self {
        Self { shape, least, rule, apart: None, nodes: Map::default(), cells: Vec::new(), domains: Vec::new() }
    }

    fn fill(&mut self, ledger: &Ledger, nodes: &[(NodeId, usize)], domains: usize, room: fn(&Node, &Shape) -> usize) {
        let (label, pods) = match &self.rule {
            Rule::None => (None, None),
            Rule::OnePer(label) | Rule::Packed(Packing { label, .. }) => (Some(label), None),
            Rule::Spread { label, pods, .. } => (Some(label), Some(pods)),
        };
        self.domains = vec![Tally::default(); domains];
        self.nodes.reserve(nodes.len());
        let mut cells: Map<(usize, &Text), usize> = Map::default();
        cells.reserve(label.map_or(0, |_| nodes.len()));
        for &(id, domain) in nodes {
            let node = ledger.node(id);
            let room = room_apart(node, self.apart.as_ref(), room(node, &self.shape));
            let value = label.and_then(|label| node.label(label));
            if matches!(&self.rule, Rule::Packed(packing) if !value.is_some_and(|value| packing.may_use(value))) {
                continue;
            }
            let cell = value.map(|value| {
                *cells.entry((domain, value)).or_insert_with(|| {
                    self.cells.push(Cell { room: 0, pods: pods.and_then(|pods| pods.get(value).copied()) });
                    self.cells.len() - 1
                })
            });
            match cell {
                Some(cell) => self.cells[cell].room += room,
                // Spread refuses a node without its label, and anti-affinity does not apply there.
                None if pods.is_some() => continue,
                None => self.domains[domain].unbound += room,
            }
            self.nodes.insert(id, (room, cell));
        }
        for (&(domain, _), &cell) in &cells {
            self.domains[domain].count(&self.cells[cell], 1);
        }
        let mut emptiest: Vec<(&Text, &usize)> = pods.into_iter().flatten().collect();
        emptiest.sort_unstable_by_key(|(_, pods)| **pods);
        for (domain, tally) in self.domains.iter_mut().enumerate() {
            let elsewhere = emptiest.iter().find(|(value, _)| !cells.contains_key(&(domain, *value)));
            tally.fewest_elsewhere = elsewhere.map(|(_, pods)| **pods);
        }
    }

    fn set_room(&mut self, domain: usize, node: NodeId, room: usize) {
        let Some((known, cell)) = self.nodes.get_mut(&node).filter(|(known, _)| *known != room) else { return };
        let (old, tally) = (std::mem::replace(known, room), &mut self.domains[domain]);
        match cell.map(|cell| &mut self.cells[cell]) {
            Some(cell) => {
                tally.count(cell, -1);
                cell.room = cell.room + room - old;
                tally.count(cell, 1);
            }
            None => tally.unbound = tally.unbound + room - old,
        }
    }

    fn allows(&self, domain: usize) -> bool {
        let tally = &self.domains[domain];
        let per_cell = match self.rule {
            Rule::Packed(ref packing) => return packing.fits(&tally.rooms),
            Rule::None | Rule::OnePer(_) => 1,
            Rule::Spread { max_skew, has_too_few_domains: true, .. } => max_skew,
            Rule::Spread { max_skew, others, .. } => {
                let here = tally.reaches.keys().next().map(|pods| pods + others);
                here.into_iter().chain(tally.fewest_elsewhere).min().unwrap_or(0) + max_skew
            }
        };
        let in_cells: usize = tally.rooms.iter().map(|(room, cells)| per_cell.min(*room) * cells).sum();
        tally.unbound + in_cells >= self.least
    }
}

impl Tally {
    fn count(&mut self, cell: &Cell, sign: isize) {
        let add = |histogram: &mut BTreeMap<usize, usize>, key: usize| {
            let cells = histogram.entry(key).or_default();
            *cells = cells.saturating_add_signed(sign);
            if *cells == 0 {
                histogram.remove(&key);
            }
        };
        add(&mut self.rooms, cell.room);
        if let Some(pods) = cell.pods {
            add(&mut self.reaches, pods + cell.room);
        }
    }
}
