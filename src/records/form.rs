//! A run as a GangRun and as an entry of the journal, and back.

use std::collections::BTreeMap;

use chrono::SubsecRound;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::api::duration;
use crate::api::gang_run::{GangRunSpec, OUTCOMES, WorkloadName};
use crate::api::limits;
use crate::api::quantity::Quantity;
use crate::decode::DIALECTS;
use crate::k8s::syntax::is_object_name;
use crate::scheduling::model::{Fate, GangKey, Likeness, Resources, RunId, RunRecord, RunUsage, Text, Time, spell};

/// The PodGroup's name and a hash, in at most 63 characters. It is the same in every release.
pub fn name(RunId { gang, started }: &RunId) -> String {
    let hash = Sha256::digest(format!("{}/{}/{}", gang.api, gang.name, started.timestamp_millis()));
    let stem = gang.name[..gang.name.floor_char_boundary(50)].trim_end_matches(['-', '.']);
    format!("{stem}-{}", hex::encode(&hash[..6]))
}

/// A run that is still open ends at its start, and may have no outcome.
pub fn spec(run: &RunRecord) -> GangRunSpec {
    let (likeness, fate) = (&run.likeness, run.fate.as_ref());
    let count = |count: usize| count.try_into().unwrap_or(i32::MAX);
    GangRunSpec {
        pod_group: run.id.gang.name.to_string(),
        workload: run
            .workload
            .as_ref()
            .map(|(kind, name)| WorkloadName { kind: kind.to_string(), name: name.to_string() }),
        user: likeness.user.as_deref().map(str::to_owned),
        queue: likeness.queue.to_string(),
        priority: run.priority,
        min_member: count(likeness.quorum),
        members: count(run.members),
        resources: spelled(&run.resources),
        resource_hours: uneven_hours(run),
        member_resources: spelled(&likeness.largest),
        node_selector: run.node_selector.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        nodes: run.nodes.iter().map(Text::to_string).collect(),
        submit_time: run.submitted.trunc_subsecs(3),
        start_time: run.id.started,
        end_time: run.ended.map_or(run.id.started, |ended| ended.trunc_subsecs(3)),
        end_time_estimated: run.is_end_estimated,
        max_runtime: run.max_runtime.and_then(|length| length.to_std().ok()).map(|length| format!("{length:?}")),
        outcome: fate.map_or("", |fate| fate.outcome).to_owned(),
        cause: fate.map(|fate| fate.cause.to_string()),
        evicted_by: fate.and_then(|fate| fate.evicted_by.as_deref()).map(str::to_owned),
        stem: likeness.stem.to_string(),
        image_hash: format!("{:x}", likeness.image),
    }
}

/// Empty for a run that is open, or whose size and length say as much.
fn uneven_hours(run: &RunRecord) -> BTreeMap<String, f64> {
    let Some(ended) = run.ended else { return BTreeMap::new() };
    let mut even = RunUsage { held: run.resources.clone(), since: run.id.started, ..RunUsage::default() };
    even.advance(ended);
    let used = &run.usage.hours;
    let is_close =
        |(name, hours): (&String, &f64)| even.hours.get(name).is_some_and(|it| (hours - it).abs() <= it / 100.0);
    let hours = used.iter().take(limits::RESOURCES.most).map(|(name, hours)| (name.clone(), *hours));
    if used.iter().all(is_close) { BTreeMap::new() } else { hours.collect() }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    namespace: Text,
    api_group: Text,
    has_ended: bool,
    run: GangRunSpec,
    /// As in [`RunUsage`]. Absent while the run has held all its resources from its start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    usage: Option<StoredUsage>,
}

type StoredUsage = (BTreeMap<String, String>, Time, BTreeMap<String, f64>);

pub fn to_entry(run: &RunRecord) -> String {
    let GangKey { namespace, api, .. } = &run.id.gang;
    let RunUsage { held, since, hours } = &run.usage;
    let is_even = *held == run.resources && *since == run.id.started;
    let entry = Entry {
        namespace: namespace.clone(),
        api_group: (*api).into(),
        has_ended: run.ended.is_some(),
        run: spec(run),
        usage: (!is_even).then(|| (spelled(held), *since, hours.clone())),
    };
    serde_json::to_string(&entry).expect("an entry is plain data")
}

