//! Finding one claim its devices on one node, as kube-scheduler does: first fit, with backtracking.

use crate::scheduling::model::{Alternative, NodeDevices, Wanted};

/// The most devices that Kubernetes allocates to one claim. It also bounds the recursion.
const MOST_DEVICES: usize = 32;
/// The devices that one claim may try. Past that it is taken to fit, and kube-scheduler has the last word.
const MOST_TRIES: usize = 256;

pub struct Allocator<'a> {
    node: &'a NodeDevices,
    is_taken: Vec<bool>,
    /// Devices that are given out only when no other will do.
    is_last: Vec<bool>,
}

/// The search for one claim.
struct Search<'a, 'b> {
    allocator: &'b Allocator<'a>,
    wanted: &'b Wanted,
    chosen: Vec<(&'b Alternative, u16)>,
    tries: usize,
}

impl<'a> Allocator<'a> {
    pub fn new(node: &'a NodeDevices) -> Self {
        Self { node, is_taken: vec![false; node.devices.len()], is_last: Vec::new() }
    }

    pub fn taken(&self) -> usize {
        self.is_taken.iter().filter(|is_taken| **is_taken).count()
    }

    /// Has claims pass over the devices that these requests could use, where they have the choice.
    pub fn keep_for_last<'b>(&mut self, requests: impl Iterator<Item = &'b Alternative>) {
        self.is_last.clear();
        for &index in requests.flat_map(|it| self.node.matching(*it.filter)) {
            self.is_last.resize(self.is_taken.len(), false);
            self.is_last[usize::from(index)] = true;
        }
    }

    /// Takes these very devices. An index may be out of date, for the instant in which a node's slices change.
    pub fn mark(&mut self, devices: &[u16]) {
        for &index in devices {
            if usize::from(index) < self.is_taken.len() && !self.node.device(index).is_consumable {
                self.is_taken[usize::from(index)] = true;
            }
        }
    }

    /// How many devices the claim's narrowest request could use.
    pub fn breadth(&self, wanted: &Wanted) -> usize {
        wanted
            .alternatives()
            .map(|it| self.node.matching(*it.filter).len())
            .filter(|count| *count > 0)
            .min()
            .unwrap_or(0)
    }

    /// Takes devices for the claim, if there are any that suit it.
    pub fn take(&mut self, wanted: &Wanted) -> bool {
        let mut search = Search { allocator: self, wanted, chosen: Vec::new(), tries: 0 };
        if !search.request(0) {
            return false;
        }
        let devices: Vec<u16> = search.chosen.iter().filter(|(it, _)| !it.is_admin).map(|(_, index)| *index).collect();
        self.mark(&devices);
        true
    }
}

impl<'b> Search<'_, 'b> {
    /// Serves the requests from this one on.
    fn request(&mut self, index: usize) -> bool {
        let Some(alternatives) = self.wanted.requests.get(index) else { return true };
        alternatives.iter().any(|alternative| {
            self.tries += 1;
            if alternative.is_pooled || self.tries > MOST_TRIES {
                return self.request(index + 1);
            }
            let matching = self.allocator.node.matching(*alternative.filter);
            let count = alternative.count.unwrap_or(matching.len().max(1));
            let mut open: Vec<u16> = matching.iter().copied().filter(|it| self.is_open(alternative, *it)).collect();
            if !self.allocator.is_last.is_empty() {
                open.sort_by_key(|device| self.allocator.is_last[usize::from(*device)]);
            }
            self.chosen.len() + count <= MOST_DEVICES && self.choose(index, alternative, &open, count)
        })
    }

    /// Chooses `count` more of `open` for a request, and then serves the later ones.
    fn choose(&mut self, index: usize, alternative: &'b Alternative, open: &[u16], count: usize) -> bool {
        if count == 0 {
            return self.request(index + 1);
        }
        for at in 0..(open.len() + 1).saturating_sub(count) {
            if self.meets_constraints(alternative, open[at]) {
                self.tries += 1;
                self.chosen.push((alternative, open[at]));
                if self.tries > MOST_TRIES || self.choose(index, alternative, &open[at + 1..], count - 1) {
                    return true;
                }
                self.chosen.pop();
                // Without constraints, other devices can help only a later request that is narrower than this one.
                if self.wanted.constraints.is_empty() && !self.is_wanted_later(index, alternative, open[at]) {
                    return false;
                }
            }
        }
        false
    }

    fn is_wanted_later(&self, index: usize, alternative: &Alternative, device: u16) -> bool {
        let mut later = self.wanted.requests[index + 1..].iter().flatten().filter(|it| it.filter != alternative.filter);
        later.any(|it| self.allocator.node.matching(*it.filter).binary_search(&device).is_ok())
    }

    fn is_open(&self, alternative: &Alternative, index: u16) -> bool {
        let device = self.allocator.node.device(index);
        let is_chosen = || !device.is_consumable && self.chosen.iter().any(|(_, chosen)| *chosen == index);
        (alternative.is_admin || !self.allocator.is_taken[usize::from(index)])
            && !is_chosen()
            && device.taints.iter().all(|taint| alternative.tolerations.iter().any(|it| it.covers(taint)))
    }

    fn meets_constraints(&self, alternative: &Alternative, index: u16) -> bool {
        let node = self.allocator.node;
        self.wanted.constraints.iter().filter(|it| it.covers(&alternative.name)).all(|constraint| {
            let Some(value) = node.device(index).attribute(&constraint.attribute) else { return false };
            let mut others = self.chosen.iter().filter(|(other, _)| constraint.covers(&other.name));
            let agrees = |(_, other): &(_, u16)| node.device(*other).attribute(&constraint.attribute) == Some(value);
            if constraint.is_distinct { !others.any(agrees) } else { others.next().is_none_or(agrees) }
        })
    }
}
