//! How long work runs, learned from the last few runs that were like it.

use std::hash::{BuildHasher, Hash};

use chrono::TimeDelta;
use rustc_hash::FxBuildHasher;

use super::model::{Likeness, Map, PastRun, Time};

/// The runs that are kept of each kind.
const RECENT: usize = 8;

/// Beyond this many kinds, the half that has not run for longest is forgotten.
const MOST_KINDS: usize = 40_000;

const SHORTEST: TimeDelta = TimeDelta::seconds(1);

/// How long some work is expected to run in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expected {
    /// The geometric mean of the like runs, which one very long run does not dominate.
    pub likely: TimeDelta,
    /// The longest of them.
    pub cautious: TimeDelta,
}

impl Expected {
    pub const fn exactly(length: TimeDelta) -> Self {
        Self { cautious: length, likely: length }
    }

    pub fn at_most(self, cap: Option<TimeDelta>) -> Self {
        cap.map_or(self, |cap| Self { cautious: self.cautious.min(cap), likely: self.likely.min(cap) })
    }
}

/// The kinds that a run is of, from the closest likeness to the loosest, each with how many runs say something of it.
pub struct Kinds(Vec<(u64, usize)>);

impl Kinds {
    pub fn of(likeness: &Likeness) -> Self {
        fn hash(level: u8, parts: impl Hash) -> u64 {
            FxBuildHasher.hash_one((level, parts))
        }
        let Likeness { namespace, user, stem, image, queue, quorum, largest } = likeness;
        let who = (user, user.is_none().then_some(namespace));
        let named =
            [(hash(0, (namespace, user, stem, image, quorum, largest)), 1), (hash(1, (namespace, stem, image)), 2)];
        let others = [(hash(2, (who, image, quorum, largest)), 2), (hash(3, who), 2), (hash(4, queue), 2)];
        Self(named.into_iter().filter(|_| !stem.is_empty()).chain(others).collect())
    }
}

/// A run's end, a hash of its name, and its length. Sorted, so the order in which records arrive does not matter.
type Recent = Vec<(Time, u64, TimeDelta)>;

#[derive(Default)]
pub struct RunTimes(Map<u64, Recent>);

impl RunTimes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn learn(&mut self, run: &PastRun) {
        let entry = (run.ended, FxBuildHasher.hash_one(&run.id), run.length.max(SHORTEST));
        for (kind, _) in Kinds::of(&run.likeness).0 {
            let recent = self.0.entry(kind).or_default();
            if let Err(index) = recent.binary_search(&entry) {
                recent.reserve_exact(1);
                recent.insert(index, entry);
                recent.drain(..recent.len().saturating_sub(RECENT));
            }
        }
        if self.0.len() > MOST_KINDS {
            let latest = |recent: &Recent| recent.last().map(|(ended, id, _)| (*ended, *id));
            let mut ages: Vec<_> = self.0.values().map(latest).collect();
            let median = *ages.select_nth_unstable(MOST_KINDS / 2).1;
            self.0.retain(|_, recent| latest(recent) > median);
        }
    }

    /// From the closest kind that has enough runs longer than `elapsed`. Work that has outlasted all like runs is
    /// expected to go on for as long again. Absent if too few like runs are known.
    pub fn expect(&self, kinds: &Kinds, elapsed: TimeDelta) -> Option<Expected> {
        let mut is_known = false;
        for (recent, enough) in kinds.0.iter().filter_map(|(kind, enough)| Some((self.0.get(kind)?, *enough))) {
            is_known |= recent.len() >= enough;
            let longer = || recent.iter().map(|(.., length)| *length).filter(|length| *length > elapsed);
            let count = longer().count();
            if count >= enough {
                let mean = longer().map(|length| length.as_seconds_f64().ln()).sum::<f64>() / count as f64;
                let likely = TimeDelta::milliseconds((mean.exp() * 1000.0).round() as i64);
                let cautious = longer().max()?;
                return Some(Expected { cautious, likely: likely.clamp(longer().min()?, cautious) });
            }
        }
        is_known.then(|| Expected::exactly(elapsed + elapsed.max(SHORTEST)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn like(user: &str, stem: &str) -> Likeness {
        Likeness { user: Some(user.into()), stem: stem.into(), queue: "team".into(), ..Likeness::default() }
    }

    fn taught(runs: &[(&str, &str, i64)]) -> RunTimes {
        let mut times = RunTimes::default();
        // Each twice, and the latest first.
        for (index, (user, stem, minutes)) in runs.iter().enumerate().rev().flat_map(|run| [run; 2]) {
            let (ended, length) = (Time::default() + TimeDelta::days(index as i64), TimeDelta::minutes(*minutes));
            times.learn(&PastRun { id: index.to_string().into(), likeness: like(user, stem), ended, length });
        }
        times
    }

    fn minutes(times: &RunTimes, user: &str, stem: &str, elapsed: i64) -> Option<[i64; 2]> {
        let expected = times.expect(&Kinds::of(&like(user, stem)), TimeDelta::minutes(elapsed))?;
        Some([expected.likely, expected.cautious].map(|length| length.num_minutes()))
    }

    #[test]
    fn likeness_goes_from_the_name_to_the_user_to_the_queue() {
        let times = taught(&[("ann", "eval", 4), ("ann", "train", 100), ("bo", "sweep", 160)]);
        assert_eq!(minutes(&times, "ann", "eval", 0), Some([4, 4]));
        assert_eq!(minutes(&times, "ann", "other", 0), Some([20, 100]));
        assert_eq!(minutes(&times, "cy", "other", 0), Some([40, 160]));
        assert_eq!(minutes(&taught(&[("ann", "eval", 4)]), "cy", "other", 0), None);
    }

    #[test]
    fn only_runs_that_lasted_longer_count_for_work_under_way() {
        let times = taught(&[("ann", "eval", 1), ("ann", "eval", 10), ("ann", "eval", 40)]);
        assert_eq!(minutes(&times, "ann", "eval", 5), Some([20, 40]));
        assert_eq!(minutes(&times, "ann", "eval", 50), Some([100, 100]));
    }

    #[test]
    fn the_last_eight_runs_count_in_whatever_order_they_are_told() {
        let runs: Vec<_> = [500].into_iter().chain([3; RECENT]).map(|length| ("ann", "eval", length)).collect();
        assert_eq!(minutes(&taught(&runs), "ann", "eval", 0), Some([3, 3]));
    }

    #[test]
    fn memory_is_bounded() {
        let mut times = RunTimes::default();
        for index in 0..MOST_KINDS {
            let (id, likeness) = (index.to_string().into(), like("ann", &index.to_string()));
            times.learn(&PastRun { id, likeness, ended: Time::default(), length: SHORTEST });
            assert!(times.0.len() <= MOST_KINDS);
        }
    }
}
