//! A forecast's room for a gang with parts or caps, which can use only so much of each domain.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::scheduling::ledger::{Ledger, NodeId};
use crate::scheduling::model::{Map, Shape, Shared, Text};
use crate::scheduling::planner::Demand;
use crate::scheduling::planner::parts::Packing;

/// A [`Packing`] as it bears on the commonest shape among its members.
pub struct ShapePacking {
    pub shape: Shared<Shape>,
    packing: Packing,
}

/// The room in each domain of one packing's label.
pub struct Rooms<'a> {
    ledger: &'a Ledger,
    packing: &'a Packing,
    by_value: Map<&'a Text, usize>,
    /// How many domains have each amount of room.
    counts: BTreeMap<usize, usize>,
}

impl ShapePacking {
    pub fn all(ledger: &Ledger, demand: &Demand) -> Vec<Self> {
        let of_bulk = |mut packing: Packing| {
            let shapes = || packing.members.iter().map(|member| &demand.members[*member].pod.shape);
            let mut counts: Map<&Shared<Shape>, usize> = Map::default();
            shapes().for_each(|shape| *counts.entry(shape).or_default() += 1);
            let shape = shapes().max_by_key(|shape| counts[shape])?.clone();
            let share = |members: usize| members * counts[&shape] / packing.members.len();
            (packing.size, packing.least) = match packing.size {
                1 => (1, share(packing.least)),
                size => (share(size).max(1), packing.least / size * share(size)),
            };
            Some(Self { shape, packing })
        };
        Packing::all(ledger, demand).into_iter().filter_map(of_bulk).collect()
    }

    pub fn rooms<'a>(&'a self, ledger: &'a Ledger) -> Rooms<'a> {
        Rooms { ledger, packing: &self.packing, by_value: Map::default(), counts: BTreeMap::new() }
    }
}

impl<'a> Rooms<'a> {
    fn domain(&self, node: NodeId) -> Option<&'a Text> {
        self.ledger.node(node).label(&self.packing.label).filter(|value| self.packing.may_use(value))
    }

    /// Room comes free on a node, or when negative, is taken.
    pub fn add(&mut self, node: NodeId, change: isize) {
        let Some(value) = self.domain(node) else { return };
        let room = self.by_value.entry(value).or_default();
        if let Some(others) = self.counts.remove(room).map(|domains| domains - 1).filter(|others| *others > 0) {
            self.counts.insert(*room, others);
        }
        *room = room.saturating_add_signed(change);
        if *room > 0 {
            *self.counts.entry(*room).or_default() += 1;
        }
    }

    pub fn suffice(&self) -> bool {
        self.packing.fits(&self.counts)
    }

    /// How many of a node's places the gang would take, if it took them from the roomiest domains. Each call uses them up.
    pub fn shares(self) -> impl FnMut(NodeId, usize) -> usize + use<'a> {
        let mut domains: Vec<(&Text, usize)> = self.by_value.iter().map(|(value, room)| (*value, *room)).collect();
        domains.sort_unstable_by_key(|(value, room)| (Reverse(*room), *value));
        let mut left = self.packing.least;
        let shares = domains.into_iter().take(self.packing.domains).map(|(value, room)| {
            let share = self.packing.usable(room).min(left);
            left -= share;
            (value, share)
        });
        let mut shares: Map<&Text, usize> = shares.collect();
        move |node, places| {
            let Some(share) = self.domain(node).and_then(|value| shares.get_mut(value)) else { return 0 };
            let taken = places.min(*share);
            *share -= taken;
            taken
        }
    }
}
