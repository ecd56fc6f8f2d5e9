//! The runs that a snapshot knows of: those that GangRuns record, and those that the marks on bound pods show.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, ensure};
use chrono::TimeDelta;
use serde::de::DeserializeOwned;

use super::derived::Lineage;
use crate::api::gang_run::{GangRunSpec, WorkloadName};
use crate::api::limits;
use crate::api::owners::{OwnerKind, operator_kinds, owner_resource};
use crate::api::resources::{GANG_RUN, QUEUE};
use crate::human::{counted, some_of};
use crate::json::{items, text};
use crate::k8s::Resource;
use crate::scheduling::Event;
use crate::scheduling::model::{
    Admitted, Amount, CPU, Map, Owner, PODS, PodInfo, Resources, RunId, Test, Text, Time, Uid, spell, stem_of,
};
use crate::snapshot::{Object, Reader, Snapshot, kinds};

/// The outcome of a run that is under way.
pub const RUNNING: &str = "Running";

/// A record's times are less fine than a mark's.
const ROUNDING: TimeDelta = TimeDelta::milliseconds(1);

pub struct Run {
    pub namespace: String,
    /// The name of its GangRun. Without one it is under way, and its end is the time of the snapshot.
    pub record: Option<String>,
    pub spec: GangRunSpec,
    /// Of a run that is under way, the members whose pods are still there.
    pub stays: Vec<Stay>,
}

/// One member's time on its node, and what it requests, in CPUs, bytes or devices.
pub struct Stay {
    pub times: Range<Time>,
    pub amounts: Vec<(Text, f64)>,
}

pub struct Records {
    /// In the order of their starts.
    pub runs: Vec<Run>,
    pub notes: Vec<String>,
}

/// Which work a question is about.
#[derive(Default)]
pub struct Filter {
    pub namespace: Option<String>,
    /// Empty for any.
    pub queues: Vec<String>,
    pub users: Vec<String>,
}

impl Filter {
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
    }

    pub fn admits(&self, namespace: &str, queue: &str, user: Option<&str>) -> bool {
        self.covers(namespace)
            && (self.queues.is_empty() || self.queues.iter().any(|wanted| wanted == queue))
            && (self.users.is_empty() || self.users.contains(&user_name(namespace, user)))
    }
}

/// These queues, and those that are below them today.
pub fn with_those_below(names: &[String], snapshot: &Snapshot) -> Vec<String> {
    let links = Vec::from_iter(snapshot.all(QUEUE).map(|it| (&it.name, it.value()["spec"]["parent"].take())));
    let mut all = names.to_vec();
    while let Some((child, _)) =
        links.iter().find(|(child, parent)| all.iter().any(|it| parent == it) && !all.contains(child))
    {
        all.push((*child).clone());
    }
    all
}

/// Where the user is not known, the namespace stands in.
pub fn user_name(namespace: &str, user: Option<&str>) -> String {
    user.filter(|name| !name.is_empty()).map_or_else(|| format!("namespace:{namespace}"), Into::into)
}

/// Whether the kind says what is under way.
fn shows_work(kind: Resource) -> bool {
    kind == Resource::POD || OwnerKind::of(kind).is_some_and(|owner| owner.is_intermediate)
}

/// Reads these kinds of record, and what shows the runs that are under way.
pub async fn capture(
    reader: &Reader,
    records: &[Resource],
    scope: Option<&str>,
    home: &str,
) -> anyhow::Result<Snapshot> {
    ensure_installed(reader, records).await?;
    let mut snapshot =
        reader.capture(kinds::all().filter(|kind| shows_work(*kind) || records.contains(kind)), scope, home).await?;
    if snapshot.all(Resource::POD).any(is_operators) {
        let owners = kinds::all().filter(|kind| is_owner(*kind) && !shows_work(*kind));
        snapshot.extend(reader.capture(owners, scope, home).await?);
    }
    Ok(snapshot)
}

fn is_owner(kind: Resource) -> bool {
    owner_resource(kind.api_version, kind.kind).is_some()
}

