//! The figures of a replay. These types are the output of `-o json`, so their fields' names are for good.

use chrono::TimeDelta;
use serde::Serialize;

use super::breakdown::{self, FlavorScore, QueueScore, UserScore};
use super::replay::{JobResult, Replay};
use super::trace::{Job, Trace};
use crate::scheduling::Policy;
use crate::scheduling::model::{Start, Time};

/// Shorter runs count as this long in a slowdown, or they would be all that the mean shows.
const SHORTEST: f64 = 10.0;

/// Each class of gang, and the largest share of the cluster that is in it.
const SIZES: [(&str, f64); 3] = [("small", 0.1), ("medium", 0.5), ("large", f64::INFINITY)];

/// The default policy's figures, at the top level, and every policy's.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    #[serde(flatten)]
    pub default: Score,
    pub nodes: usize,
    pub resource: String,
    pub skipped: Vec<Skipped>,
    pub policies: Vec<Score>,
    /// The default policy on the cluster as it is, where the figures above are with added nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without_added_nodes: Option<Box<Comparison>>,
    /// What was supposed in making the trace.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Skipped {
    pub cause: &'static str,
    pub rows: usize,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    pub policy: &'static str,
    /// Those that started. The figures on waits are over these.
    pub jobs: usize,
    pub bounded_slowdown: Option<f64>,
    pub longest_wait_seconds: Option<f64>,
    pub mean_wait_seconds: Option<f64>,
    pub utilization: Option<f64>,
    pub makespan_seconds: f64,
    pub evictions: usize,
    pub by_queue: Vec<QueueScore>,
    pub by_user: Vec<UserScore>,
    pub by_flavor: Vec<FlavorScore>,
    pub by_size: Vec<SizeClass>,
    pub above_quorum: AboveQuorum,
    pub estimates: Estimates,
    pub never_started: Vec<Stuck>,
}

