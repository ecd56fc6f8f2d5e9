//! How well a node suits a pod's preferences, as kube-scheduler's NodeAffinity and TaintToleration plugins score it.

use super::{NodeInfo, NodeTerm, Shape};

/// The two plugins' weights in kube-scheduler's default profile.
const TAINT_WEIGHT: u64 = 3;
const AFFINITY_WEIGHT: u64 = 2;

/// One term of preferred node affinity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PreferredTerm {
    pub weight: u32,
    pub term: NodeTerm,
}

/// What the two plugins count on one node, before they compare it with the others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Appeal {
    /// The sum of the weights of the preferred terms that it matches.
    weight: u64,
    /// Its `PreferNoSchedule` taints that the pod does not tolerate.
    taints: u64,
}

impl Appeal {
    pub fn of(shape: &Shape, node: &NodeInfo) -> Self {
        let matching = shape.preferred_nodes.iter().filter(|it| it.term.matches(node));
        let untolerated = node.soft_taints.iter().filter(|taint| !shape.tolerations.iter().any(|it| it.covers(taint)));
        Self { weight: matching.map(|it| u64::from(it.weight)).sum(), taints: untolerated.count() as u64 }
    }

    /// That of a node which no other could beat.
    pub fn ideal(shape: &Shape) -> Self {
        Self { weight: shape.preferred_nodes.iter().map(|it| u64::from(it.weight)).sum(), taints: 0 }
    }

    /// The highest of each count. Over the nodes that the pod fits, this is the scale of [`Self::score`].
    pub fn highest(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |most, it| Self {
            weight: most.weight.max(it.weight),
            taints: most.taints.max(it.taints),
        })
    }

    /// From 0 to 500.
    pub fn score(self, highest: Self) -> u16 {
        let percent = |count: u64, most: u64| (100 * count.min(most)).checked_div(most).unwrap_or(0);
        let by_taints = 100 - percent(self.taints, highest.taints);
        (TAINT_WEIGHT * by_taints + AFFINITY_WEIGHT * percent(self.weight, highest.weight)) as u16
    }
}
