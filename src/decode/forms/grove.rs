//! Grove's PodGang: a part for each clique, within a part for each set of cliques that is packed together.

use serde::Deserialize;
use serde_json::Value;

use super::{Packing, members, node_label};
use crate::api::layout::{Layout, Part};
use crate::api::limits::PARTS;
use crate::decode::podgroup_spec::{ForeignSpec, foreign_spec, typed};
use crate::scheduling::model::GangSpec;

/// Pod label.
pub const GANG: &str = "grove.io/podgang";
/// Pod label, read as the pod's role.
pub const CLIQUE: &str = "grove.io/podclique";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    podgroups: Option<Vec<Clique>>,
    priority_class_name: Option<String>,
    topology_constraint: Option<Constraint>,
    topology_constraint_group_configs: Option<Vec<CliqueSet>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Clique {
    name: String,
    min_replicas: i32,
    topology_constraint: Option<Constraint>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CliqueSet {
    name: String,
    pod_group_names: Vec<String>,
    topology_constraint: Option<Constraint>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Constraint {
    pack_constraint: Option<Pack>,
}

#[derive(Default, Deserialize)]
struct Pack {
    required: Option<String>,
    preferred: Option<String>,
}

pub fn spec(spec: &Value) -> Result<GangSpec, String> {
    let spec: Spec = typed(spec)?;
    let (cliques, sets) =
        (spec.podgroups.unwrap_or_default(), spec.topology_constraint_group_configs.unwrap_or_default());
    if cliques.is_empty() {
        return Err("spec.podgroups: it is empty, so the gang's size is not known".to_owned());
    }
    PARTS.check("spec.podgroups and spec.topologyConstraintGroupConfigs", cliques.len() + sets.len())?;
    let (mut parts, mut total) = (Vec::<Part>::new(), 0i32);
    for (index, clique) in cliques.into_iter().enumerate() {
        let field = format!("spec.podgroups[{index}]");
        let least = members(&format!("{field}.minReplicas"), clique.min_replicas)?;
        total = total.saturating_add(least);
        parts.push(Part {
            min_member: Some(least),
            ..packing(&field, clique.topology_constraint)?.of_part(&clique.name)
        });
    }
    let cliques = parts.len();
    for (index, set) in sets.into_iter().enumerate().filter(|(_, set)| !set.pod_group_names.is_empty()) {
        let field = format!("spec.topologyConstraintGroupConfigs[{index}]");
        for name in &set.pod_group_names {
            let clique = parts[..cliques].iter_mut().find(|part| part.name == *name);
            let clique = clique.ok_or_else(|| format!("{field}.podGroupNames: {name:?} is not in spec.podgroups"))?;
            if let Some(other) = clique.parent.replace(set.name.clone()).filter(|other| *other != set.name) {
                return Err(format!("{field}.podGroupNames: {name:?} is in {other:?} too, and can be in only one"));
            }
        }
        parts.push(packing(&field, set.topology_constraint)?.of_part(&set.name));
    }
    let gang = foreign_spec(ForeignSpec {
        min_member: Some(members("the sum of spec.podgroups[].minReplicas", total)?),
        priority_class_name: spec.priority_class_name,
        layout: Layout { parts, ..Layout::default() },
        ..ForeignSpec::default()
    })?;
    Ok(GangSpec { topology: packing("spec", spec.topology_constraint)?.of_gang(), ..gang })
}

fn packing(field: &str, constraint: Option<Constraint>) -> Result<Packing, String> {
    let pack = constraint.and_then(|it| it.pack_constraint).unwrap_or_default();
    let label = |key: &str, label| node_label(&format!("{field}.topologyConstraint.packConstraint.{key}"), label);
    Ok(Packing { required: label("required", pack.required)?, preferred: label("preferred", pack.preferred)? })
}
