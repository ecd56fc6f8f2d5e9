//! What is known of one run of a gang, while it lasts and once it has ended.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::{Admitted, CPU, GangKey, Labels, Likeness, PodInfo, Resources, Text, Time};

/// It follows from the marks on any member, so every process knows a run by the same one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId {
    pub gang: GangKey,
    /// In whole milliseconds.
    pub started: Time,
}

impl RunId {
    pub fn of(pod: &PodInfo, admitted: &Admitted) -> Self {
        let gang = GangKey { namespace: pod.id.namespace.clone(), name: admitted.name.clone(), api: admitted.api };
        Self { gang, started: admitted.resumed.unwrap_or(admitted.started) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunRecord {
    pub id: RunId,
    pub likeness: Likeness,
    /// The kind and the name of what owns its pods.
    pub workload: Option<(Text, Text)>,
    pub priority: i32,
    /// The most members that were bound at one time, and what those requested together.
    pub members: usize,
    pub resources: Resources,
    pub usage: RunUsage,
    pub node_selector: Labels,
    pub nodes: Vec<Text>,
    pub submitted: Time,
    pub max_runtime: Option<TimeDelta>,
    /// When its last member left.
    pub ended: Option<Time>,
    /// Nobody saw that, and `ended` is the last time at which it is known to have run.
    pub is_end_estimated: bool,
    /// How it ended. Before that, what has taken it below its quorum, if anything has.
    pub fate: Option<Fate>,
}

/// What a run's members have requested over time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunUsage {
    /// What those that are bound have requested from `since` on.
    pub held: Resources,
    pub since: Time,
    /// Before that, in CPUs, bytes or devices times hours.
    pub hours: BTreeMap<String, f64>,
}

impl RunUsage {
    /// Counts what is held up to this time, unless that has been counted.
    pub fn advance(&mut self, to: Time) {
        if to > self.since {
            let hours = (to - self.since).as_seconds_f64() / 3600.0;
            for (name, amount) in self.held.iter() {
                let units = amount as f64 / if **name == *CPU { 1000.0 } else { 1.0 };
                *self.hours.entry(name.to_string()).or_default() += units * hours;
            }
            self.since = to;
        }
    }
}

/// How a member or a run ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Fate {
    /// One of those in [`crate::api::gang_run`].
    pub outcome: &'static str,
    pub cause: Text,
    /// Such as "gang a/b".
    pub evicted_by: Option<Text>,
}

/// What a pod's status says of its end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodExit {
    /// When its last container exited, once the pod has ended.
    pub finished: Option<Time>,
    /// Such as "exit code 137 (OOMKilled)".
    pub failure: Option<Text>,
    /// The reason and the message of its condition `DisruptionTarget`.
    pub disruption: Option<(Text, Text)>,
    /// The reason with which the kubelet refused to start it, such as `OutOfcpu`.
    pub rejection: Option<Text>,
}

/// What earlier leaders have left of the runs that they were following.
#[derive(Clone, Debug, Default)]
pub struct InheritedRuns {
    pub runs: Vec<RunRecord>,
    /// The last [`RunNews::through`] that was stored. Absent if none ever was.
    pub through: Option<Time>,
    /// When the last leader is known to have been watching.
    pub watched_until: Option<Time>,
}

/// What has become of the runs since the last such news.
#[derive(Debug)]
pub struct RunNews {
    /// Those that have begun or changed, and may change again.
    pub open: Vec<RunRecord>,
    /// Those that are over. The core has forgotten them.
    pub closed: Vec<RunRecord>,
    /// Every run that started before this has been in this news or an earlier one.
    pub through: Time,
}
