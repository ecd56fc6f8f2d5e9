//! A kind that `--owner-kind` describes.

use serde_json::Value;

use super::blueprint::{Attempts, Blueprint, Role};
use super::fields::{at, count};
use crate::api::kind_description::{KindDescription, RoleDescription};
use crate::api::limits::ROLES;
use crate::api::owners::OperatorKind;
use crate::json::{items, non_empty, text};
use crate::k8s::Resource;

pub fn read(object: &Value) -> Result<Blueprint, String> {
    let kind = OperatorKind::find(text(&object["apiVersion"]), text(&object["kind"]));
    kind.and_then(|kind| kind.description).map_or(Ok(Blueprint::default()), |description| by(description, object))
}

pub fn by(description: &KindDescription, object: &Value) -> Result<Blueprint, String> {
    let mut roles = Vec::new();
    for described in &description.roles {
        for (path, name, value) in found(described, object) {
            let name = name.ok_or_else(|| format!("{path}.name: required"))?;
            let size = count(value, &described.replicas).map_err(|fault| format!("{path}.{fault}"))?;
            roles.push(Role {
                labels: description.role_label.iter().map(|key| (key.clone(), name.clone())).collect(),
                name,
                template: at(value, &described.template).clone(),
                size: size.unwrap_or(1),
                at_first: described.later.then_some(0),
                ..Role::default()
            });
        }
    }
    ROLES.check("its roles", roles.len())?;
    let attempts = Some(description.attempt_labels.clone()).filter(|keys| !keys.is_empty());
    Ok(Blueprint {
        roles,
        gang_keys: description.gang_labels.clone(),
        attempts: attempts.map_or(Attempts::None, Attempts::Labels),
        quorum: description.min_member.as_ref().map(|path| count(object, path)).transpose()?.flatten(),
        ..Blueprint::default()
    })
}

/// The path, the name and the value of each role that the object has. A map's keys name its roles in lower case, as
/// Kubeflow's operators label them.
fn found<'a>(role: &RoleDescription, object: &'a Value) -> Vec<(String, Option<String>, &'a Value)> {
    let Some(path) = role.each_of() else {
        let name = role.name.clone().or_else(|| role.path.rsplit('.').next().map(str::to_lowercase));
        let value = Some(at(object, &role.path)).filter(|value| !value.is_null());
        return Vec::from_iter(value.map(|value| (role.path.clone(), name, value)));
    };
    let all = at(object, path);
    let of_map = all.as_object().into_iter().flatten();
    let of_map = of_map.map(|(key, value)| (format!("{path}.{key}"), Some(key.to_lowercase()), value));
    let of_list = items(all).iter().enumerate();
    let of_list = of_list.map(|(index, it)| (format!("{path}[{index}]"), non_empty(&it["name"]).map(String::from), it));
    of_map.chain(of_list).collect()
}

/// The fields that are read of this object, and where its templates are.
pub fn paths(resource: Resource, object: &Value) -> (Vec<String>, Vec<String>) {
    let Some(description) = OperatorKind::of(resource).and_then(|kind| kind.description) else {
        return Default::default();
    };
    let (mut fields, mut templates) = (Vec::from_iter(description.min_member.clone()), Vec::new());
    for role in &description.roles {
        for (path, ..) in found(role, object) {
            let path = path.split('[').next().unwrap_or_default();
            fields.extend([format!("{path}.name"), format!("{path}.{}", role.replicas)]);
            templates.push(format!("{path}.{}", role.template));
        }
    }
    templates.dedup();
    (fields, templates)
}
