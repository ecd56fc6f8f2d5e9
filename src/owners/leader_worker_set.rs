//! LeaderWorkerSet: a gang for each replica, revision and leader pod. The workers' StatefulSet is that pod's.

use std::any::Any;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::blueprint::{Attempts, Blueprint, Role};
use super::fields::{Labels, annotation, count, labels};
use super::preview::{PodSet, Preview, Stage, child, pod_reference, reference};
use super::rule::ByRoles;
use super::template::{essentials, make_exclusive};
use crate::api::layout::{LaterMembers, Layout, Part};
use crate::api::limits::{MEMBERS, WHAT_IF_PODS, brief};
use crate::api::owners::{LEADER_WORKER_SET_NAME as NAME, STATEFUL_SET, WORKER_INDEX};
use crate::json::text;
use crate::scheduling::model::{DerivedGang, GangRule, PodInfo, Text, Uid};

pub const FIELDS: &str =
    "spec.replicas spec.startupPolicy spec.leaderWorkerTemplate.size spec.leaderWorkerTemplate.subGroupPolicy";
pub const TEMPLATES: &str = "spec.leaderWorkerTemplate.leaderTemplate spec.leaderWorkerTemplate.workerTemplate";

pub const EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";
pub const SUBGROUP_EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology";
const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const GROUP_KEY: &str = "leaderworkerset.sigs.k8s.io/group-key";
const REVISION: &str = "leaderworkerset.sigs.k8s.io/template-revision-hash";
const SUBGROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/subgroup-index";
const SUBGROUP_KEY: &str = "leaderworkerset.sigs.k8s.io/subgroup-key";

#[derive(Debug, PartialEq)]
pub struct Groups {
    spec: Spec,
    /// For the pods that have the size in the spec.
    current: ByRoles,
}

#[derive(Debug, PartialEq)]
struct Spec {
    /// Only what a rule reads of its metadata.
    object: Value,
    replicas: u32,
    size: u32,
    /// The leader's, and the workers'.
    templates: [Value; 2],
    /// Workers are made only once their leader is bound or ready.
    workers_wait: bool,
    exclusive: Option<String>,
    subgroups: Option<Subgroups>,
}

#[derive(Debug, PartialEq)]
struct Subgroups {
    size: u32,
    has_leader: bool,
    exclusive: Option<String>,
}

impl Subgroups {
    /// Of the pod with this worker index, in a group of `size`.
    fn index(&self, size: u32, worker: u32) -> Option<u32> {
        let leader_is_extra = (size - 1).is_multiple_of(self.size) && !size.is_multiple_of(self.size);
        let position = if leader_is_extra { worker.saturating_sub(1) } else { worker };
        (worker > 0 || self.has_leader).then_some(position / self.size)
    }

    /// How many pods each has.
    fn sizes(&self, size: u32) -> BTreeMap<u32, u32> {
        let mut sizes = BTreeMap::new();
        (0..size).filter_map(|worker| self.index(size, worker)).for_each(|it| *sizes.entry(it).or_default() += 1);
        sizes
    }
}

impl Spec {
    fn read(object: &Value, template: fn(&Value) -> Value) -> Result<Self, String> {
        let (group, metadata) = (&object["spec"]["leaderWorkerTemplate"], &object["metadata"]);
        let positive = |path: &str| match count(object, path)? {
            Some(0) => Err(format!("{path}: 0 is not at least 1")),
            count => Ok(count),
        };
        let subgroups = positive("spec.leaderWorkerTemplate.subGroupPolicy.subGroupSize")?.map(|size| Subgroups {
            size,
            has_leader: group["subGroupPolicy"]["subGroupPolicyType"] != "LeaderExcluded",
            exclusive: annotation(object, SUBGROUP_EXCLUSIVE).map(str::to_owned),
        });
        let leader = Some(&group["leaderTemplate"]).filter(|it| it.is_object()).unwrap_or(&group["workerTemplate"]);
        let exclusive = annotation(object, EXCLUSIVE).map(str::to_owned);
        let mut kept = essentials(object)["metadata"].take();
        (kept["name"], kept["uid"]) = (metadata["name"].clone(), metadata["uid"].clone());
        Ok(Self {
            object: json!({"metadata": kept}),
            replicas: count(object, "spec.replicas")?.unwrap_or(1),
            size: positive("spec.leaderWorkerTemplate.size")?.unwrap_or(1),
            templates: [leader, &group["workerTemplate"]].map(template),
            workers_wait: exclusive.is_some() || object["spec"]["startupPolicy"] == "LeaderReady",
            exclusive,
            subgroups,
        })
    }

    fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    fn rule(&self, size: u32) -> Result<ByRoles, String> {
        let role = |name: &str, labels, template: &Value, size| Role {
            name: name.to_owned(),
            labels,
            template: template.clone(),
            size,
            ..Role::default()
        };
        let blueprint = Blueprint {
            roles: vec![
                role("leader", labels([(WORKER_INDEX, "0")]), &self.templates[0], 1),
                role("worker", Labels::new(), &self.templates[1], size - 1),
            ],
            labels: labels([(NAME, self.name())]),
            gang_keys: vec![GROUP_INDEX.to_owned()],
            attempts: Attempts::Lead(vec![REVISION.to_owned()]),
            quorum: None,
        };
        let later_members = self.later_members(&blueprint, size);
        let layout = Layout { parts: self.parts(&blueprint, size), later_members, ..Layout::default() };
        ByRoles::with_layout(&self.object, &blueprint, |_| (size, layout.clone()))
    }

    /// `replica` is the whole gang. Within it are `leader` and `worker`, or else `subgroup`.
    fn parts(&self, blueprint: &Blueprint, size: u32) -> Vec<Part> {
        let mut parts: Vec<Part> = blueprint.roles.iter().map(Role::part).collect();
        if let Some(subgroups) = self.subgroups.as_ref().filter(|_| size > 1) {
            let sizes = subgroups.sizes(size);
            parts.truncate(usize::from(!subgroups.has_leader));
            parts.push(Part {
                name: "subgroup".to_owned(),
                match_labels: blueprint.labels.clone(),
                replica_keys: vec![SUBGROUP_INDEX.to_owned()],
                min_member: sizes.values().min().map(|least| *least as i32),
                min_replicas: Some(sizes.len() as i32),
                require_topology: subgroups.exclusive.clone(),
                exclusive: subgroups.exclusive.is_some(),
                ..Part::default()
            });
        }
        parts.iter_mut().for_each(|part| part.parent = Some("replica".to_owned()));
        parts.insert(
            0,
            Part { name: "replica".to_owned(), require_topology: self.exclusive.clone(), ..Part::default() },
        );
        parts
    }

    /// No label sets the workers apart from their leader, so it is counted as one of them that exists.
    fn later_members(&self, blueprint: &Blueprint, size: u32) -> Vec<LaterMembers> {
        if !self.workers_wait || size == 1 {
            return Vec::new();
        }
        let workers = blueprint.roles[1].later_members(&Labels::new());
        let workers = LaterMembers { match_labels: blueprint.labels.clone(), ..workers };
        let Some(subgroups) = &self.subgroups else {
            return vec![LaterMembers { count: size as i32, min_created: Some(1), ..workers }];
        };
        let sizes = subgroups.sizes(size);
        if sizes.values().all(|pods| *pods == subgroups.size) {
            let (replica_key, replicas) = (Some(SUBGROUP_INDEX.to_owned()), Some(sizes.len() as i32));
            return vec![LaterMembers { count: subgroups.size as i32, replica_key, replicas, ..workers }];
        }
        let of_subgroup = |(index, pods): (u32, u32)| {
            let mut own = LaterMembers { name: format!("subgroup-{index}"), count: pods as i32, ..workers.clone() };
            own.match_labels.insert(SUBGROUP_INDEX.to_owned(), index.to_string());
            own
        };
        sizes.into_iter().map(of_subgroup).collect()
    }
}

