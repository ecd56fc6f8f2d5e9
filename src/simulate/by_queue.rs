//! The figures of each queue. They are part of `-o json`, so their fields' names are for good.

use std::collections::BTreeMap;

use serde::Serialize;

use super::replay::{JobResult, Replay};
use super::score::{mean, slowdown, wait_of};
use super::trace::{Job, Origin, Trace};
use crate::scheduling::model::CPU;

/// Of the jobs that name the queue itself, without those of the queues below it.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueScore {
    pub queue: String,
    /// Those that started. The figures on waits are over these.
    pub jobs: usize,
    pub bounded_slowdown: Option<f64>,
    pub mean_wait_seconds: Option<f64>,
    pub longest_wait_seconds: Option<f64>,
    /// What its jobs really waited, where they come from records.
    pub recorded_mean_wait_seconds: Option<f64>,
    /// Of [`Trace::resource`], in the runs that finished.
    pub resource_hours: f64,
    pub evictions: usize,
    pub never_started: usize,
}

pub fn scores(trace: &Trace, replay: &Replay) -> Vec<QueueScore> {
    let mut queues: BTreeMap<&str, Vec<(&Job, &JobResult)>> = BTreeMap::new();
    for (job, result) in trace.jobs.iter().zip(&replay.results).filter(|(job, result)| result.counts_for(job)) {
        queues.entry(job.queue()).or_default().push((job, result));
    }
    let resource = trace.resource();
    let unit = if resource == CPU { 1000.0 } else { 1.0 };
    let hours = |job: &Job| job.runtime.map_or(0.0, |it| it.as_seconds_f64() / 3600.0 * job.asks(resource) as f64);
    let recorded = |(job, _): &(&Job, &JobResult)| match &job.origin {
        Origin::Recorded(recorded) => Some(recorded.waited.as_seconds_f64()),
        _ => None,
    };
    let score = |(queue, all): (&str, Vec<(&Job, &JobResult)>)| {
        let waits: Vec<(&Job, f64)> = all.iter().filter_map(|(job, result)| wait_of(job, result)).collect();
        QueueScore {
            queue: queue.to_owned(),
            jobs: waits.len(),
            bounded_slowdown: mean(waits.iter().filter_map(slowdown)),
            mean_wait_seconds: mean(waits.iter().map(|(_, wait)| *wait)),
            longest_wait_seconds: waits.iter().map(|(_, wait)| *wait).reduce(f64::max),
            recorded_mean_wait_seconds: mean(all.iter().filter_map(recorded)),
            resource_hours: waits.iter().fold(0.0, |sum, (job, _)| sum + hours(job)) / unit,
            evictions: all.iter().map(|(_, result)| result.lost.len()).sum(),
            never_started: all.len() - waits.len(),
        }
    };
    queues.into_iter().map(score).collect()
}
