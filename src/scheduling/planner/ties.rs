//! Members that share a claim for a node's devices, and so must share that node.

use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{Map, Shape, Uid};

/// For each such claim that placed members name: their node, and their number.
#[derive(Default)]
pub struct Ties(Map<Uid, (NodeId, usize)>);

impl Ties {
    pub fn allow(&self, shape: &Shape, node: NodeId) -> bool {
        self.0.is_empty() || claims(shape).all(|claim| self.0.get(claim).is_none_or(|(tied, _)| *tied == node))
    }

    /// Whether the next member of this shape chooses the node for others.
    pub fn is_first(&self, shape: &Shape) -> bool {
        claims(shape).any(|claim| !self.0.contains_key(claim))
    }

    /// Takes account of a member that is placed (1) or withdrawn (-1).
    pub fn count(&mut self, shape: &Shape, node: NodeId, sign: i32) {
        for claim in claims(shape) {
            let (_, members) = self.0.entry(claim.clone()).or_insert((node, 0));
            *members = members.saturating_add_signed(sign as isize);
            if *members == 0 {
                self.0.remove(claim);
            }
        }
    }
}

pub fn is_tied(shape: &Shape) -> bool {
    claims(shape).next().is_some()
}

fn claims(shape: &Shape) -> impl Iterator<Item = &Uid> {
    shape.claimed.iter().flat_map(|claimed| claimed.ties())
}
