//! The scheduling state of a cluster at one moment, for the command line to reason about or to replay offline.
//!
//! A snapshot is a list of Kubernetes objects, stripped to the fields in [`kinds`]. They go through the server's own
//! decoders, so a file stays readable for as long as those objects do.

mod capture;
mod fault;
pub mod kinds;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

pub(crate) use capture::Reader;

use crate::api::autoscalers::PROVISIONING_REQUEST;
use crate::api::owners::{configure, configured, owner_resource};
use crate::api::queue::ServerFlags;
use crate::api::resources::{FLAVOR, POD_GROUP, QUEUE};
use crate::api::{duration, limits, names};
use crate::decode::{self, CLAIM_KINDS, DIALECTS};
use crate::files;
use crate::k8s::Resource;
use crate::scheduling::model::{ClaimKind, DEFAULT_QUEUE, Set, Shape, Shared, Text, Time, Uid};
use crate::scheduling::{Event, Settings};

/// The version of the file format. A later release adds fields, or another version beside this one.
const FORMAT: &str = "muster.dev/v1";

/// The field that a snapshot adds to a pod to name what the planner does not model, such as volumes. It is needed
/// because the pod's own fields for those things are stripped.
const UNMODELLED: &str = "unmodelled";

#[derive(Clone, Default)]
pub struct Snapshot {
    pub(crate) taken: Time,
    /// The `schedulerName`s that the user has said are Muster's.
    pub(crate) schedulers: Vec<String>,
    /// The server's `--max-schedule-time`, if the user has said what it is.
    pub(crate) max_schedule_time: Option<TimeDelta>,
    /// The user has said that the server has `--no-learned-run-times`.
    pub(crate) no_learned_run_times: bool,
    /// The server's `--provisioning-class`, if the user has said what it is.
    pub(crate) provisioning_class: Option<String>,
    /// The user has said that the server has `--auto-gangs`. The default Queue may say so too.
    pub(crate) auto_gangs: bool,
    pub objects: Vec<Object>,
    pub(crate) gaps: Vec<Gap>,
    /// Its maker chose to read only some kinds, or one namespace. Such a snapshot is never saved.
    pub(crate) is_partial: bool,
    /// The kinds of claim of which it has every object. No claim of another kind is taken to be missing.
    complete_claims: Vec<String>,
    /// For each list that was read, the path that watches on from it.
    lists: Vec<(Resource, String)>,
}

/// A stripped object. It is kept as text, which takes less memory than a tree.
#[derive(Clone)]
pub struct Object {
    pub(crate) resource: Resource,
    pub(crate) namespace: String,
    pub(crate) name: String,
    json: Box<RawValue>,
    /// The file that it was read from, and its index among the items.
    origin: Option<(Text, usize)>,
}

/// A list that the user has no right to read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gap {
    pub(crate) resource: String,
    /// Absent for the whole cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct File<Item> {
    api_version: String,
    kind: String,
    taken_at: Time,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    scheduler_names: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_schedule_time: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    no_learned_run_times: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    provisioning_class: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    auto_gangs: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    owner_kinds: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unread: Vec<Gap>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    complete_claims: Vec<String>,
    items: Vec<Item>,
}

/// What the server has written on the default Queue.
fn server_flags(queue: &Value) -> ServerFlags {
    ServerFlags::deserialize(&queue["status"]["server"]).unwrap_or_default()
}

/// Takes over the server's `--owner-kind`s, unless the user has given some.
fn learn_kinds(descriptions: &[String]) -> anyhow::Result<()> {
    let descriptions: Result<Vec<_>, String> = descriptions.iter().map(|text| text.parse()).collect();
    descriptions.and_then(|all| configure(&all)).map_err(anyhow::Error::msg)
}

impl Object {
    pub fn new(resource: Resource, object: &Value) -> Self {
        let mut kept = kinds::strip(resource, object);
        if resource == Resource::POD {
            let found = || decode::pod(&object.to_string()).ok()?.1.shape.unmodelled.clone();
            if let Some(what) = object[UNMODELLED].as_str().map(Text::from).or_else(found) {
                kept[UNMODELLED] = (*what).into();
            }
        }
        let [namespace, name] =
            ["namespace", "name"].map(|key| kept["metadata"][key].as_str().unwrap_or("").to_owned());
        Self { resource, namespace, name, json: to_raw_value(&kept).expect("a value is JSON"), origin: None }
    }

