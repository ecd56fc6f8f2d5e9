//! The gangs that may reserve: room in a pool of nodes, or quota under a limit.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::Rank;
use super::entitlements::Entitlements;
use super::line::Line;
use crate::scheduling::model::{Amount, GangKey, Map};
use crate::scheduling::queues::Limit;

/// The pools whose first gangs are compared, and how many of those gangs are offered a reservation.
const MOST_POOLS: usize = 64;
const MOST_CANDIDATES: usize = 12;

/// What is left under a limit for the gangs behind its first blocked one.
#[derive(Clone)]
pub struct QuotaLeft {
    pub holder: Rank,
    /// What they may take for any time.
    pub spare: Amount,
    /// How long they may take more for.
    pub window: Option<TimeDelta>,
}

#[derive(Default)]
pub struct Blocked {
    /// Those that may fit once finite work has ended, and the same by [`Rank::pool`].
    for_room: Line,
    by_pool: BTreeMap<u64, Line>,
    /// Those, and the ones that wait for quota, under each limit that they count against.
    by_limit: Map<Limit, Line>,
    limits: Map<GangKey, Vec<Limit>>,
}

impl Blocked {
    pub fn insert(&mut self, rank: &Rank, waits_for_room: bool, limits: Vec<Limit>) {
        if waits_for_room {
            self.for_room.insert(rank);
            self.by_pool.entry(rank.pool).or_default().insert(rank);
        }
        if !limits.is_empty() {
            limits.iter().for_each(|limit| self.by_limit.entry(limit.clone()).or_default().insert(rank));
            self.limits.insert(rank.key.clone(), limits);
        }
    }

    pub fn remove(&mut self, rank: &Rank) {
        self.for_room.remove(rank);
        if self.by_pool.get_mut(&rank.pool).is_some_and(|line| line.remove(rank)) {
            self.by_pool.remove(&rank.pool);
        }
        for limit in self.limits.remove(&rank.key).unwrap_or_default() {
            if self.by_limit.get_mut(&limit).is_some_and(|line| line.remove(rank)) {
                self.by_limit.remove(&limit);
            }
        }
    }

    pub fn for_room(&self) -> &Line {
        &self.for_room
    }

    pub fn under(&self, limit: &Limit) -> Option<&Line> {
        self.by_limit.get(limit)
    }

    pub fn limits_of(&self, key: &GangKey) -> &[Limit] {
        self.limits.get(key).map_or(&[], Vec::as_slice)
    }

    /// The first gang of each pool, in the order of their turns.
    pub fn first_of_each_pool(&self, entitlements: &Entitlements) -> Vec<&Rank> {
        let Some(first) = self.for_room.first(entitlements) else { return Vec::new() };
        let others = self.by_pool.iter().filter(|(pool, _)| **pool != first.pool).take(MOST_POOLS);
        let mut firsts: Vec<&Rank> = others.filter_map(|(_, line)| line.first(entitlements)).collect();
        firsts.sort_by_cached_key(|rank| entitlements.position(rank));
        firsts.insert(0, first);
        firsts.truncate(MOST_CANDIDATES);
        firsts
    }

    pub fn pools(&self) -> usize {
        self.by_pool.len().min(MOST_POOLS)
    }

    pub fn shrink(&mut self) {
        self.limits.shrink_to(2 * self.limits.len());
    }
}
