//! What each queue with a half-life, and each user in it, has used of late.
//!
//! It is a mean over all past time, in which a moment that is one half-life ago has half the weight of now. So steady
//! use of 8 GPUs tends to 8.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;

use super::Queues;
use crate::scheduling::model::{Map, PastUse, Resources, Text, Time};

/// The means move at most this often, since every queue's turn is then worked out again.
const STEP: TimeDelta = TimeDelta::seconds(1);
/// A mean below this, in thousandths of a CPU, bytes or devices, is forgotten.
const NEGLIGIBLE: f64 = 1e-9;

type Means = BTreeMap<Text, f64>;

#[derive(Clone, Default)]
pub(super) struct RecentUse {
    as_of: Time,
    queues: Arc<Map<Text, Remembered>>,
}

#[derive(Clone)]
struct Remembered {
    half_life: TimeDelta,
    parent: Option<Text>,
    own: Means,
    by_user: BTreeMap<Text, Means>,
}

impl RecentUse {
    pub fn of(&self, queue: &str, user: Option<&Text>) -> impl Iterator<Item = (&Text, f64)> + use<'_> {
        let means = self.queues.get(queue).and_then(|it| user.map_or(Some(&it.own), |user| it.by_user.get(user)));
        means.into_iter().flatten().map(|(resource, mean)| (resource, *mean))
    }
}

impl Queues {
    /// The decayed mean of a queue's use, or of one user's in it, by resource. Empty without a half-life.
    pub fn recent_use(&self, queue: &str, user: Option<&Text>) -> impl Iterator<Item = (&Text, f64)> + use<'_> {
        self.recent.of(queue, user)
    }

    /// The users of a queue whose recent use is remembered.
    pub fn recent_users(&self, queue: &str) -> impl Iterator<Item = &Text> + use<'_> {
        self.recent.queues.get(queue).into_iter().flat_map(|it| it.by_user.keys())
    }

    /// Starts from nothing if other queues have a half-life than before, or other ones. Returns whether it did, and
    /// so needs to be told the past.
    pub fn follow_half_lives(&mut self, now: Time) -> bool {
        let wanted = || self.tree.iter().filter_map(|(name, it)| Some((name, it.half_life?, &it.spec.parent)));
        let is_known = |(name, half_life, parent): (&Text, TimeDelta, &Option<Text>)| {
            self.recent.queues.get(name).is_some_and(|it| it.half_life == half_life && it.parent == *parent)
        };
        if wanted().count() == self.recent.queues.len() && wanted().all(is_known) {
            return false;
        }
        let blank = |(name, half_life, parent): (&Text, _, &Option<Text>)| {
            (
                name.clone(),
                Remembered { half_life, parent: parent.clone(), own: Means::new(), by_user: BTreeMap::new() },
            )
        };
        self.recent = RecentUse { as_of: now, queues: Arc::new(wanted().map(blank).collect()) };
        self.outdate();
        true
    }

    /// Adds use that the means do not have yet, taken to be even over its time.
    pub fn remember(&mut self, past: &PastUse) {
        let Some(path) = self.tree.get(&past.queue).filter(|it| it.half_life.is_some()).map(|it| &it.path) else {
            return;
        };
        let length = (past.to - past.from).max(STEP);
        let age = (self.recent.as_of - past.to).max(TimeDelta::zero());
        for name in path {
            let Some(queue) = Arc::make_mut(&mut self.recent.queues).get_mut(name) else { continue };
            let weight = decay(age, queue.half_life) * (1.0 - decay(length, queue.half_life)) / length.as_seconds_f64();
            for means in [&mut queue.own, queue.by_user.entry(past.user.clone()).or_default()] {
                for (resource, seconds) in &past.seconds {
                    *means.entry(resource.clone()).or_default() += seconds * weight;
                }
            }
        }
        self.outdate();
    }

    /// Counts the present use for the time since the last call. Call it before that use changes.
    pub fn age(&mut self, now: Time) {
        let elapsed = now - self.recent.as_of;
        if self.recent.queues.is_empty() || elapsed < STEP {
            return;
        }
        self.recent.as_of = now;
        for (name, remembered) in Arc::make_mut(&mut self.recent.queues) {
            let Some(queue) = self.tree.get(name) else { continue };
            let kept = decay(elapsed, remembered.half_life);
            advance(&mut remembered.own, &queue.used, kept);
            for user in queue.used_by_user.keys() {
                remembered.by_user.entry(user.clone()).or_default();
            }
            remembered.by_user.retain(|user, means| {
                advance(means, queue.used_by_user.get(user).unwrap_or(Resources::NONE), kept);
                !means.is_empty()
            });
        }
        self.outdate();
    }

    fn outdate(&mut self) {
        self.version += 1;
        self.last_counted = None;
    }
}

fn decay(time: TimeDelta, half_life: TimeDelta) -> f64 {
    0.5_f64.powf(time.as_seconds_f64() / half_life.as_seconds_f64())
}

fn advance(means: &mut Means, used: &Resources, kept: f64) {
    means.values_mut().for_each(|mean| *mean *= kept);
    for (resource, amount) in used.iter() {
        *means.entry(resource.clone()).or_default() += amount as f64 * (1.0 - kept);
    }
    means.retain(|_, mean| *mean >= NEGLIGIBLE);
}
