//! Finding claims their devices on one node, as kube-scheduler does: first fit, with backtracking.

use crate::scheduling::model::{Alternative, Constraint, NodeDevices, Wanted};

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

    /// Takes devices for all of the claims, if there are any that suit them.
    ///
    /// kube-scheduler goes back to an earlier claim of a pod when that has taken what a later one needs.
    pub fn take_together(&mut self, claims: &[&Wanted]) -> bool {
        let may_compete = claims.windows(2).any(|pair| !std::ptr::eq(pair[0], pair[1]));
        let before = may_compete.then(|| self.is_taken.clone());
        if claims.iter().all(|wanted| self.take(wanted, usize::MAX)) {
            return true;
        }
        let is_small = || claims.iter().map(|wanted| wanted.requests.len()).sum::<usize>() <= MOST_DEVICES;
        let Some(before) = before.filter(|_| is_small()) else { return false };
        self.is_taken = before;
        // A search that gives up proves nothing against the failure above.
        self.take(&as_one(claims), MOST_TRIES)
    }

    /// Takes devices for one claim, if they are found within so many tries.
    fn take(&mut self, wanted: &Wanted, most_tries: usize) -> bool {
        let mut search = Search { allocator: self, wanted, chosen: Vec::new(), tries: 0 };
        if !search.request(0) || search.tries > most_tries {
            return false;
        }
        let devices: Vec<u16> = search.chosen.iter().filter(|(it, _)| !it.is_admin).map(|(_, index)| *index).collect();
        self.mark(&devices);
        true
    }
}

/// One claim with the requests of all, renamed so that each constraint still covers only those of its own claim.
fn as_one(claims: &[&Wanted]) -> Wanted {
    let mut whole = Wanted::default();
    for (index, wanted) in claims.iter().enumerate() {
        let renamed = |it: &Alternative| Alternative { name: format!("{index}:{}", it.name).into(), ..it.clone() };
        whole.requests.extend(wanted.requests.iter().map(|request| request.iter().map(renamed).collect()));
        whole.constraints.extend(wanted.constraints.iter().filter_map(|constraint| {
            let covered = wanted.alternatives().filter(|it| constraint.covers(&it.name));
            let requests: Vec<_> = covered.map(|it| renamed(it).name).collect();
            (!requests.is_empty()).then(|| Constraint { requests, ..constraint.clone() })
        }));
    }
    whole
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
        let differs = |it: &&Alternative| it.filter != alternative.filter || it.tolerations != alternative.tolerations;
        let mut later = self.wanted.requests[index + 1..].iter().flatten().filter(differs);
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
