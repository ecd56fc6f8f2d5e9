//! A cheap way to fill a trial, for when best fit has proved costly.
//!
//! Best fit starts again from the fullest node for each class and each round of a spread, which is quadratic for
//! thousands of either. Here each class goes on from the node where the last one stopped.

use std::collections::{BTreeMap, VecDeque};

use super::trial::Trial;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{Map, PODS, Shape, Shared, Test, Text};

/// A class whose node selector leaves at most this many nodes goes straight to them.
const FEW_NODES: usize = 64;

/// What classes that go round together share: the resource to pack by, the label to spread over, and their taste.
type Round<'a> = (&'a str, Option<&'a Text>, Option<usize>);

#[derive(Default)]
pub struct Rotation<'a> {
    /// The nodes of each domain. The front ones go next.
    domains: Map<Round<'a>, VecDeque<VecDeque<NodeId>>>,
    /// By label key, then by value.
    labelled: Map<&'a Text, Map<&'a Text, Vec<NodeId>>>,
}

impl<'a> Rotation<'a> {
    /// Places as many members of the class as the trial wants and the nodes take.
    pub fn fill(&mut self, trial: &mut Trial<'a>, class: usize) {
        let shape: &'a Shared<Shape> = &trial.classes[class].sample.pod.shape;
        if let Some(nodes) = self.few_selected(trial, shape) {
            return trial.fill(class, trial.rank(shape, nodes.into_iter()).into_iter());
        }
        let rule = trial.peers(class).and_then(|peers| peers.coarsest_spread());
        let (resource, label) = (trial.ledger.packed_by(shape), rule.map(|rule| &shape.spread[rule].topology_key));
        let domains = self
            .domains
            .entry((resource, label, trial.taste(shape)))
            .or_insert_with(|| split(trial, shape, resource, label));
        let mut fruitless = 0;
        while fruitless < domains.len() {
            let before = trial.steps.len();
            fill_domain(trial, class, rule, &mut domains[0]);
            if !trial.wants(class) {
                return;
            }
            fruitless = if trial.steps.len() > before { 0 } else { fruitless + 1 };
            domains.rotate_left(1);
        }
    }

    fn few_selected(&mut self, trial: &Trial<'a>, shape: &'a Shape) -> Option<Vec<NodeId>> {
        shape.node_selector.0.iter().find_map(|(key, test)| {
            let Test::In(values) = test else { return None };
            let by_value = self.labelled.entry(key).or_insert_with(|| {
                let mut by_value: Map<_, Vec<_>> = Map::default();
                for id in trial.nodes_with_free(PODS) {
                    trial.ledger.meter().search(3);
                    if let Some(value) = trial.ledger.node(id).label(key) {
                        by_value.entry(value).or_default().push(id);
                    }
                }
                by_value
            });
            let nodes = values.iter().filter_map(|value| by_value.get(value)).flatten();
            let nodes: Vec<NodeId> = nodes.take(FEW_NODES + 1).copied().collect();
            (nodes.len() <= FEW_NODES).then_some(nodes)
        })
    }
}

fn split(trial: &Trial, shape: &Shared<Shape>, resource: &str, label: Option<&Text>) -> VecDeque<VecDeque<NodeId>> {
    let mut domains: BTreeMap<Option<&Text>, VecDeque<NodeId>> = BTreeMap::new();
    for id in trial.rank(shape, trial.nodes_with_free(resource)) {
        trial.ledger.meter().search(if label.is_some() { 4 } else { 1 });
        domains.entry(label.and_then(|label| trial.ledger.node(id).label(label))).or_default().push_back(id);
    }
    domains.into_values().collect()
}

/// Goes round the nodes once at most, and stops when the spread `rule` closes their domain.
fn fill_domain(trial: &mut Trial, class: usize, rule: Option<usize>, nodes: &mut VecDeque<NodeId>) {
    for _ in 0..nodes.len() {
        trial.fill(class, [nodes[0]].into_iter());
        let spread = rule.zip(trial.peers(class)).zip(trial.ledger.node(nodes[0]).info.as_ref());
        if !trial.wants(class) || spread.is_some_and(|((rule, peers), node)| !peers.spread_allows(rule, node)) {
            return;
        }
        nodes.rotate_left(1);
    }
}
