//! A further kind of owner, as `--owner-kind` describes it. Paths are field names joined by dots.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::limits::{NAME, ROLES, brief};
use crate::k8s::syntax::{is_dns_label, is_label_key, is_object_name};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KindDescription {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    /// The key of the pod label whose value is the pod's role, in any case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role_label: Option<String>,
    /// With none, the kind only passes its switch, queue, hints and user on to the owners that it makes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<RoleDescription>,
    /// The path of a quorum, for an object that needs fewer than all its pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_member: Option<String>,
    /// Keys of pod labels. Each combination of their values is a gang of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gang_labels: Vec<String>,
    /// The same for labels that change when the pods are made anew.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempt_labels: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RoleDescription {
    /// Where the role is. With `.*` at the end, each entry of that map or list is one, named by its key or its `name`.
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The path, from the role, of its number of pods. Where that is absent it has one.
    #[serde(default = "replicas")]
    pub replicas: String,
    /// The path, from the role, of its pod template.
    #[serde(default = "template")]
    pub template: String,
    /// Its pods are created only once the others are bound or ready.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub later: bool,
}

fn replicas() -> String {
    "replicas".to_owned()
}

fn template() -> String {
    "template".to_owned()
}

impl RoleDescription {
    /// The path of the map or list, if the role stands for each of its entries.
    pub fn each_of(&self) -> Option<&str> {
        self.path.strip_suffix(".*")
    }
}

impl FromStr for KindDescription {
    type Err = String;

    /// From YAML or JSON.
    fn from_str(text: &str) -> Result<Self, String> {
        let value: serde_json::Value = serde_saphyr::from_str(text).map_err(|error| brief(error.to_string()))?;
        let description: Self = serde_path_to_error::deserialize(value).map_err(|error| brief(error.to_string()))?;
        description.check().map_err(brief)?;
        Ok(description)
    }
}

impl KindDescription {
    fn check(&self) -> Result<(), String> {
        let Self { api_version, kind, plural, roles, .. } = self;
        if !api_version
            .split_once('/')
            .is_some_and(|(group, version)| group.contains('.') && is_object_name(group) && is_dns_label(version))
        {
            return Err(format!("apiVersion: {api_version:?} is not the GROUP/VERSION of a custom resource"));
        }
        if !is_dns_label(&kind.to_lowercase()) {
            return Err(format!("kind: {kind:?} cannot be a kind"));
        }
        if !is_dns_label(plural) {
            return Err(format!("plural: {plural:?} cannot be the name of a resource; use lower case"));
        }
        let mut keys = self.role_label.iter().chain(&self.gang_labels).chain(&self.attempt_labels);
        if let Some(key) = keys.find(|key| !is_label_key(key)) {
            return Err(format!("{key:?} is not the key of a label"));
        }
        ROLES.check("roles", roles.len())?;
        let paths = roles.iter().flat_map(|it| [it.each_of().unwrap_or(&it.path), &it.replicas, &it.template]);
        let is_field =
            |name: &str| !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "-_".contains(it));
        for path in paths.chain(self.min_member.as_deref()) {
            NAME.check("a path", path.len())?;
            if !path.split('.').all(is_field) {
                return Err(format!("{path:?} is not a path of field names, such as spec.workers"));
            }
        }
        if self.role_label.is_none() && (roles.len() > 1 || roles.iter().any(|role| role.each_of().is_some())) {
            return Err("roleLabel: required where there are several roles".to_owned());
        }
        if let Some(role) = roles.iter().find(|role| role.name.is_some() && role.each_of().is_some()) {
            return Err(format!("roles: {} names its roles itself, and takes no name", role.path));
        }
        if !roles.is_empty() && roles.iter().all(|role| role.later) {
            return Err("roles: at least one must not be later, or no pod would ever exist".to_owned());
        }
        Ok(())
    }
}
