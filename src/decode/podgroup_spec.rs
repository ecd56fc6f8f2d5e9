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
    read_spec(typed(spec)?, "minRoleMember")
}

/// The spec of the PodGroup that Muster would make from this draft.
pub fn implicit_spec(draft: &GroupDraft) -> Result<GangSpec, String> {
    let layout = draft.layout.as_deref().cloned().unwrap_or_default();
    let spec = PodGroupSpec { min_member: i32::try_from(draft.min_member).ok(), layout, ..PodGroupSpec::default() };
    with_extras(read_spec(spec, "minRoleMember")?, &draft.extras)
}

/// The fields of scheduler-plugins' and Volcano's PodGroups. Each has some of them.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ForeignSpec {
    min_member: Option<i32>,
    min_resources: Option<BTreeMap<String, WrittenQuantity>>,
    min_task_member: Option<BTreeMap<String, i32>>,
    priority_class_name: Option<String>,
    schedule_timeout_seconds: Option<i32>,
    queue: Option<String>,
}

pub fn coscheduling(spec: &Value) -> Result<GangSpec, String> {
    foreign_spec(typed(spec)?)
}

pub fn volcano(spec: &Value) -> Result<GangSpec, String> {
    let mut spec: ForeignSpec = typed(spec)?;
    // Volcano's own controller adds quota names such as `requests.cpu` and `count/pods`, which no node has.
    let is_quota_name = |name: &str| ["requests.", "limits.", "count/"].iter().any(|prefix| name.starts_with(prefix));
    if let Some(resources) = &mut spec.min_resources {
        resources.retain(|name, _| !is_quota_name(name));
    }
    // Volcano ignores the roles when together they ask for more than the quorum.
    let total = |roles: &BTreeMap<String, i32>| roles.values().map(|count| i64::from(*count)).sum::<i64>();
    let quorum = spec.min_member.filter(|quorum| *quorum > 0);
    if let (Some(quorum), Some(roles)) = (quorum, &spec.min_task_member)
        && total(roles) > quorum.into()
    {
        spec.min_task_member = None;
    }
    // Volcano writes `default` where its user wrote nothing.
    let queue = spec.queue.take().filter(|name| is_object_name(name) && name != DEFAULT_QUEUE).map(Text::from);
    Ok(GangSpec { queue_is_optional: queue.is_some(), queue, ..foreign_spec(spec)? })
}

fn foreign_spec(spec: ForeignSpec) -> Result<GangSpec, String> {
    let converted = PodGroupSpec {
        // Those schedulers take a quorum of zero for no constraint.
        min_member: spec.min_member.filter(|quorum| *quorum != 0).or(Some(1)),
        min_role_member: spec.min_task_member,
        min_resources: spec.min_resources,
        priority_class_name: spec.priority_class_name,
        max_schedule_time: spec.schedule_timeout_seconds.filter(|limit| *limit > 0).map(|limit| format!("{limit}s")),
        on_member_loss: None,
        layout: Layout::default(),
    };
    read_spec(converted, "minTaskMember")
}

fn typed<T: Default + DeserializeOwned>(spec: &Value) -> Result<T, String> {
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
