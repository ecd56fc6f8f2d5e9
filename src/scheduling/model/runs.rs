//! Runs that have ended, as far as they say how long other work will take.

use chrono::TimeDelta;

use super::{Resources, Text, Time};

/// What two runs can have in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Likeness {
    pub namespace: Text,
    /// Without one, the namespace stands in.
    pub user: Option<Text>,
    /// The workload's name, less what differs from run to run. It may be empty.
    pub stem: Text,
    /// As [`super::PodInfo::image`], combined over the members' different images.
    pub image: u64,
    pub queue: Text,
    /// The gang's `minMember`, and the most that one member requests of each resource.
    pub quorum: usize,
    pub largest: Resources,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PastRun {
    /// Tells it from other runs, since an event may be repeated.
    pub id: Text,
    pub likeness: Likeness,
    pub ended: Time,
    pub length: TimeDelta,
}

/// A name without the numbers, dates and generated suffixes at its end: `train` for `train-v2-29374`.
pub fn stem_of(name: &str) -> &str {
    // Kubernetes generates five characters, and never a vowel.
    let is_generated = |part: &str| part.len() == 5 && !part.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    let mut stem = name;
    while let Some((head, last)) = stem.rsplit_once(['-', '.'])
        && (is_generated(last) || last.contains(|it: char| it.is_ascii_digit()))
    {
        stem = head;
    }
    stem.trim_end_matches(|it: char| it.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stem_is_what_the_runs_of_one_job_share() {
        for name in ["train", "train7", "train-7", "train-v2-29374", "train-xkqzb", "train-2026.12.01"] {
            assert_eq!(stem_of(name), "train", "{name}");
        }
        assert_eq!(["bert-large-3", "gpt2-eval", "17.4"].map(stem_of), ["bert-large", "gpt2-eval", ""]);
    }
}