/// Absent if it has been damaged.
pub fn from_entry(text: &str) -> Option<RunRecord> {
    let Entry { namespace, api_group, has_ended, run, usage } = serde_json::from_str(text).ok()?;
    let api = DIALECTS.iter().map(|dialect| dialect.group()).find(|group| **group == *api_group)?;
    let fate = OUTCOMES.into_iter().find(|outcome| *outcome == run.outcome).map(|outcome| Fate {
        outcome,
        cause: run.cause.unwrap_or_default().into(),
        evicted_by: run.evicted_by.map(Text::from),
    });
    if !is_object_name(&namespace) || !is_object_name(&run.pod_group) || has_ended && fate.is_none() {
        return None;
    }
    let gang = GangKey { namespace: namespace.clone(), name: run.pod_group.into(), api };
    let (held, since, hours) = usage.unwrap_or_else(|| (run.resources.clone(), run.start_time, BTreeMap::new()));
    Some(RunRecord {
        id: RunId { gang, started: limits::time(run.start_time) },
        likeness: Likeness {
            namespace,
            user: run.user.map(Text::from),
            stem: run.stem.into(),
            image: u64::from_str_radix(&run.image_hash, 16).ok()?,
            queue: run.queue.into(),
            quorum: run.min_member.try_into().ok()?,
            largest: amounts(&run.member_resources),
        },
        workload: run.workload.map(|it| (it.kind.into(), it.name.into())),
        priority: run.priority,
        members: run.members.try_into().ok()?,
        resources: amounts(&run.resources),
        usage: RunUsage { held: amounts(&held), since: limits::time(since), hours },
        node_selector: run.node_selector.into_iter().collect(),
        nodes: run.nodes.into_iter().map(Text::from).collect(),
        submitted: run.submit_time,
        max_runtime: run.max_runtime.and_then(|text| duration::parse_delta(&text).ok()),
        ended: has_ended.then_some(limits::time(run.end_time)),
        is_end_estimated: run.end_time_estimated,
        fate,
    })
}

fn spelled(resources: &Resources) -> BTreeMap<String, String> {
    resources
        .iter()
        .take(limits::RESOURCES.most)
        .map(|(name, amount)| (name.to_string(), spell(name, amount)))
        .collect()
}

fn amounts(written: &BTreeMap<String, String>) -> Resources {
    Resources::from_quantities(written.iter().filter_map(|(name, it)| Some((&**name, it.parse::<Quantity>().ok()?))))
}

#[cfg(test)]
pub(super) mod tests {
    use chrono::TimeDelta;

    use super::*;
    use crate::api::gang_run::FAILED;
    use crate::api::names::POD_GROUP_API;
    use crate::decode::past_run;

    pub fn run(group: &str) -> RunRecord {
        let started = Time::from_timestamp_millis(1_800_000_000_123).unwrap();
        let requests = |members: i128| Resources::from_iter([("cpu", 1500 * members), ("memory", members << 30)]);
        RunRecord {
            id: RunId { gang: GangKey { namespace: "team".into(), name: group.into(), api: POD_GROUP_API }, started },
            likeness: Likeness {
                namespace: "team".into(),
                user: Some("ada".into()),
                stem: "train".into(),
                image: u64::MAX - 7,
                queue: "vision".into(),
                quorum: 2,
                largest: requests(1),
            },
            workload: Some(("Job".into(), "train-7".into())),
            priority: -3,
            members: 3,
            resources: requests(3),
            usage: RunUsage { held: requests(3), since: started, hours: BTreeMap::new() },
            node_selector: [("zone", "a")].into_iter().collect(),
            nodes: vec!["n0".into(), "n1".into()],
            submitted: started - TimeDelta::seconds(5),
            max_runtime: Some(TimeDelta::hours(30)),
            ended: Some(started + TimeDelta::minutes(7)),
            is_end_estimated: false,
            fate: Some(Fate { outcome: FAILED, cause: "pod a failed".into(), evicted_by: None }),
        }
    }

    #[test]
    fn the_journal_and_the_learning_read_back_what_was_written() {
        let ended = run("train");
        for run in [ended.clone(), RunRecord { ended: None, fate: None, ..ended.clone() }] {
            assert_eq!(from_entry(&to_entry(&run)), Some(run));
        }
        let past = past_run(&"team".into(), &"name".into(), &spec(&ended)).unwrap();
        assert_eq!((past.likeness, past.length), (ended.likeness, TimeDelta::minutes(7)));
    }

    #[test]
    fn long_names_stay_valid_and_distinct() {
        let [one, other] = ["a", "b"].map(|end| name(&run(&format!("{}.{}{end}", "x".repeat(49), "y".repeat(200))).id));
        assert!(one != other && one.len() <= 63 && is_object_name(&one), "{one} {other}");
    }
}
