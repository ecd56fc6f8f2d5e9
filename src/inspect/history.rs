//! What happened to a job, run by run.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{bail, ensure};
use serde::Serialize;

use super::gang_status::GangStatus;
use super::records::{self, Filter, Records, Run, user_name};
use super::subject::is_spelling_of;
use crate::api::gang_run::WorkloadName;
use crate::api::resources::{GANG_RUN, POD_GROUP};
use crate::k8s::syntax::is_object_name;
use crate::scheduling::model::Time;
use crate::snapshot::Snapshot;

#[derive(Serialize)]
pub struct History {
    /// In the order of their starts.
    pub runs: Vec<Entry>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub namespace: String,
    pub pod_group: String,
    pub workload: Option<WorkloadName>,
    /// The name of its GangRun. Absent, as is the end, while it is under way.
    pub record: Option<String>,
    pub user: String,
    pub queue: String,
    pub priority: i32,
    pub min_member: i32,
    pub members: i32,
    pub resources: BTreeMap<String, String>,
    pub nodes: Vec<String>,
    pub submit_time: Time,
    pub start_time: Time,
    pub end_time: Option<Time>,
    pub end_time_estimated: bool,
    pub wait_seconds: f64,
    pub run_seconds: f64,
    pub max_runtime: Option<String>,
    pub outcome: String,
    pub cause: Option<String>,
    pub evicted_by: Option<String>,
}

impl History {
    /// The runs of which some part lies in the period. `wanted` is `NAME` or `KIND/NAME`.
    pub fn of(
        snapshot: &Snapshot,
        wanted: Option<&str>,
        filter: &Filter,
        period: &Range<Time>,
    ) -> anyhow::Result<Self> {
        let Records { mut runs, notes } = Records::of(snapshot, filter)?;
        if let Some(wanted) = wanted {
            let (kind, name) = wanted.split_once('/').map_or((None, wanted), |(kind, name)| (Some(kind), name));
            ensure!(is_object_name(name), "{name:?} is not the name of an object");
            runs.retain(|run| is_named(run, kind, name));
            if runs.is_empty() {
                let place = filter.namespace.as_ref().map(|it| format!(" in namespace {it}")).unwrap_or_default();
                let is_narrowed = !(filter.queues.is_empty() && filter.users.is_empty());
                let narrowed = if is_narrowed { " for that queue or user" } else { "" };
                let more: String = notes.iter().map(|note| format!("; {note}")).collect();
                bail!(
                    "found no run of {wanted}{place}{narrowed}. It may not have started, which `muster explain` tells, \
                     or its records may be too old to be kept. For a namespace, use -n or -A{more}"
                );
            }
        }
        runs.retain(|run| run.spec.start_time < period.end && run.spec.end_time >= period.start);
        Ok(Self { runs: runs.into_iter().map(Entry::of).collect(), notes })
    }

    /// The last run of this very PodGroup that has ended.
    pub(super) fn latest(snapshot: &Snapshot, gang: &GangStatus) -> Option<Entry> {
        let filter = Filter { namespace: Some(gang.namespace.clone()), ..Filter::default() };
        let runs = records::specs(snapshot, GANG_RUN, &filter, &mut Vec::new(), Run::recorded);
        let own = runs
            .into_iter()
            .filter(|run| run.spec.pod_group == gang.name && Some(run.spec.start_time) >= gang.creation_timestamp);
        own.max_by_key(|run| run.spec.end_time).map(Entry::of)
    }
}

fn is_named(run: &Run, spelled: Option<&str>, wanted: &str) -> bool {
    let workload = run.spec.workload.iter().map(|it| (&*it.kind, &it.name));
    let mut names = workload.chain([(POD_GROUP.kind, &run.spec.pod_group)]);
    names.any(|(kind, name)| name == wanted && spelled.is_none_or(|spelled| is_spelling_of(spelled, kind)))
}

impl Entry {
    fn of(Run { namespace, record, spec, .. }: Run) -> Self {
        Self {
            user: user_name(&namespace, spec.user.as_deref()),
            end_time: record.is_some().then_some(spec.end_time),
            wait_seconds: (spec.start_time - spec.submit_time).as_seconds_f64(),
            run_seconds: (spec.end_time - spec.start_time).as_seconds_f64(),
            namespace,
            record,
            pod_group: spec.pod_group,
            workload: spec.workload,
            queue: spec.queue,
            priority: spec.priority,
            min_member: spec.min_member,
            members: spec.members,
            resources: spec.resources,
            nodes: spec.nodes,
            submit_time: spec.submit_time,
            start_time: spec.start_time,
            end_time_estimated: spec.end_time_estimated,
            max_runtime: spec.max_runtime,
            outcome: spec.outcome,
            cause: spec.cause,
            evicted_by: spec.evicted_by,
        }
    }
}