/// The members that were not needed for their gang's quorum. Each waits from when its pod is made.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AboveQuorum {
    pub bound: usize,
    /// Those that still waited when their gang's run ended.
    pub never_bound: usize,
    pub mean_wait_seconds: Option<f64>,
    pub longest_wait_seconds: Option<f64>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SizeClass {
    pub size: &'static str,
    pub jobs: usize,
    pub mean_wait_seconds: Option<f64>,
    pub longest_wait_seconds: Option<f64>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimates {
    /// The sampled jobs that had to wait, and those of them that were given a time.
    pub sampled: usize,
    pub given: usize,
    pub median_error_seconds: Option<f64>,
    pub mean_error_seconds: Option<f64>,
    /// Of those given a time, the share that started no later.
    pub kept: Option<f64>,
    /// The same for the cautious time.
    pub kept_cautious: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct Stuck {
    pub gang: String,
    pub reason: Option<String>,
}

pub fn policy_name(policy: Policy) -> &'static str {
    match policy {
        Policy::ShortestFirst => "default",
        Policy::Easy => "easy",
        Policy::Greedy => "greedy",
        Policy::Fifo => "fifo",
    }
}

/// The first replay is the default policy's.
pub fn compare(trace: &Trace, replays: &[Replay]) -> Comparison {
    let policies: Vec<Score> = replays.iter().map(|replay| score(trace, replay)).collect();
    Comparison {
        default: policies[0].clone(),
        nodes: trace.nodes().count(),
        resource: trace.resource().to_owned(),
        skipped: trace.skipped.iter().map(|&(cause, rows)| Skipped { cause, rows }).collect(),
        policies,
        without_added_nodes: None,
        notes: Vec::new(),
    }
}

fn score(trace: &Trace, replay: &Replay) -> Score {
    let resource = trace.resource();
    let capacity = trace.capacity(resource) as f64;
    let all = || replay.counted(trace);
    let waits: Vec<(&Job, f64)> = all().filter_map(|(job, result)| wait_of(job, result)).collect();
    let class_of = |job: &Job| SIZES.iter().position(|(_, most)| job.asks(resource) as f64 <= most * capacity.max(1.0));
    let by_size = SIZES.iter().enumerate().map(|(class, (size, _))| {
        let waits = || waits.iter().filter(|(job, _)| class_of(job) == Some(class)).map(|(_, wait)| *wait);
        let (mean_wait_seconds, longest_wait_seconds) = (mean(waits()), waits().reduce(f64::max));
        SizeClass { size, jobs: waits().count(), mean_wait_seconds, longest_wait_seconds }
    });
    let makespan_seconds = (end_of(trace, replay) - trace.start).as_seconds_f64();
    let work: f64 =
        replay.samples.windows(2).map(|it| it[0].used as f64 * (it[1].at - it[0].at).as_seconds_f64()).sum();
    let stuck = all().filter(|(_, result)| result.started.is_none());
    Score {
        policy: policy_name(replay.policy),
        jobs: waits.len(),
        bounded_slowdown: mean(waits.iter().filter_map(slowdown)),
        longest_wait_seconds: waits.iter().map(|(_, wait)| *wait).reduce(f64::max),
        mean_wait_seconds: mean(waits.iter().map(|(_, wait)| *wait)),
        utilization: Some(work / (capacity * makespan_seconds)).filter(|share| share.is_finite()),
        makespan_seconds,
        evictions: replay.results.iter().map(|result| result.lost.len()).sum(),
        by_queue: breakdown::by_queue(trace, replay),
        by_user: breakdown::by_user(trace, replay),
        by_flavor: breakdown::by_flavor(trace, replay),
        above_quorum: AboveQuorum {
            bound: replay.extra_waits.len(),
            never_bound: replay.extras_left,
            mean_wait_seconds: mean(replay.extra_waits.iter().copied()),
            longest_wait_seconds: replay.extra_waits.iter().copied().reduce(f64::max),
        },
        by_size: by_size.collect(),
        estimates: estimates(&replay.results),
        never_started: stuck
            .map(|(job, result)| Stuck { gang: job.key.to_string(), reason: result.stuck.clone() })
            .collect(),
    }
}

/// Absent if it never started.
pub fn wait_of<'a>(job: &'a Job, result: &JobResult) -> Option<(&'a Job, f64)> {
    Some((job, (result.started? - job.submitted).as_seconds_f64()))
}

pub fn slowdown((job, wait): &(&Job, f64)) -> Option<f64> {
    let run = job.runtime?.as_seconds_f64();
    Some(((wait + run) / run.max(SHORTEST)).max(1.0))
}

pub fn end_of(trace: &Trace, replay: &Replay) -> Time {
    replay.samples.last().map_or(trace.start, |last| last.at)
}

fn estimates(results: &[JobResult]) -> Estimates {
    let told = |result: &JobResult| {
        Some((result.lost.first().map(|run| run.0).or(result.started)?, result.estimate.as_ref()?.start()?))
    };
    let told: Vec<(Time, Start)> = results.iter().filter_map(told).collect();
    let lateness: Vec<TimeDelta> = told.iter().map(|(started, told)| *started - told.likely).collect();
    let is_kept = |late: TimeDelta| f64::from(u8::from(late < TimeDelta::seconds(1)));
    let mut errors: Vec<f64> = lateness.iter().map(|late| late.abs().as_seconds_f64()).collect();
    errors.sort_by(f64::total_cmp);
    Estimates {
        sampled: results.iter().filter(|result| result.estimate.is_some()).count(),
        given: errors.len(),
        median_error_seconds: errors.get(errors.len() / 2).copied(),
        mean_error_seconds: mean(errors.iter().copied()),
        kept: mean(lateness.iter().copied().map(is_kept)),
        kept_cautious: mean(told.iter().map(|(started, told)| is_kept(*started - told.cautious))),
    }
}

pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}
