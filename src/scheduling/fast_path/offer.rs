//! The nodes of one filter call, and what it shows that a node is not among them.

use crate::scheduling::ledger::{Ledger, NodeId};
use crate::scheduling::messages::Verdict;
use crate::scheduling::model::PodInfo;

#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub names: &'a [&'a str],
    pub extent: Extent,
    /// The pod's `nominatedNodeName` as kube-scheduler has it. That node is tried first, by itself.
    nominated: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// kube-scheduler has refused every other node.
    Complete,
    /// It may have stopped once it had found this many. The next search begins where this one ended.
    Sample,
    /// It has tried only the nominated node, and goes on to the others if that is refused.
    Nominated,
}

impl<'a> Offer<'a> {
    pub fn new(pod: &'a PodInfo, names: &'a [&'a str], ledger: &Ledger, smallest_sample: usize) -> Self {
        let nominated = pod.nominated.as_deref();
        let extent = if nominated.is_some_and(|node| names == [node]) {
            Extent::Nominated
        } else if (smallest_sample..ledger.size()).contains(&names.len()) {
            Extent::Sample
        } else {
            Extent::Complete
        };
        Self { names, extent, nominated }
    }

    pub fn only(self, node: &str) -> Option<Verdict> {
        self.names.iter().position(|name| *name == node).map(Verdict::Only)
    }

    /// Those that Muster knows.
    pub fn nodes(self, ledger: &Ledger) -> impl Iterator<Item = NodeId> {
        self.names.iter().filter_map(|name| ledger.find(name))
    }

    /// Whether kube-scheduler is sure to have judged this node, be it offered or not.
    pub fn has_tried(self, node: &str) -> bool {
        self.extent == Extent::Complete || self.nominated == Some(node)
    }
}
