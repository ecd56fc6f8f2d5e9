//! The annotations that a Binding writes, in both directions.

use std::collections::BTreeMap;

use chrono::{Datelike, TimeDelta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::DIALECTS;
use super::meta::Meta;
use crate::api::quantity::Quantity;
use crate::api::{duration, names};
use crate::k8s::syntax::is_object_name;
use crate::scheduling::model::{Admitted, Resources, Shared, Stamp, Text, Time, spell};

/// The value of [`names::ADMITTED`] on a pod that was bound outside any gang.
const NO_GANG: &str = "none";

/// Fields that a later release adds are passed over.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    api_group: Text,
    pod_group: Text,
    queue: Text,
    min_member: u32,
    requests: BTreeMap<Text, String>,
    priority: i32,
    waiting_since: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ready_since: Option<Time>,
    started: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    resumed: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_runtime: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    backfilled: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    long_running: bool,
}

/// A Binding's annotations. [`names::ADMITTED`] is always among them, so that it replaces any that the pod came with.
pub fn annotations(stamp: Option<&Stamp>, queue: Option<&str>) -> Value {
    let Some(stamp) = stamp else {
        return json!({ names::ADMITTED: NO_GANG, names::CHARGED_TO: queue.unwrap_or_default() });
    };
    let record = stamp.admitted.as_deref().map(|admitted| json!(Record::of(admitted)).to_string());
    json!({ names::ATTEMPT: stamp.to_string(), names::ADMITTED: record.unwrap_or_default(), names::EVICTED: "" })
}

/// For a pod that is bound.
pub fn is_ungrouped(meta: &Meta) -> bool {
    meta.annotations.get(names::ADMITTED) == Some(NO_GANG)
}

/// For a pod that is bound.
pub fn charged_to(meta: &Meta) -> Option<Text> {
    meta.annotations
        .find(names::CHARGED_TO)
        .filter(|name| is_ungrouped(meta) && (name.is_empty() || is_object_name(name)))
        .map(Text::from)
}

/// For a pod that is bound. A record that cannot be read counts as absent.
pub fn stamp(meta: &Meta) -> Option<Stamp> {
    let stamp: Stamp = meta.annotations.get(names::ATTEMPT).filter(|_| !is_ungrouped(meta))?.parse().ok()?;
    let record = meta.annotations.get(names::ADMITTED).and_then(|text| serde_json::from_str(text).ok());
    Some(Stamp { admitted: record.and_then(Record::read).map(Shared::new), ..stamp })
}

impl Record {
    fn of(admitted: &Admitted) -> Self {
        Self {
            api_group: admitted.api.into(),
            pod_group: admitted.name.clone(),
            queue: admitted.queue.clone(),
            min_member: admitted.quorum as u32,
            requests: admitted.requests.iter().map(|(name, amount)| (name.clone(), spell(name, amount))).collect(),
            priority: admitted.priority,
            waiting_since: admitted.waiting_since,
            ready_since: admitted.ready_since,
            started: admitted.started,
            resumed: admitted.resumed,
            max_runtime: admitted.max_runtime.and_then(|length| length.to_std().ok()).map(|it| format!("{it:?}")),
            backfilled: admitted.backfilled,
            long_running: admitted.long_running,
        }
    }

    fn read(self) -> Option<Admitted> {
        let is_date = |time: Time| (1970..4000).contains(&time.year());
        let are_names = is_object_name(&self.pod_group) && is_object_name(&self.queue);
        let times = [Some(self.started), Some(self.waiting_since), self.ready_since, self.resumed];
        if !are_names || !times.into_iter().flatten().all(is_date) {
            return None;
        }
        let requests = self.requests.iter().map(|(name, amount)| Some((&**name, amount.parse::<Quantity>().ok()?)));
        let max_runtime = match &self.max_runtime {
            Some(text) => Some(TimeDelta::from_std(duration::parse(text).ok()?).ok()?),
            None => None,
        };
        Some(Admitted {
            api: DIALECTS.iter().map(|dialect| dialect.group()).find(|group| **group == *self.api_group)?,
            requests: Resources::from_quantities(requests.collect::<Option<Vec<_>>>()?),
            name: self.pod_group,
            queue: self.queue,
            quorum: self.min_member as usize,
            priority: self.priority,
            waiting_since: self.waiting_since,
            ready_since: self.ready_since,
            started: self.started,
            resumed: self.resumed,
            max_runtime,
            backfilled: self.backfilled,
            long_running: self.long_running,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::pod;

    fn bound_with(annotations: &Value) -> crate::scheduling::model::PodInfo {
        pod(&json!({"metadata": {"annotations": annotations}, "spec": {"nodeName": "n"}}).to_string()).unwrap().1
    }

    #[test]
    fn what_a_binding_writes_is_read_back_whole() {
        for max_runtime in [None, Some(TimeDelta::hours(30)), Some(TimeDelta::microseconds(1500))] {
            let admitted = Admitted {
                api: names::POD_GROUP_API,
                name: "train".into(),
                queue: "vision".into(),
                quorum: 8,
                requests: Resources::from_iter([("cpu", 1500), ("memory", 3 << 30), ("nvidia.com/gpu", 8)]),
                priority: -5,
                waiting_since: Time::from_timestamp(1_800_000_000, 0).unwrap(),
                ready_since: max_runtime.and(Time::from_timestamp_millis(1_800_000_000_789)),
                started: Time::from_timestamp_millis(1_800_000_060_123).unwrap(),
                resumed: max_runtime.and(Time::from_timestamp_millis(1_800_000_090_456)),
                max_runtime,
                backfilled: true,
                long_running: false,
            };
            let stamp = Stamp { group: "uid".into(), attempt: 7, admitted: Some(Shared::new(admitted)) };
            assert_eq!(bound_with(&annotations(Some(&stamp), None)).stamp, Some(stamp));
        }
    }

    #[test]
    fn a_pod_that_was_bound_outside_any_gang_has_no_stamp_whatever_it_came_with() {
        let mut written = annotations(None, Some("lab"));
        written[names::ATTEMPT] = "uid/7".into();
        let pod = bound_with(&written);
        assert!(pod.bound_ungrouped && pod.stamp.is_none());
        assert_eq!(pod.charged_to.as_deref(), Some("lab"));
    }

    #[test]
    fn a_record_that_cannot_be_read_leaves_the_stamp() {
        let pod = bound_with(&json!({names::ATTEMPT: "uid/7", names::ADMITTED: "{"}));
        assert_eq!(pod.stamp, Some(Stamp { group: "uid".into(), attempt: 7, admitted: None }));
    }
}