/// Whether the name of a pod's workload may be that of an operator's object.
fn is_operators(pod: &Object) -> bool {
    let Ok(Some(Event::Pod(pod))) = pod.event() else { return false };
    let is_labelled = || operator_kinds().filter_map(|kind| kind.pod_label).any(|key| pod.labels.get(key).is_some());
    pod.admitted().is_some() && (pod.controller().is_some_and(Owner::is_operators) || is_labelled())
}

/// A list would not tell: to a user without the right, a kind that does not exist looks forbidden.
pub async fn ensure_installed(reader: &Reader, records: &[Resource]) -> anyhow::Result<()> {
    let served = reader.api.get_json("discovery", &GANG_RUN.discovery_path()).await;
    let served = served.context("cannot find out whether the cluster keeps records of runs")?.unwrap_or_default();
    let is_missing = |kind: &&Resource| !items(&served["resources"]).iter().any(|it| it["name"] == kind.plural);
    let missing: Vec<String> = records.iter().filter(is_missing).map(|kind| kind.full_name()).collect();
    ensure!(
        missing.is_empty(),
        "this cluster keeps no records of runs: it has no {}. An administrator can add the CRDs with \
         `muster crds | kubectl apply --server-side -f -`",
        missing.join(" or ")
    );
    Ok(())
}

/// The spec of each object of this kind that `read` accepts. The others are named in a note.
pub(super) fn specs<'a, Spec: DeserializeOwned, T>(
    snapshot: &'a Snapshot,
    kind: Resource,
    filter: &Filter,
    notes: &mut Vec<String>,
    read: impl Fn(&'a Object, Spec) -> Result<T, String>,
) -> Vec<T> {
    let (mut found, mut bad, mut first_fault) = (Vec::new(), Vec::new(), None);
    for object in snapshot.all(kind).filter(|object| filter.covers(&object.namespace)) {
        let spec = serde_path_to_error::deserialize(object.value()["spec"].take()).map_err(|error| error.to_string());
        match spec.and_then(|spec| read(object, spec)) {
            Ok(item) => found.push(item),
            Err(fault) => {
                bad.push(format!("{}/{}", object.namespace, object.name));
                first_fault.get_or_insert(fault);
            }
        }
    }
    notes.extend(first_fault.map(|fault| {
        let (count, names) = (counted(bad.len(), kind.kind), some_of(&bad));
        limits::brief(format!("left out {count} that cannot be read, {names}: {fault}"))
    }));
    found
}

impl Records {
    /// It fails where no GangRun could be listed, since an empty answer would mislead.
    pub fn of(snapshot: &Snapshot, filter: &Filter) -> anyhow::Result<Self> {
        let mut notes = snapshot.unread();
        let is_blind = snapshot.gaps.iter().any(|gap| gap.resource == GANG_RUN.full_name() && gap.namespace.is_some());
        ensure!(!is_blind, "{}", notes.join("; "));
        let mut runs = specs(snapshot, GANG_RUN, filter, &mut notes, Run::recorded);
        // Pods may outlast their run's record, and are read before it.
        let latest: Map<(&str, &str), Time> = runs.iter().fold(Map::default(), |mut latest, run| {
            let start = latest.entry((&*run.namespace, &*run.spec.pod_group)).or_default();
            *start = run.spec.start_time.max(*start);
            latest
        });
        let mut unrecorded = under_way(snapshot)?;
        unrecorded.retain(|Run { namespace, spec, .. }| {
            latest.get(&(&**namespace, &*spec.pod_group)).is_none_or(|start| *start + ROUNDING < spec.start_time)
        });
        runs.extend(unrecorded);
        runs.retain(|run| filter.admits(&run.namespace, &run.spec.queue, run.spec.user.as_deref()));
        runs.sort_by(|one, other| one.order().cmp(&other.order()));
        Ok(Self { runs, notes })
    }
}

