//! PodDisruptionBudgets.

use std::collections::BTreeMap;

use crate::scheduling::model::{DisruptionBudget, PodInfo, Text};

/// By namespace and name.
#[derive(Default)]
pub struct DisruptionBudgets(BTreeMap<(Text, Text), DisruptionBudget>);

impl DisruptionBudgets {
    /// Adds, changes or removes a budget. Returns whether it now covers other pods than before.
    pub(super) fn set(&mut self, namespace: Text, name: Text, budget: Option<DisruptionBudget>) -> bool {
        let selector = budget.as_ref().map(|budget| budget.selector.clone());
        let old = match budget {
            Some(budget) => self.0.insert((namespace, name), budget),
            None => self.0.remove(&(namespace, name)),
        };
        old.map(|old| old.selector) != selector
    }

    /// Counts an eviction at once, since the budget's status will show it only later.
    pub(super) fn spend(&mut self, pod: &PodInfo) {
        for (_, budget) in self.0.iter_mut().filter(|(name, budget)| covers(name, budget, pod)) {
            budget.allowed = budget.allowed.saturating_sub(1);
        }
    }

    /// How many disruptions each budget allows.
    pub fn allowed(&self) -> Vec<usize> {
        self.0.values().map(|budget| budget.allowed).collect()
    }

    /// The budgets that cover a pod, as indexes into [`Self::allowed`].
    pub fn covering(&self, pod: &PodInfo) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().filter(|(_, (name, budget))| covers(name, budget, pod)).map(|(index, _)| index)
    }
}

fn covers((namespace, _): &(Text, Text), budget: &DisruptionBudget, pod: &PodInfo) -> bool {
    *namespace == pod.id.namespace && budget.selector.matches(&pod.labels)
}
