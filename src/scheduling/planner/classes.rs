//! Sorting a gang's members into classes that no rule can tell apart.

use super::parts::ROOT;
use super::peers::Peers;
use super::{Demand, Member};
use crate::scheduling::ledger::{Ledger, node_check_work, selector_work};
use crate::scheduling::model::{Map, PodInfo, PodTerm, Selector, Set, Shape, Shared, Text};

pub struct Class<'a> {
    pub sample: &'a Member<'a>,
    /// The members not yet placed. The last goes next.
    pub unplaced: Vec<usize>,
    /// Its entry in [`Demand::roles`].
    pub role: Option<usize>,
    /// Its innermost branch in [`Demand::parts`].
    pub home: usize,
    /// Its entry among the [`Peers`]. Classes that differ only in their requests share one.
    pub peers: Option<usize>,
    /// The work of checking one node for it.
    pub check_work: usize,
}

/// The classes and their peers. Members are left out once the budget is spent.
pub fn classify<'a>(ledger: &'a Ledger, demand: &'a Demand<'a>) -> (Vec<Class<'a>>, Vec<Peers<'a>>) {
    let shapes = demand.shapes();
    let interdependent = shapes.iter().any(|shape| shape.has_peers());
    let mut selections = Selections::new(ledger, &shapes, demand.members.first().map(|it| &it.pod.id.namespace));
    let roles: Map<&Text, usize> = demand.roles.iter().enumerate().rev().map(|(at, (role, _))| (role, at)).collect();
    let (mut classes, mut all_peers) = (Vec::<Class>::new(), Vec::new());
    let (mut known_classes, mut known_peers) = (Map::default(), Map::default());
    for (index, member) in demand.members.iter().enumerate() {
        ledger.meter().search(3);
        let shape = &member.pod.shape;
        let role = member.pod.role.as_ref().and_then(|role| roles.get(role)).copied();
        let selection = selections.of(member.pod);
        let alone = member.avoid.as_ref().map(|_| index);
        let home = demand.parts.as_ref().map_or(ROOT, |tree| tree.home(&member.pod.id.uid));
        let class = *known_classes.entry((shape, role, home, selection, alone)).or_insert(classes.len());
        if class == classes.len() {
            let peers = (interdependent || selection.is_some()).then(|| {
                let eligible_nodes = (!shape.spread.is_empty()).then(|| node_rules(shape));
                let rules = (&shape.affinity, &shape.anti_affinity, &shape.spread, eligible_nodes);
                *known_peers.entry((rules, selection)).or_insert_with(|| {
                    all_peers.push(Peers::within(ledger, member.pod, demand.budget));
                    all_peers.len() - 1
                })
            });
            let check_work = node_check_work(shape) + peers.map_or(0, |peers| all_peers[peers].check_work());
            classes.push(Class { sample: member, unplaced: Vec::new(), role, home, peers, check_work });
        }
        classes[class].unplaced.push(index);
        if demand.budget.is_spent(ledger) {
            break;
        }
    }
    classes.iter_mut().for_each(|class| class.unplaced.reverse());
    (classes, all_peers)
}

/// All that decides which nodes admit a shape.
pub fn node_rules(shape: &Shape) -> impl Eq + std::hash::Hash + '_ {
    (&shape.node_selector, &shape.node_terms, &shape.tolerations, &shape.claim_terms, &shape.flavors)
}

/// Which rules select each member. Replicas differ in labels such as their index, which matters only if some rule
/// selects by them.
struct Selections<'a> {
    ledger: &'a Ledger,
    terms: Vec<&'a PodTerm>,
    spread: Vec<&'a Selector>,
    /// The label keys that those rules read, and the work of matching them all against one pod.
    keys: Set<&'a Text>,
    work: usize,
    by_labels: Map<Vec<&'a (Text, Text)>, Option<usize>>,
    numbers: Map<Vec<bool>, usize>,
}

impl<'a> Selections<'a> {
    fn new(ledger: &'a Ledger, shapes: &[&'a Shared<Shape>], namespace: Option<&Text>) -> Self {
        let own: Set<_> = shapes.iter().flat_map(|shape| shape.affinity.iter().chain(&shape.anti_affinity)).collect();
        ledger.meter().scan(ledger.anti_affinity_terms().len());
        let others = ledger.anti_affinity_terms().keys().filter(|term| namespace.is_some_and(|it| term.may_reach(it)));
        let terms: Vec<_> = own.into_iter().chain(others).collect();
        let spread: Set<_> = shapes.iter().flat_map(|shape| &shape.spread).map(|rule| &rule.selector).collect();
        let selectors = || terms.iter().map(|term| &term.selector).chain(spread.iter().copied());
        let keys = selectors().flat_map(|selector| &selector.0).map(|(key, _)| key).collect();
        let work = selectors().map(selector_work).sum();
        let spread = spread.into_iter().collect();
        Self { ledger, terms, spread, keys, work, by_labels: Map::default(), numbers: Map::default() }
    }

    /// A number that members share if the same rules select them. Absent if none does.
    fn of(&mut self, pod: &'a PodInfo) -> Option<usize> {
        if self.work == 0 {
            return None;
        }
        let labels = pod.labels.iter().filter(|(key, _)| self.keys.contains(key)).collect();
        let is_first = self.by_labels.is_empty();
        *self.by_labels.entry(labels).or_insert_with(|| {
            // Every gang has to read other pods' rules once, so those rules alone must not use up its budget.
            if is_first {
                self.ledger.meter().scan(self.work);
            } else {
                self.ledger.meter().search(self.work);
            }
            let by_terms = self.terms.iter().map(|term| self.ledger.term_matches(term, pod));
            let by_spread = self.spread.iter().map(|selector| selector.matches(&pod.labels));
            let selected: Vec<bool> = by_terms.chain(by_spread).collect();
            let next = self.numbers.len();
            selected.contains(&true).then(|| *self.numbers.entry(selected).or_insert(next))
        })
    }
}
