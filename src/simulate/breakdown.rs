//! The figures of each queue, user and flavor. They are part of `-o json`, so their fields' names are for good.

use std::collections::BTreeMap;

use serde::Serialize;

use super::replay::{JobResult, Replay};
use super::score::{end_of, mean, slowdown, wait_of};
use super::trace::{Job, Origin, Trace};
use crate::scheduling::model::{CPU, Text, user_or_namespace};

/// Of the jobs that name the queue itself, without those of the queues below it.
#[derive(Clone, Serialize)]
pub struct QueueScore {
    pub queue: String,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Serialize)]
pub struct UserScore {
    pub user: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// Of the jobs whose last run had a pod on the Flavor's nodes. Their hours are those spent there.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlavorScore {
    pub flavor: String,
    pub nodes: usize,
    pub utilization: Option<f64>,
    pub jobs: usize,
    pub mean_wait_seconds: Option<f64>,
    pub longest_wait_seconds: Option<f64>,
    pub resource_hours: f64,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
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

pub fn by_queue(trace: &Trace, replay: &Replay) -> Vec<QueueScore> {
    let scores = grouped(trace, replay, |job| job.queue().into());
    scores.into_iter().map(|(queue, figures)| QueueScore { queue, figures }).collect()
}

pub fn by_user(trace: &Trace, replay: &Replay) -> Vec<UserScore> {
    let scores = grouped(trace, replay, |job| user_or_namespace(job.user.as_deref(), &job.key.namespace));
    scores.into_iter().map(|(user, figures)| UserScore { user, figures }).collect()
}

pub fn by_flavor(trace: &Trace, replay: &Replay) -> Vec<FlavorScore> {
    let (makespan, hour) = ((end_of(trace, replay) - trace.start).as_seconds_f64(), resource_hour(trace));
    let scores = replay.flavors.iter().map(|(flavor, used)| {
        let there = || replay.counted(trace).filter(|(_, result)| result.work_by_flavor.contains_key(flavor));
        let waits = || there().filter_map(|(job, result)| Some(wait_of(job, result)?.1));
        FlavorScore {
            flavor: flavor.to_string(),
            nodes: used.nodes,
            utilization: Some(used.work / (used.capacity as f64 * makespan)).filter(|share| share.is_finite()),
            jobs: waits().count(),
            mean_wait_seconds: mean(waits()),
            longest_wait_seconds: waits().reduce(f64::max),
            resource_hours: there().fold(0.0, |sum, (_, result)| sum + result.work_by_flavor[flavor]) / hour,
        }
    });
    scores.collect()
}

/// The work that is one device, or one CPU, for an hour.
fn resource_hour(trace: &Trace) -> f64 {
    if trace.resource() == CPU { 3_600_000.0 } else { 3600.0 }
}

fn grouped(trace: &Trace, replay: &Replay, name_of: impl Fn(&Job) -> Text) -> Vec<(String, Figures)> {
    let mut groups: BTreeMap<Text, Vec<(&Job, &JobResult)>> = BTreeMap::new();
    for (job, result) in replay.counted(trace) {
        groups.entry(name_of(job)).or_default().push((job, result));
    }
    let hour = resource_hour(trace);
    let recorded = |(job, _): &(&Job, &JobResult)| match &job.origin {
        Origin::Recorded(recorded) => Some(recorded.waited.as_seconds_f64()),
        _ => None,
    };
    let figures = |all: Vec<(&Job, &JobResult)>| {
        let waits: Vec<(&Job, f64)> = all.iter().filter_map(|(job, result)| wait_of(job, result)).collect();
        let finished = all.iter().filter(|(job, result)| job.runtime.is_some() && result.started.is_some());
        Figures {
            jobs: waits.len(),
            bounded_slowdown: mean(waits.iter().filter_map(slowdown)),
            mean_wait_seconds: mean(waits.iter().map(|(_, wait)| *wait)),
            longest_wait_seconds: waits.iter().map(|(_, wait)| *wait).reduce(f64::max),
            recorded_mean_wait_seconds: mean(all.iter().filter_map(recorded)),
            resource_hours: finished.fold(0.0, |sum, (_, result)| sum + result.work) / hour,
            evictions: all.iter().map(|(_, result)| result.lost.len()).sum(),
            never_started: all.len() - waits.len(),
        }
    };
    groups.into_iter().map(|(name, all)| (name.to_string(), figures(all))).collect()
}