impl Run {
    pub(super) fn recorded(object: &Object, mut spec: GangRunSpec) -> Result<Self, String> {
        spec.start_time = limits::time(spec.start_time);
        spec.submit_time = limits::time(spec.submit_time).min(spec.start_time);
        spec.end_time = limits::time(spec.end_time).max(spec.start_time);
        Ok(Self { namespace: object.namespace.clone(), record: Some(object.name.clone()), spec, stays: Vec::new() })
    }

    fn order(&self) -> (Time, &str, &str) {
        (self.spec.start_time, &self.namespace, &self.spec.pod_group)
    }
}

fn under_way(snapshot: &Snapshot) -> anyhow::Result<Vec<Run>> {
    let objects = snapshot.objects.iter().filter(|object| shows_work(object.resource) || is_owner(object.resource));
    let decoded = objects.filter_map(|object| object.event().map(|event| Some((object, event?))).transpose());
    let events: Vec<(&Object, Event)> = decoded.collect::<Result<_, _>>()?;
    let mut makers: Map<&Uid, &Owner> = Map::default();
    let mut gangs: BTreeMap<(&str, &Uid, Time), Vec<Member>> = BTreeMap::new();
    let mut lineage = Lineage::default();
    for (object, event) in &events {
        lineage.add(event);
        match event {
            Event::Workload(workload) if shows_work(object.resource) => {
                makers.extend(workload.controller.as_ref().map(|it| (&workload.id.uid, it)))
            }
            Event::Pod(pod) => {
                if let Some((stamp, admitted)) = pod.stamp.as_ref().zip(pod.admitted()) {
                    let key = (&*pod.id.namespace, &stamp.group, RunId::of(pod, admitted).started);
                    gangs.entry(key).or_default().push((bind_time(object).unwrap_or(pod.created), pod));
                }
            }
            _ => {}
        }
    }
    let run = |((namespace, _, started), members): ((&str, _, Time), Vec<Member>)| {
        let live: Vec<&PodInfo> = members.iter().map(|(_, pod)| *pod).filter(|pod| pod.is_live()).collect();
        let admitted = live.first()?.admitted()?;
        let spec = so_far(admitted, &live, &makers, &lineage, snapshot.taken);
        let stays = stays(admitted, members, started..spec.end_time);
        Some(Run { namespace: namespace.to_owned(), record: None, spec, stays })
    };
    Ok(gangs.into_iter().filter_map(run).collect())
}

/// A pod, after the time of its bind.
type Member<'a> = (Time, &'a PodInfo);

fn bind_time(pod: &Object) -> Option<Time> {
    let pod = pod.value();
    let conditions = items(&pod["status"]["conditions"]);
    let bound = conditions.iter().find(|it| it["type"] == "PodScheduled" && it["status"] == "True")?;
    text(&bound["lastTransitionTime"]).parse().ok().map(limits::time)
}

/// How many members the requests in a mark are of. Where members have taken up the work alone, it is the first of them.
fn marked(admitted: &Admitted) -> usize {
    if admitted.resumed.is_some() { 1 } else { admitted.quorum.max(1) }
}

/// As in a record, the quorum counts from when it took its room, and a later member from its bind.
fn stays(admitted: &Admitted, mut members: Vec<Member>, run: Range<Time>) -> Vec<Stay> {
    members.sort_by_key(|(bound, _)| *bound);
    // Only the mark has the devices that claims bring.
    let is_claimed = |name: &Text| members.iter().all(|(_, pod)| pod.shape.requests.get(name) == 0);
    let units = |name: &Text, amount: Amount| amount as f64 / if **name == *CPU { 1000.0 } else { 1.0 };
    let claimed = admitted.requests.iter().filter(|(name, _)| is_claimed(name));
    let claimed: Vec<_> =
        claimed.map(|(name, all)| (name.clone(), units(name, all) / marked(admitted) as f64)).collect();
    let stay = |(index, (bound, pod)): (usize, &Member)| {
        let is_of_quorum = index < marked(admitted) && pod.created <= run.start;
        let start = if is_of_quorum { run.start } else { run.start.max(*bound) };
        let deleted = pod.gone_by.map(|time| time - TimeDelta::seconds(pod.grace.into()));
        let exited = pod.exit.as_ref().and_then(|exit| exit.finished);
        let end = if pod.is_live() { run.end } else { deleted.into_iter().chain(exited).min()?.min(run.end) };
        let requested = pod.shape.requests.iter().map(|(name, amount)| (name.clone(), units(name, amount)));
        Some(Stay { times: start..end, amounts: requested.chain(claimed.iter().cloned()).collect() })
    };
    members.iter().enumerate().filter_map(stay).collect()
}

