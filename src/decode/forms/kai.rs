//! KAI's PodGroup with its tree of subgroups, its Topology, and its annotations on a Job.

use serde::Deserialize;
use serde_json::Value;

use super::{Levels, Packing, members};
use crate::api::layout::{Layout, Part};
use crate::api::limits::{KEY, PART_DEPTH, PARTS, TOPOLOGY_LEVELS};
use crate::api::names;
use crate::decode::custom::RawCustom;
use crate::decode::hints::check_hint;
use crate::decode::meta::Meta;
use crate::decode::podgroup_spec::{ForeignSpec, foreign_spec, typed};
use crate::json::{items, non_empty};
use crate::k8s::syntax::is_label_key;
use crate::scheduling::model::{Extras, GangSpec, LevelName, Referent, ReferentKey};

/// Pod annotation.
pub const GROUP: &str = "pod-group-name";
/// Pod label, read as the pod's role.
pub const SUBGROUP: &str = "kai.scheduler/subgroup-name";
/// Job annotation: KAI makes a group of its pods, with this quorum.
pub const JOB_QUORUM: &str = "kai.scheduler/batch-min-member";
/// Job annotations, and the hints that they stand for.
pub const PLACEMENT: [(&str, &str); 2] = [
    ("kai.scheduler/topology-required-placement", names::REQUIRE_TOPOLOGY),
    ("kai.scheduler/topology-preferred-placement", names::PREFER_TOPOLOGY),
];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    min_member: Option<i32>,
    min_sub_group: Option<i32>,
    queue: Option<String>,
    priority_class_name: Option<String>,
    topology_constraint: Option<Constraint>,
    sub_groups: Option<Vec<SubGroup>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubGroup {
    name: String,
    parent: Option<String>,
    min_member: Option<i32>,
    min_sub_group: Option<i32>,
    topology_constraint: Option<Constraint>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Constraint {
    topology: Option<String>,
    required_topology_level: Option<String>,
    preferred_topology_level: Option<String>,
}

pub fn spec(spec: &Value) -> Result<GangSpec, String> {
    let spec: Spec = typed(spec)?;
    let (groups, mut levels) = (spec.sub_groups.unwrap_or_default(), Levels::default());
    PARTS.check("spec.subGroups", groups.len())?;
    let packing = packing("spec", &spec.topology_constraint, &mut levels)?;
    let children = |name: Option<&str>| groups.iter().filter(|group| group.parent.as_deref() == name).count();
    let mut parts = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let field = format!("spec.subGroups[{index}]");
        if groups[..index].iter().any(|earlier| earlier.name == group.name) {
            return Err(format!("{field}.name: {:?} is there twice", group.name));
        }
        if let Some(parent) = group.parent.as_ref().filter(|parent| groups.iter().all(|it| it.name != **parent)) {
            return Err(format!("{field}.parent: there is no subgroup {parent:?}"));
        }
        let children = children(Some(&group.name));
        // KAI reads minMember only on a leaf.
        let least = members(&format!("{field}.minMember"), group.min_member.unwrap_or(0))?;
        parts.push(Part {
            parent: group.parent.clone(),
            min_member: (children == 0).then_some(least),
            min_parts: min_parts(&field, group.min_sub_group, children)?,
            ..self::packing(&field, &group.topology_constraint, &mut levels)?.of_part(&group.name)
        });
    }
    let layout =
        Layout { parts, min_parts: min_parts("spec", spec.min_sub_group, children(None))?, ..Layout::default() };
    let written = members("spec.minMember", spec.min_member.unwrap_or(0))?;
    let min_member = Some(written.max(smallest(&layout.parts, None, layout.min_parts, 0)));
    let (queue, priority_class_name) = (spec.queue, spec.priority_class_name);
    let gang = foreign_spec(ForeignSpec { min_member, queue, priority_class_name, layout, ..ForeignSpec::default() });
    let gang = gang.map_err(|fault| fault.replace("spec.parts", "spec.subGroups"))?;
    Ok(GangSpec { topology: packing.of_gang(), levels: levels.0, ..gang })
}

fn min_parts(field: &str, written: Option<i32>, children: usize) -> Result<Option<i32>, String> {
    match written.map(|count| members(&format!("{field}.minSubGroup"), count)).transpose()? {
        Some(count) if count as usize > children => {
            Err(format!("{field}.minSubGroup: {count} is more than its {children} subgroups"))
        }
        count => Ok(count.filter(|_| children > 0)),
    }
}

/// The fewest members with which enough of a parent's children are whole. The layout's own check refuses a tree that
/// is too deep for this.
fn smallest(parts: &[Part], parent: Option<&str>, needed: Option<i32>, depth: usize) -> i32 {
    let children = parts.iter().filter(|part| part.parent.as_deref() == parent && depth < PART_DEPTH.most);
    let size =
        |part: &Part| part.min_member.unwrap_or_else(|| smallest(parts, Some(&part.name), part.min_parts, depth + 1));
    let mut sizes: Vec<i32> = children.map(size).collect();
    sizes.sort_unstable();
    sizes.into_iter().take(needed.map_or(usize::MAX, |count| count as usize)).fold(0, i32::saturating_add)
}

fn packing(field: &str, constraint: &Option<Constraint>, levels: &mut Levels) -> Result<Packing, String> {
    let Some(constraint) = constraint else { return Ok(Packing::default()) };
    let mut level = |key: &str, level: &Option<String>| {
        let topology = constraint.topology.as_deref().unwrap_or_default().into();
        let name =
            level.as_deref().filter(|it| !it.is_empty()).map(|it| LevelName::InTopology { topology, level: it.into() });
        name.map(|name| levels.add(format!("{field}.topologyConstraint.{key}"), name)).transpose()
    };
    Ok(Packing {
        required: level("requiredTopologyLevel", &constraint.required_topology_level)?,
        preferred: level("preferredTopologyLevel", &constraint.preferred_topology_level)?,
    })
}

/// What the spec asks for in vain.
pub fn ignored(spec: &Value) -> Vec<String> {
    let mut notes = Vec::new();
    if spec["preemptibility"] == "non-preemptible" {
        notes.push("spec.preemptibility has no effect: priority and quota decide who is preempted".to_owned());
    }
    let timed = ["preemptionDelay", "stalenessGracePeriod"].into_iter().filter(|field| !spec[field].is_null());
    notes.extend(timed.map(|field| format!("spec.{field} has no effect: Muster has no such setting")));
    notes
}

/// Adds a Job's placement to the hints, unless it has Muster's own.
pub fn add_placement(meta: &Meta, extras: &mut Extras) -> Result<(), String> {
    for (key, hint) in PLACEMENT {
        if let Some(label) = meta.annotations.get(key) {
            check_hint(hint, label).map_err(|fault| format!("{key}: {fault}"))?;
            extras.hints.entry(hint).or_insert_with(|| label.into());
        }
    }
    Ok(())
}

pub fn topology(raw: &RawCustom) -> (ReferentKey, Referent) {
    let mut names = Vec::new();
    for level in items(&raw.spec["levels"]).iter().take(TOPOLOGY_LEVELS.most) {
        let Some(label) = non_empty(&level["nodeLabel"]).filter(|label| is_label_key(label)) else { continue };
        let alias = non_empty(&level["alias"]).filter(|alias| alias.len() <= KEY.most);
        names.extend([label].into_iter().chain(alias).map(|name| (name.into(), label.into())));
    }
    (ReferentKey::Topology(raw.metadata.name.clone()), Referent::Topology(names))
}
