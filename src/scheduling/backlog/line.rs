//! A set of waiting gangs that can name its best candidates without a scan.
//!
//! The order between queues changes with their use, so only the order within a tier is kept.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::{Rank, Runtime, Urgency};
use crate::scheduling::model::Text;

#[derive(Default)]
struct Tier {
    by_age: BTreeSet<Rank>,
    /// `None` sorts first, and serves only to look up a length.
    by_runtime: BTreeSet<(Runtime, Option<Rank>)>,
}

#[derive(Default)]
pub struct Line(BTreeMap<(Text, Urgency, Reverse<i32>), Tier>);

fn tier_of(rank: &Rank) -> (Text, Urgency, Reverse<i32>) {
    (rank.queue.clone(), rank.urgency, rank.priority)
}

impl Line {
    pub fn insert(&mut self, rank: &Rank) {
        let tier = self.0.entry(tier_of(rank)).or_default();
        tier.by_age.insert(rank.clone());
        tier.by_runtime.insert((rank.runtime, Some(rank.clone())));
    }

    /// Returns whether the line is now empty.
    pub fn remove(&mut self, rank: &Rank) -> bool {
        let key = tier_of(rank);
        if let Some(tier) = self.0.get_mut(&key)
            && tier.by_age.remove(rank)
        {
            tier.by_runtime.remove(&(rank.runtime, Some(rank.clone())));
            if tier.by_age.is_empty() {
                self.0.remove(&key);
            }
        }
        self.0.is_empty()
    }

    pub fn append(&mut self, other: &mut Self) {
        std::mem::take(&mut other.0).values().flat_map(|tier| &tier.by_age).for_each(|rank| self.insert(rank));
    }

    pub fn contains(&self, rank: &Rank) -> bool {
        self.0.get(&tier_of(rank)).is_some_and(|tier| tier.by_age.contains(rank))
    }

    pub fn spans_queues(&self) -> bool {
        self.0.keys().next().map(|tier| &tier.0) != self.0.keys().next_back().map(|tier| &tier.0)
    }

    pub fn first_in(&self, queue: &Text) -> Option<&Rank> {
        let (_, tier) = self.0.range((queue.clone(), Urgency::HalfBound, Reverse(i32::MAX))..).next()?;
        tier.by_age.first().filter(|rank| rank.queue == *queue)
    }

    /// The oldest of each tier.
    pub fn firsts(&self) -> impl Iterator<Item = &Rank> {
        self.0.values().filter_map(|tier| tier.by_age.first())
    }

    /// The first of each tier that may start behind a reservation. With `unreserved` room, any may.
    pub fn backfills(
        &self,
        unreserved: bool,
        window: Option<TimeDelta>,
        shortest_first: bool,
    ) -> impl Iterator<Item = &Rank> {
        let allowed = move |rank: &&Rank| unreserved || rank.runtime.fits(window);
        self.0.values().filter_map(move |tier| {
            if !shortest_first {
                return tier.by_age.iter().find(allowed);
            }
            let shortest = tier.by_runtime.first().into_iter();
            shortest
                .chain(tier.by_runtime.range((Runtime::Gaps, None)..).next())
                .flat_map(|(_, rank)| rank)
                .find(allowed)
        })
    }
}
