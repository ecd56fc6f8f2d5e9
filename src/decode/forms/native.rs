//! Kubernetes' own groups: the PodGroup of 1.36 and later, and the Workload of 1.35, which has its groups inside it.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Packing, members, node_label};
use crate::api::limits::{NAME, ROLES, brief};
use crate::api::names::POD_GROUP_API;
use crate::api::resources::NATIVE_POD_GROUP;
use crate::decode::custom::RawCustom;
use crate::decode::declaration::object_name;
use crate::decode::hints::extras;
use crate::decode::meta::Meta;
use crate::decode::podgroup_spec::{ForeignSpec, foreign_spec, typed};
use crate::json::{items, text};
use crate::k8s::syntax::is_object_name;
use crate::scheduling::model::{Declaration, GangSpec, Referent, ReferentKey, Text};

/// A pod's `spec.schedulingGroup`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGroup {
    pod_group_name: Option<Text>,
}

/// A pod's `spec.workloadRef`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadRef {
    name: Text,
    pod_group: Text,
    pod_group_replica_key: Text,
}

impl SchedulingGroup {
    pub fn declaration(&self, meta: &Meta) -> Result<Declaration, String> {
        let name = object("spec.schedulingGroup.podGroupName", self.pod_group_name.as_deref().unwrap_or_default())?;
        let group = Some((NATIVE_POD_GROUP.group(), name));
        Ok(Declaration { group, extras: extras(meta)?, ..Declaration::default() })
    }
}

impl WorkloadRef {
    /// Each replica of each of the Workload's groups is a gang, with a PodGroup that Muster makes.
    pub fn declaration(&self, meta: &Meta) -> Result<Declaration, String> {
        let workload = object("spec.workloadRef.name", &self.name)?;
        let group = object("spec.workloadRef.podGroup", &self.pod_group)?;
        let name = match &*self.pod_group_replica_key {
            "" => format!("{workload}.{group}"),
            key => format!("{workload}.{group}.{key}"),
        };
        Ok(Declaration {
            group: Some((POD_GROUP_API, object_name(&name))),
            sized_by: Some((workload, group)),
            extras: extras(meta)?,
            ..Declaration::default()
        })
    }
}

fn object(field: &str, name: &str) -> Result<Text, String> {
    NAME.check(field, name.len())?;
    is_object_name(name).then(|| name.into()).ok_or_else(|| format!("{field}: {name:?} is not a name"))
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    scheduling_policy: Option<Policy>,
    scheduling_constraints: Option<Constraints>,
    priority_class_name: Option<String>,
    parent_composite_pod_group_name: Option<String>,
}

#[derive(Default, Deserialize)]
struct Policy {
    basic: Option<IgnoredAny>,
    gang: Option<Gang>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gang {
    min_count: i32,
}

#[derive(Deserialize)]
struct Constraints {
    topology: Option<Vec<Constraint>>,
}

#[derive(Deserialize)]
struct Constraint {
    key: String,
}

impl Policy {
    /// Absent unless it is a gang.
    fn quorum(&self, field: &str) -> Result<Option<i32>, String> {
        match (&self.basic, &self.gang) {
            (Some(_), None) => Ok(None),
            (None, Some(Gang { min_count: count @ 1.. })) => {
                members(&format!("{field}.gang.minCount"), *count).map(Some)
            }
            (None, Some(Gang { min_count })) => Err(format!("{field}.gang.minCount: {min_count} is not at least 1")),
            _ => Err(format!("{field}: it needs exactly one of basic and gang")),
        }
    }
}

pub fn spec(spec: &Value) -> Result<GangSpec, String> {
    const TOPOLOGY: &str = "spec.schedulingConstraints.topology";
    let spec: Spec = typed(spec)?;
    if spec.parent_composite_pod_group_name.is_some_and(|name| !name.is_empty()) {
        return Err("spec.parentCompositePodGroupName ties gangs together, which Muster does not do; \
                    make them one gang with parts"
            .to_owned());
    }
    let mut keys = spec.scheduling_constraints.and_then(|it| it.topology).unwrap_or_default();
    if keys.len() > 1 {
        return Err(format!("{TOPOLOGY}: {} keys, and Muster keeps a gang within one", keys.len()));
    }
    let packing = Packing { required: node_label(TOPOLOGY, keys.pop().map(|it| it.key))?, preferred: None };
    let min_member = spec.scheduling_policy.unwrap_or_default().quorum("spec.schedulingPolicy")?;
    let priority_class_name = spec.priority_class_name;
    let gang = foreign_spec(ForeignSpec { min_member, priority_class_name, ..ForeignSpec::default() })?;
    Ok(GangSpec { topology: packing.of_gang(), ..gang })
}

/// What the spec asks for in vain.
pub fn ignored(spec: &Value) -> Vec<String> {
    let mode = &spec["disruptionMode"];
    let notes = [
        (
            *mode == "PodGroup" || mode["all"].is_object(),
            "spec.disruptionMode has no effect: the quorum is evicted together, and members above it one by one",
        ),
        (spec["preemptionPolicy"] == "Never", "spec.preemptionPolicy has no effect: Muster reads it from the pods"),
        (
            !items(&spec["resourceClaims"]).is_empty(),
            "spec.resourceClaims has no effect: Muster plans only the pods' claims",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}

pub fn workload(raw: &RawCustom) -> (ReferentKey, Referent) {
    let groups = items(&raw.spec["podGroups"]).iter().take(ROLES.most).enumerate().map(|(index, group)| {
        let field = format!("spec.podGroups[{index}].policy");
        let policy = Option::<Policy>::deserialize(&group["policy"]).map_err(|error| format!("{field}: {error}"));
        let quorum = policy.and_then(|policy| policy.unwrap_or_default().quorum(&field));
        (text(&group["name"]).into(), quorum.map(|it| it.map(|count| count as u32)).map_err(|it| brief(it).into()))
    });
    let Meta { namespace, name, .. } = &raw.metadata;
    (ReferentKey::Workload(namespace.clone(), name.clone()), Referent::Workload(groups.collect()))
}
