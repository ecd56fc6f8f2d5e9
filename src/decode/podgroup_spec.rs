//! A PodGroup's spec as the core's `GangSpec`, or one sentence that names the bad field.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::hints::with_extras;
use crate::api::duration;
use crate::api::layout::Layout;
use crate::api::limits::{self, MEMBERS, NAME, ROLES};
use crate::api::podgroup::PodGroupSpec;
use crate::api::quantity::WrittenQuantity;
use crate::k8s::syntax::is_object_name;
use crate::scheduling::model::{DEFAULT_QUEUE, GangSpec, GroupDraft, Resources, Text};

pub fn own(spec: &Value) -> Result<GangSpec, String> {
    // The path to a fault is lost in a flattened struct.
    read_spec(typed(spec).map_err(|fault| typed::<Layout>(spec).err().unwrap_or(fault))?, "minRoleMember")
}

/// The spec of the PodGroup that Muster would make from this draft.
pub fn implicit_spec(draft: &GroupDraft) -> Result<GangSpec, String> {
    let layout = draft.layout.as_deref().cloned().unwrap_or_default();
    let spec = PodGroupSpec { min_member: i32::try_from(draft.min_member).ok(), layout, ..PodGroupSpec::default() };
    with_extras(read_spec(spec, "minRoleMember")?, &draft.extras)
}

/// The fields that other projects' groups have in common. Each has some of them.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ForeignSpec {
    pub min_member: Option<i32>,
    pub min_resources: Option<BTreeMap<String, WrittenQuantity>>,
    pub min_task_member: Option<BTreeMap<String, i32>>,
    pub priority_class_name: Option<String>,
    pub schedule_timeout_seconds: Option<i32>,
    pub queue: Option<String>,
    #[serde(skip)]
    pub layout: Layout,
}

pub fn coscheduling(spec: &Value) -> Result<GangSpec, String> {
    foreign_spec(ForeignSpec { queue: None, ..typed(spec)? })
}

pub(super) fn foreign_spec(spec: ForeignSpec) -> Result<GangSpec, String> {
    // Volcano writes `default` where its user wrote nothing.
    let queue = spec.queue.filter(|name| is_object_name(name) && name != DEFAULT_QUEUE).map(Text::from);
    let converted = PodGroupSpec {
        // Those schedulers take a quorum of zero for no constraint.
        min_member: spec.min_member.filter(|quorum| *quorum != 0).or(Some(1)),
        min_role_member: spec.min_task_member,
        min_resources: spec.min_resources,
        priority_class_name: spec.priority_class_name,
        max_schedule_time: spec.schedule_timeout_seconds.filter(|limit| *limit > 0).map(|limit| format!("{limit}s")),
        on_member_loss: None,
        layout: spec.layout,
    };
    Ok(GangSpec { queue_is_optional: queue.is_some(), queue, ..read_spec(converted, "minTaskMember")? })
}

pub(super) fn typed<T: Default + DeserializeOwned>(spec: &Value) -> Result<T, String> {
    if spec.is_null() {
        return Ok(T::default());
    }
    serde_path_to_error::deserialize(spec).map_err(|error| format!("spec.{}: {}", error.path(), error.inner()))
}

fn read_spec(spec: PodGroupSpec, roles_field: &str) -> Result<GangSpec, String> {
    let mut gang = match spec.min_member {
        Some(quorum @ 1..) => GangSpec::quorum_of(quorum as usize),
        Some(quorum) => return Err(format!("spec.minMember: {quorum} is not at least 1")),
        None => return Err("spec.minMember: required, and at least 1".to_owned()),
    };
    MEMBERS.check("spec.minMember", gang.min_member)?;
    gang.later_members = super::later_members::read(&spec.layout.later_members, gang.min_member)?;
    ROLES.check(format_args!("spec.{roles_field}"), spec.min_role_member.as_ref().map_or(0, BTreeMap::len))?;
    limits::check_resources("spec.minResources", spec.min_resources.iter().flat_map(BTreeMap::keys))?;
    NAME.check("spec.priorityClassName", spec.priority_class_name.as_ref().map_or(0, String::len))?;
    for (role, count) in spec.min_role_member.into_iter().flatten() {
        NAME.check(format_args!("spec.{roles_field}: the name of a role"), role.len())?;
        let count = usize::try_from(count).map_err(|_| format!("spec.{roles_field}[{role}]: {count} is negative"))?;
        MEMBERS.check(format_args!("spec.{roles_field}[{role}]"), count)?;
        gang.min_roles.push((role.into(), count));
    }
    gang.parts = super::parts::read(&spec.layout)?;
    let quantities = spec.min_resources.iter().flatten().map(|(name, written)| {
        written.parse().map(|amount| (name.as_str(), amount)).map_err(|it| format!("spec.minResources[{name}]: {it}"))
    });
    gang.min_resources = Resources::from_quantities(quantities.collect::<Result<Vec<_>, _>>()?);
    gang.priority_class = spec.priority_class_name.filter(|name| !name.is_empty()).map(Text::from);
    if let Some(text) = &spec.max_schedule_time {
        gang.max_schedule_time =
            duration::parse_delta(text).map_err(|error| format!("spec.maxScheduleTime: {error}"))?;
    }
    gang.release_when_broken = match spec.on_member_loss.as_deref() {
        None | Some("Wait") => false,
        Some("Release") => true,
        Some(other) => return Err(format!("spec.onMemberLoss: {other:?} is neither Wait nor Release")),
    };
    Ok(gang)
}