impl Groups {
    pub fn read(object: &Value) -> Result<Self, String> {
        let spec = Spec::read(object, essentials)?;
        Ok(Self { current: spec.rule(spec.size)?, spec })
    }
}

impl GangRule for Groups {
    fn gang_of(&self, pod: &PodInfo, lead: &Uid) -> Result<Option<DerivedGang>, Text> {
        // Without the operator's webhook nothing says which replica a leader is of.
        if pod.labels.get(GROUP_INDEX).is_none() {
            return Ok(None);
        }
        let gang = match pod.stated_size.filter(|size| *size > 0 && *size != self.spec.size) {
            None => self.current.gang_of(pod, lead)?,
            Some(size) => {
                MEMBERS.check("the size of the pod's group", size as usize)?;
                self.spec.rule(size).map_err(brief)?.gang_of(pod, lead)?
            }
        };
        // No other form has a group for each leader pod.
        Ok(gang.map(|gang| DerivedGang { overrules_forms: true, ..gang }))
    }

    fn replaces(&self, pod: &PodInfo) -> bool {
        pod.labels
            .get(GROUP_INDEX)
            .and_then(|index| index.parse::<u32>().ok())
            .is_some_and(|it| it < self.spec.replicas)
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

pub fn preview(object: &Value, into: &mut Preview) -> Result<(), String> {
    let spec = Spec::read(object, Value::clone)?;
    WHAT_IF_PODS.check("spec.replicas times the size", spec.replicas as usize * spec.size as usize)?;
    let parallel = json!({"podManagementPolicy": "Parallel"});
    let leaders = child(object, STATEFUL_SET, &Value::Null, &parallel);
    let mut stage = Stage::default();
    for group in 0..spec.replicas {
        let leader = format!("{}-{group}", spec.name());
        let mut workers = child(&leaders, STATEFUL_SET, &json!({"name": leader}), &parallel);
        workers["metadata"]["ownerReferences"] = pod_reference(&into.pod_uid(&leader), &leader);
        let mut names: BTreeMap<(bool, Option<u32>), Vec<String>> = BTreeMap::new();
        for worker in 0..if spec.workers_wait { 1 } else { spec.size } {
            let subgroup = spec.subgroups.as_ref().and_then(|it| it.index(spec.size, worker));
            let name = if worker == 0 { leader.clone() } else { format!("{leader}-{worker}") };
            names.entry((worker > 0, subgroup)).or_default().push(name);
        }
        for ((is_worker, subgroup), names) in names {
            let index = group.to_string();
            let mut labels =
                labels([(NAME, spec.name()), (GROUP_INDEX, &index), (GROUP_KEY, &leader), (REVISION, "new")]);
            labels.extend((!is_worker).then(|| (WORKER_INDEX.to_owned(), "0".to_owned())));
            let mut additions = Value::Null;
            spec.exclusive.iter().for_each(|topology| make_exclusive(&mut additions, GROUP_KEY, &leader, topology));
            if let Some((subgroup, policy)) = subgroup.zip(spec.subgroups.as_ref()) {
                let key = format!("{leader}-{subgroup}");
                policy.exclusive.iter().for_each(|it| make_exclusive(&mut additions, SUBGROUP_KEY, &key, it));
                labels.extend([(SUBGROUP_INDEX.to_owned(), subgroup.to_string()), (SUBGROUP_KEY.to_owned(), key)]);
            }
            let owner = reference(if is_worker { &workers } else { &leaders });
            let template = spec.templates[usize::from(is_worker)].clone();
            stage.pods.push(PodSet { template, labels, additions, owner, names });
        }
        into.owners.push(workers);
    }
    into.owners.push(leaders);
    into.stages.push(stage);
    Ok(())
}
