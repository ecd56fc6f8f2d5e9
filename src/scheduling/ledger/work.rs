//! Counting what decisions cost, so that they are bounded without a clock and come out the same on any machine.
//!
//! One unit is about as much as matching one selector against one pod.

use std::cell::Cell;

use super::Ledger;
use crate::scheduling::model::{Claimed, DeviceUse, NodeInfo, Selector, Shape, Test};

/// What every decision may spend, and what it may add for each object that an easy decision also has to read.
const BASE: usize = 300_000;
const PER_NODE: usize = 20;
const PER_ALLOCATION: usize = 10;
const PER_MEMBER: usize = 80;

/// The work done on one ledger so far. Its total only rises.
#[derive(Default)]
pub struct Meter {
    searched: Cell<usize>,
    scanned: Cell<usize>,
}

impl Meter {
    /// Counts work that a search may repeat any number of times. It comes out of the [`Budget`].
    pub fn search(&self, work: usize) {
        self.searched.set(self.searched.get() + work);
    }

    /// Counts a pass that a decision makes a fixed number of times. Cutting that short would only starve the gang.
    pub fn scan(&self, work: usize) {
        self.scanned.set(self.scanned.get() + work);
    }

    /// Runs a search that is optional. The budget bounds it, and afterwards is as it was before.
    pub fn as_scan<T>(&self, search: impl FnOnce() -> T) -> T {
        let before = self.searched.get();
        let found = search();
        self.scan(self.searched.replace(before) - before);
        found
    }

    pub fn total(&self) -> usize {
        self.searched.get() + self.scanned.get()
    }
}

/// How much one decision may search, as readings of the [`Meter`]. Its copies all draw on the same work.
#[derive(Clone, Copy)]
pub struct Budget {
    halfway: usize,
    end: usize,
}

/// No limit, which suits a question about one pod.
impl Default for Budget {
    fn default() -> Self {
        Self { halfway: usize::MAX, end: usize::MAX }
    }
}

impl Budget {
    pub fn full(ledger: &Ledger, members: usize) -> Self {
        let cluster = PER_NODE * ledger.size() + PER_ALLOCATION * ledger.allocation_count();
        Self::of(ledger, BASE + cluster + PER_MEMBER * members)
    }

    /// Enough for a gang that needs a few passes over the nodes and no search.
    pub fn reduced(ledger: &Ledger, members: usize) -> Self {
        let cluster = PER_NODE * ledger.size() + PER_ALLOCATION * ledger.allocation_count();
        Self::of(ledger, BASE / 10 + cluster / 2 + PER_MEMBER * members)
    }

    fn of(ledger: &Ledger, work: usize) -> Self {
        let start = ledger.meter().searched.get();
        Self { halfway: start + work / 2, end: start + work }
    }

    pub fn is_spent(self, ledger: &Ledger) -> bool {
        ledger.meter().searched.get() >= self.end
    }

    /// Backtracking and comparing plans get only the first half, so they never cost a gang the plain search.
    pub fn has_spare(self, ledger: &Ledger) -> bool {
        ledger.meter().searched.get() < self.halfway
    }
}

/// The work of checking a shape against one node, leaving aside rules about other pods.
pub fn node_check_work(shape: &Shape) -> usize {
    let terms = shape.node_terms.iter().flatten().chain(shape.claim_terms.iter().flat_map(|claim| &*claim.terms));
    let terms = terms.map(|term| selector_work(&term.labels) + term.name.len());
    let lists = shape.requests.iter().count() + shape.tolerations.len() + shape.ports.len().pow(2);
    1 + selector_work(&shape.node_selector)
        + terms.sum::<usize>()
        + lists / 4
        + shape.claimed.as_deref().map_or(0, claim_work)
}

/// A claim with one plain request takes one pass over a node's devices. Any other may need a search.
fn claim_work(claimed: &Claimed) -> usize {
    let devices = claimed.devices.iter().map(|claim| match &claim.devices {
        DeviceUse::Requested(wanted) if wanted.constraints.is_empty() => 4 * wanted.alternatives().count(),
        DeviceUse::Requested(wanted) => 8 * (wanted.alternatives().count() + wanted.constraints.len()),
        DeviceUse::Allocated { .. } => 1,
    });
    devices.sum::<usize>() + claimed.attachments.len().div_ceil(4)
}

/// The work of scoring a node by a shape's preferences.
pub fn preference_work(shape: &Shape) -> impl Fn(&NodeInfo) -> usize + use<> {
    let terms = shape.preferred_nodes.iter().map(|it| selector_work(&it.term.labels) + it.term.name.len());
    let (terms, tolerations) = (terms.sum::<usize>(), shape.tolerations.len());
    move |node| 1 + terms + node.soft_taints.len() * (1 + tolerations) / 4
}

/// The work of matching all of a shape's rules about other pods against one pod.
pub fn peer_check_work(shape: &Shape) -> usize {
    let terms = shape.affinity.iter().chain(&shape.anti_affinity);
    let terms = terms.map(|term| selector_work(&term.selector) + term.namespaces.len() / 8);
    terms.chain(shape.spread.iter().map(|rule| selector_work(&rule.selector))).sum()
}

pub fn selector_work(selector: &Selector) -> usize {
    let values = selector.0.iter().map(|(_, test)| match test {
        Test::In(values) | Test::NotIn(values) => values.len(),
        _ => 0,
    });
    1 + selector.0.len() / 2 + values.sum::<usize>() / 8
}
