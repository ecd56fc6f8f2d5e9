//! A workload's PodGroup: what the engine stores on it, and what the scheduler reports on it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::names;
use crate::api::podgroup::{PodGroupStatus, SCHEDULED};
use crate::json::items;
use crate::k8s::ApiError;
use crate::workloads::adapter::{Note, Record};
use crate::workloads::client::Objects;

#[derive(Deserialize)]
#[serde(transparent)]
pub struct Group(Value);

impl Group {
    pub fn metadata(&self, key: &str) -> &str {
        self.0["metadata"][key].as_str().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> &Value {
        &self.0["metadata"]["labels"][key]
    }

    /// The kind and UID of its controller.
    pub fn controller(&self) -> Option<(&str, &str)> {
        let owner = items(&self.0["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)?;
        owner["kind"].as_str().zip(owner["uid"].as_str())
    }

    /// A record that was damaged is rebuilt from the pods and the status, as is one that was deleted.
    pub fn record(&self) -> Record {
        let text = self.0["metadata"]["annotations"][names::RECORD].as_str().unwrap_or_default();
        serde_json::from_str(text).unwrap_or_default()
    }

    fn status(&self) -> PodGroupStatus {
        PodGroupStatus::deserialize(&self.0["status"]).unwrap_or_default()
    }

    pub fn scheduled(&self) -> Option<(bool, Note)> {
        let condition = self.status().conditions?.into_iter().find(|condition| condition.type_ == SCHEDULED)?;
        Some((condition.status == "True", Note { reason: condition.reason, message: condition.message }))
    }

    /// The successes that the scheduler counts toward this controller's quorum, by role.
    pub fn successes(&self, controller: &str) -> BTreeMap<String, u32> {
        let all = self.status().successes.into_iter().flatten();
        let ours = all.filter(|successes| successes.controller.as_deref() == Some(controller));
        ours.filter_map(|successes| Some((successes.role?, successes.count.try_into().ok()?))).collect()
    }

    /// `wanted` is a merge patch.
    pub async fn create(api: &Objects<'_>, wanted: &Value) -> Result<Self, ApiError> {
        let mut whole = json!({});
        json_patch::merge(&mut whole, wanted);
        api.create(&whole, false).await.map(Self)
    }

    /// Writes what differs from `wanted`, provided that the record is still the one that was read.
    pub async fn update(&mut self, api: &Objects<'_>, mut wanted: Value) -> Result<(), ApiError> {
        wanted["metadata"].as_object_mut().expect("a group has metadata").remove("ownerReferences");
        for field in ["minRoleMember", "minResources"] {
            if let Some(map) = wanted.pointer_mut(&format!("/spec/{field}")).and_then(Value::as_object_mut) {
                for key in self.0["spec"][field].as_object().into_iter().flat_map(|stored| stored.keys()) {
                    map.entry(key).or_insert(Value::Null);
                }
            }
        }
        let mut merged = self.0.clone();
        json_patch::merge(&mut merged, &wanted);
        if merged != self.0 {
            wanted["metadata"]["resourceVersion"] = self.metadata("resourceVersion").into();
            self.0 = api.merge(self.metadata("name"), &wanted).await?;
        }
        Ok(())
    }
}