    pub(crate) fn value(&self) -> Value {
        serde_json::from_str(self.json.get()).expect("it was written from a value")
    }

    pub(crate) fn has_resource_claims(&self) -> bool {
        self.json.get().contains("\"resourceClaims\":")
    }

    /// What a watch would tell the core. Some kinds are only for the command line.
    pub(crate) fn event(&self) -> anyhow::Result<Option<Event>> {
        let name = format!("{}/{}", self.namespace, self.name);
        self.decode().map_err(|error| {
            let origin = self.origin.as_ref().map(|(file, index)| format!("{file}: items[{index}], "));
            let fault = fault::describe(self.json.get(), &error);
            anyhow!("{}{} {}: {fault}", origin.unwrap_or_default(), self.resource.kind, name.trim_start_matches('/'))
        })
    }

    fn decode(&self) -> serde_json::Result<Option<Event>> {
        let json = self.json.get();
        if let Some(dialect) = DIALECTS.iter().find(|dialect| dialect.resource == self.resource) {
            return Ok(Some(Event::Group(Box::new(dialect.decode(json)?.0))));
        }
        if owner_resource(self.resource.api_version, self.resource.kind).is_some() {
            return Ok(Some(Event::Workload(crate::owners::workload(self.resource, json)?.1)));
        }
        if let Some(kind) = decode::ReferentKind::of(self.resource) {
            let (key, _, referent) = kind.decode(json)?;
            return Ok(Some(Event::Referent(key, Some(referent))));
        }
        if let Some(kind) = kinds::claim_kind(self.resource) {
            return Ok(Some(decode::claim(kind, json)?.2));
        }
        Ok(Some(match self.resource.kind {
            "Node" => decode::node(json)?.2,
            "Namespace" => decode::namespace(json)?.2,
            "PriorityClass" => decode::priority_class(json)?.2,
            "Queue" => decode::queue(json)?.2,
            "Flavor" => decode::flavor(json)?.2,
            "NodeBooking" => serde_json::from_str::<decode::RawCustom>(json)?.booking_event(),
            "ProvisioningRequest" => decode::autoscalers::request(json)?.2,
            "GangRun" => decode::Record::parse(json)?.event(),
            "PodDisruptionBudget" => decode::budget(json)?.2,
            "Pod" => {
                #[derive(Deserialize)]
                struct Extra {
                    unmodelled: Option<Text>,
                }
                let mut pod = decode::pod(json)?.1;
                if let Extra { unmodelled: unmodelled @ Some(_) } = serde_json::from_str(json)? {
                    pod.shape = Shared::new(Shape { unmodelled, ..(*pod.shape).clone() });
                }
                Event::Pod(Box::new(pod))
            }
            _ => return Ok(None),
        }))
    }
}