/// What the record would say if the run ended `now`.
fn so_far(
    admitted: &Admitted,
    members: &[&PodInfo],
    makers: &Map<&Uid, &Owner>,
    lineage: &Lineage,
    now: Time,
) -> GangRunSpec {
    let first = members.iter().min_by_key(|pod| (pod.created, &pod.id.name)).expect("a run is found by its members");
    let workload = first.controller().map(|owner| makers.get(&owner.uid).copied().unwrap_or(owner));
    let workload = lineage.top_of(first, &admitted.name).or(workload);
    let (mut all, mut largest) = (Resources::default(), Resources::default());
    for pod in members {
        all.add(&pod.shape.requests, 1);
        largest.raise_to(&pod.shape.requests);
    }
    // Only the mark has the members that have succeeded, and the devices that claims bring.
    let marked = marked(admitted);
    let (size, started) = (members.len().max(marked), RunId::of(first, admitted).started);
    let mut claimed = Resources::default();
    for (name, amount) in admitted.requests.iter().filter(|(name, _)| all.get(name) == 0) {
        largest.add_one(name, (amount + marked as Amount - 1) / marked as Amount);
        claimed.add_one(name, amount * size as Amount / marked as Amount);
    }
    all.add(&claimed, 1);
    all.raise_to(&admitted.requests);
    let spelled = |resources: &Resources| {
        let asked = resources.iter().filter(|(name, _)| ***name != *PODS);
        asked.map(|(name, amount)| (name.to_string(), spell(name, amount))).collect()
    };
    let selector = &first.shape.node_selector;
    let is_shared = members.iter().all(|pod| pod.shape.node_selector == *selector);
    let labels = selector.0.iter().filter(|_| is_shared).filter_map(|(key, test)| match test {
        Test::In(values) => Some((key.to_string(), values.first()?.to_string())),
        _ => None,
    });
    let nodes: BTreeSet<String> = members.iter().filter_map(|pod| Some(pod.node.as_deref()?.to_owned())).collect();
    let images: BTreeSet<u64> = members.iter().map(|pod| pod.image).collect();
    let count = |members: usize| i32::try_from(members).unwrap_or(i32::MAX);
    GangRunSpec {
        pod_group: admitted.name.to_string(),
        workload: workload.map(|owner| WorkloadName { kind: owner.kind.to_string(), name: owner.name.to_string() }),
        user: first.user.as_deref().map(Into::into),
        queue: admitted.queue.to_string(),
        priority: admitted.priority,
        min_member: count(admitted.quorum),
        members: count(size),
        resources: spelled(&all),
        resource_hours: BTreeMap::new(),
        member_resources: spelled(&largest),
        node_selector: labels.collect(),
        nodes: nodes.into_iter().collect(),
        submit_time: admitted.submitted(first.created).min(started),
        start_time: started,
        end_time: now.max(started),
        end_time_estimated: false,
        max_runtime: admitted.max_runtime.and_then(|length| length.to_std().ok()).map(|it| format!("{it:?}")),
        outcome: RUNNING.to_owned(),
        cause: None,
        evicted_by: None,
        stem: stem_of(workload.map_or(&admitted.name, |owner| &owner.name)).to_owned(),
        image_hash: format!("{:x}", images.into_iter().fold(0, u64::wrapping_add)),
    }
}