impl Snapshot {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        Self::parse(&files::name_of(path), &files::text(path)?)
    }

    /// Kinds and fields that a later release has added are passed over.
    pub fn parse(name: &str, text: &str) -> anyhow::Result<Self> {
        let mut documents = files::parse(name, text)?;
        let Some(files::Document { origin, value }) = documents.pop().filter(|it| it.value["kind"] == "Snapshot")
        else {
            bail!("{name} is not a snapshot; make one with `muster snapshot`");
        };
        ensure!(documents.is_empty(), "{origin}: a snapshot must be the only document in its file");
        let version = &value["apiVersion"];
        ensure!(version == FORMAT, "{origin}: this Muster reads snapshots of {FORMAT}, not {version}; upgrade it");
        let file: File<Value> = serde_path_to_error::deserialize(value).context(origin.clone())?;
        learn_kinds(&file.owner_kinds).with_context(|| format!("{origin}: ownerKinds"))?;
        let (mut objects, file_name) = (Vec::new(), Text::from(name));
        for (index, item) in file.items.into_iter().enumerate() {
            ensure!(item["metadata"].is_object(), "{origin}: items[{index}] has no metadata");
            if let Some(resource) = kinds::of(&item) {
                objects.push(Object { origin: Some((file_name.clone(), index)), ..Object::new(resource, &item) });
            }
        }
        let (taken, schedulers) = (limits::time(file.taken_at), file.scheduler_names);
        let max_schedule_time = file.max_schedule_time.as_deref().map(duration::parse_delta).transpose();
        let max_schedule_time = max_schedule_time.with_context(|| format!("{origin}: maxScheduleTime"))?;
        Ok(Self {
            taken,
            schedulers,
            max_schedule_time,
            no_learned_run_times: file.no_learned_run_times,
            provisioning_class: file.provisioning_class,
            auto_gangs: file.auto_gangs,
            objects,
            gaps: file.unread,
            is_partial: false,
            complete_claims: file.complete_claims,
            lists: Vec::new(),
        })
    }

    /// The file, as JSON with an object to a line.
    pub fn to_json(&self) -> String {
        let empty: File<Value> = File {
            api_version: FORMAT.to_owned(),
            kind: "Snapshot".to_owned(),
            taken_at: self.taken,
            scheduler_names: self.schedulers.clone(),
            max_schedule_time: self.max_schedule_time.and_then(|it| it.to_std().ok()).map(|it| format!("{it:?}")),
            no_learned_run_times: self.no_learned_run_times,
            provisioning_class: self.provisioning_class.clone(),
            auto_gangs: self.auto_gangs,
            owner_kinds: configured(),
            unread: self.gaps.clone(),
            complete_claims: self.complete_claims.clone(),
            items: Vec::new(),
        };
        let head = serde_json::to_string(&empty).expect("a snapshot is plain data");
        let items: Vec<&str> = self.objects.iter().map(|object| object.json.get()).collect();
        format!("{}\n{}\n]}}\n", head.trim_end_matches("]}"), items.join(",\n"))
    }

    /// Adds what has been read of other kinds.
    pub(crate) fn extend(&mut self, part: Self) {
        self.objects.extend(part.objects);
        self.gaps.extend(part.gaps);
        self.complete_claims.extend(part.complete_claims);
        self.lists.extend(part.lists);
    }

    pub(crate) fn all(&self, kind: Resource) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |object| object.resource == kind)
    }

    /// `namespace` is empty for a kind that has none.
    pub(crate) fn get(&self, kind: Resource, namespace: &str, name: &str) -> Option<Value> {
        self.all(kind).find(|object| object.name == name && object.namespace == namespace).map(Object::value)
    }

    /// Whether it has all that the core needs to decide as the server does.
    pub(crate) fn is_replayable(&self) -> bool {
        let lacks = |kind: &Resource| self.gaps.iter().any(|gap| gap.resource == kind.full_name());
        let has_flavor_quota = || self.all(QUEUE).any(|queue| queue.value()["spec"]["flavors"].is_object());
        !(self.is_partial || kinds::ESSENTIAL.iter().any(lacks) || lacks(&FLAVOR) && has_flavor_quota())
    }

    /// Whether no PodGroup could be read, so that a list of gangs would mislead.
    pub(crate) fn is_blind(&self) -> bool {
        self.gaps.iter().any(|gap| gap.resource == POD_GROUP.full_name() && gap.namespace.is_some())
    }

    /// What could not be read and the right that it takes, a sentence for each scope.
    pub(crate) fn unread(&self) -> Vec<String> {
        let scopes: BTreeSet<&Option<String>> = self.gaps.iter().map(|gap| &gap.namespace).collect();
        let sentence = |scope: &Option<String>| {
            let resources: Vec<&str> =
                self.gaps.iter().filter(|gap| gap.namespace == *scope).map(|gap| &*gap.resource).collect();
            let (place, role) = match scope {
                Some(namespace) => (format!("in namespace {namespace}"), "Role"),
                None => ("across the cluster".to_owned(), "ClusterRole"),
            };
            format!("could not read {} {place}: that needs the verb list in a {role}", resources.join(", "))
        };
        scopes.into_iter().map(sentence).collect()
    }

    /// Every object as the core's watches would deliver it. [`Event::Synced`] is left to the caller.
    pub fn events(&self) -> anyhow::Result<Vec<Event>> {
        let decoded = self.objects.iter().filter_map(|object| object.event().transpose());
        let mut events = self.folded_use().map(Ok).into_iter().chain(decoded).collect::<anyhow::Result<Vec<_>>>()?;
        let mut named: BTreeSet<Uid> = BTreeSet::new();
        let mut present: Set<Uid> = Set::default();
        for event in &events {
            let owner = match event {
                Event::Pod(pod) => pod.controller(),
                Event::Workload(workload) => {
                    present.insert(workload.id.uid.clone());
                    workload.controller.as_ref()
                }
                _ => None,
            };
            if let Some(owner) = owner.filter(|owner| owner.can_declare()) {
                named.insert(owner.uid.clone());
            }
        }
        events.extend(named.into_iter().filter(|uid| !present.contains(uid)).map(Event::WorkloadGone));
        let complete = CLAIM_KINDS.iter().filter(|(_, resource)| self.has_every(*resource));
        events.extend(complete.map(|(kind, _)| Event::ClaimsListed(*kind, true)));
        events.extend(self.provisioning_class().map(|_| Event::NodeRequestsServed(true)));
        Ok(events)
    }

    /// As the user has said, or else that of Muster's latest ProvisioningRequest.
    pub(crate) fn provisioning_class(&self) -> Option<Text> {
        let ours = self.all(PROVISIONING_REQUEST).filter_map(|object| match object.decode() {
            Ok(Some(Event::NodeRequest(_, _, request))) => request,
            _ => None,
        });
        self.provisioning_class.as_deref().map(Text::from).or_else(|| Some(ours.max_by_key(|it| it.created)?.class))
    }

    /// What the daily totals add to recent use, if there are any.
    fn folded_use(&self) -> Option<Event> {
        let mut days = self.all(crate::api::resources::DAILY_USAGE).peekable();
        days.peek()?;
        let mut folded = decode::FoldedUse::new(self.taken);
        days.for_each(|day| folded.add(day.json.get()));
        Some(folded.into_event())
    }

    /// Whether a claim of this kind, or an object behind claims, does not exist unless it is here. Slices that were
    /// written by hand or proposed in a file bring devices to a cluster that had none.
    fn has_every(&self, kind: Resource) -> bool {
        let is_dra = |resource: Resource| resource.group() == decode::RESOURCE_CLAIM.group();
        let has_slices =
            || self.objects.iter().any(|it| kinds::claim_kind(it.resource) == Some(ClaimKind::ResourceSlice));
        self.complete_claims.contains(&kind.full_name())
            || is_dra(kind) && self.gaps.iter().all(|gap| gap.resource != kind.full_name()) && has_slices()
    }

    pub(crate) fn has_auto_gangs(&self) -> bool {
        self.auto_gangs || self.get(QUEUE, "", DEFAULT_QUEUE).is_some_and(|queue| server_flags(&queue).auto_gangs)
    }

    /// Most of the server's flags are not in the API. A scheduler counts as Muster's if Muster has bound, gated or woken one
    /// of its pods, or has queued a gang that has members under no other.
    pub fn settings(&self) -> Settings {
        let mut schedulers: Vec<Text> = self.schedulers.iter().map(|name| name.as_str().into()).collect();
        let groups = self.all(POD_GROUP).filter(|group| group.value()["status"]["queuePosition"].is_number());
        let queued: Set<(&str, &str)> = groups.map(|group| (&*group.namespace, &*group.name)).collect();
        let (mut found, mut by_gang) = (BTreeSet::from([Text::from(names::MUSTER)]), BTreeSet::new());
        for object in self.all(Resource::POD).filter(|_| self.schedulers.is_empty()) {
            let Ok((_, pod)) = decode::pod(object.json.get()) else { continue };
            if pod.stamp.is_some() || pod.gated || object.json.get().contains(names::WAKE) {
                found.insert(pod.shape.scheduler.clone());
            }
            let group = pod.declared.as_ref().and_then(|it| Some(it.group.as_ref()?.1.clone()));
            if let Some(group) = group.filter(|name| pod.node.is_none() && queued.contains(&(&*object.namespace, name)))
            {
                by_gang.insert((&object.namespace, group, pod.shape.scheduler.clone()));
            }
        }
        let by_gang: Vec<_> = by_gang.into_iter().collect();
        let unanimous =
            by_gang.chunk_by(|one, other| (one.0, &one.1) == (other.0, &other.1)).filter(|it| it.len() == 1);
        found.extend(unanimous.map(|gang| gang[0].2.clone()));
        if schedulers.is_empty() {
            schedulers.extend(found);
            // Pods that name no scheduler get the first. Where Muster serves another name, that is the one in use.
            schedulers.sort_by_key(|name| **name == *names::MUSTER);
        }
        let usual = Settings {
            learns_run_times: !self.no_learned_run_times,
            auto_gangs: self.has_auto_gangs(),
            ..Settings::default()
        };
        Settings { schedulers, max_schedule_time: self.max_schedule_time.unwrap_or(usual.max_schedule_time), ..usual }
    }
}
