//! Turns what an adapter asks for into whole objects: named, owned, labelled, and part of the gang.

use std::time::Duration;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::record::Record;
use super::step::Quorum;
use crate::api::duration;
use crate::api::names::{self, KUEUE_QUEUE};
use crate::api::resources::POD_GROUP;
use crate::json::non_empty;
use crate::k8s::Resource;
use crate::k8s::syntax::is_label_value;
use crate::workloads::adapter::{Adapter, Blueprint, Life, Object, Slot, Workload};
use crate::workloads::template::{extend, push};

pub const QUEUE_LABELS: [&str; 2] = [names::QUEUE, KUEUE_QUEUE];

/// A workload, as the owner of what is made for it.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub resource: Resource,
    pub workload: &'a Workload,
}

/// `<kind>-<name>`, shortened if need be, since pods carry it in a label.
pub fn group_name(kind: &str, name: &str) -> String {
    let whole = format!("{}-{name}", kind.to_lowercase());
    if whole.len() <= 63 {
        return whole;
    }
    format!("{}-{}", whole[..54].trim_end_matches(['-', '.']), &digest(&whole)[..8])
}

/// The label that names the workload's queue on its PodGroup. A name that came under Kueue's key stays under it.
pub fn queue_of(workload: &Workload, blueprint: &Blueprint) -> Option<(&'static str, String)> {
    let noted = workload.annotation(names::QUEUE).filter(|name| is_label_value(name));
    let own = [workload.label(names::QUEUE), noted, blueprint.queue.as_deref()].map(|name| (names::QUEUE, name));
    let annotated = workload.annotation(KUEUE_QUEUE).filter(|name| is_label_value(name));
    let kueue = [workload.label(KUEUE_QUEUE), annotated].map(|name| (KUEUE_QUEUE, name));
    own.into_iter().chain(kueue).find_map(|(key, name)| Some((key, name.filter(|name| !name.is_empty())?.to_owned())))
}

/// `None` if it is zero, or longer than such a duration can be.
fn go_duration(time: Duration) -> Option<String> {
    Some(format!("{}s", time.as_secs())).filter(|text| duration::parse(text).is_ok())
}

pub fn digest(content: &str) -> String {
    hex::encode(&Sha256::digest(content)[..8])
}

impl Object {
    /// Present for objects that are kept current.
    pub fn digest(&self) -> Option<String> {
        (self.life == Life::Current).then(|| digest(&self.body.to_string()))
    }
}

impl Owner<'_> {
    /// The adapter's, overruled by the workload's label for a priority class.
    pub fn blueprint(self, adapter: &dyn Adapter) -> Blueprint {
        let mut blueprint = adapter.blueprint();
        if let Some(class) = self.workload.label(names::PRIORITY_CLASS) {
            blueprint.default_class = Some(class.to_owned());
        }
        blueprint
    }

    pub fn pod(self, adapter: &dyn Adapter, slot: &Slot, attempt: u32, scheduler: &str) -> Value {
        let mut template = adapter.pod(slot);
        let mut pod = json!({"spec": template["spec"].take()});
        for key in ["labels", "annotations", "finalizers"] {
            pod["metadata"][key] = template["metadata"][key].take();
        }
        let mut pod = self.own(Resource::POD, &adapter.pod_name(slot, attempt), pod);
        let group = group_name(self.resource.kind, self.workload.name());
        let metadata = &mut pod["metadata"];
        extend(&mut metadata["labels"], &json!({names::GROUP: group, names::ROLE: slot.role}));
        let place = json!({names::INDEX: slot.index.to_string(), names::REPLICA_ATTEMPT: attempt.to_string()});
        extend(&mut metadata["annotations"], &place);
        if let Some(annotations) = metadata["annotations"].as_object_mut() {
            // A gang that the template declares for itself would compete with the workload's.
            annotations.retain(|key, _| key != names::GROUP && key != names::MIN_MEMBER);
        }
        push(&mut metadata["finalizers"], names::RESULT_FINALIZER.into());
        let spec = &mut pod["spec"];
        let class = self.blueprint(adapter).default_class;
        for (key, default) in [("schedulerName", Some(scheduler)), ("priorityClassName", class.as_deref())] {
            if let Some(default) = default.filter(|_| non_empty(&spec[key]).is_none()) {
                spec[key] = default.into();
            }
        }
        let asked = non_empty(&spec["priorityClassName"]).map(Value::from);
        let annotations = pod["metadata"]["annotations"].as_object_mut().expect("it has its index");
        annotations.remove(names::PRIORITY_CLASS);
        annotations.extend(asked.map(|class| (names::PRIORITY_CLASS.to_owned(), class)));
        pod
    }

    pub fn object(self, object: &Object) -> Value {
        let mut whole = self.own(object.resource, &object.name, object.body.clone());
        if let Some(digest) = object.digest() {
            whole["metadata"]["annotations"][names::DIGEST] = digest.into();
        }
        if object.life == Life::Shared {
            whole["metadata"]["ownerReferences"][0]["controller"] = false.into();
            whole["metadata"]["labels"].as_object_mut().expect("own() sets labels").remove(names::WORKLOAD);
        }
        whole
    }

    /// A JSON patch that replaces an object's content and sets its annotations. Those of others stay.
    pub fn rewrite(self, object: &Object) -> Value {
        let add = |path: String, value: &Value| json!({"op": "add", "path": path, "value": value});
        let annotation = |key: &str| format!("/metadata/annotations/{}", key.replace('/', "~1"));
        let content = object.body.as_object().into_iter().flatten().filter(|(key, _)| *key != "metadata");
        let mut operations: Vec<_> = content.map(|(key, value)| add(format!("/{key}"), value)).collect();
        for key in object.optional_annotations {
            // Removing what is absent would fail the whole patch.
            operations.extend([add(annotation(key), &json!("")), json!({"op": "remove", "path": annotation(key)})]);
        }
        let whole = self.object(object);
        let annotations = whole["metadata"]["annotations"].as_object().into_iter().flatten();
        operations.extend(annotations.map(|(key, value)| add(annotation(key), value)));
        operations.into()
    }

    /// The PodGroup, as a merge patch: what must be absent is null.
    pub fn group(self, record: &Record, quorum: &Quorum, blueprint: &Blueprint) -> Value {
        let mut annotations = json!({
            names::RECORD: serde_json::to_string(record).expect("a record is plain data"),
            names::OUTCOME: record.outcome.as_ref().map(|outcome| outcome.word()),
        });
        for hint in names::HINTS.into_iter().chain([names::HOLD]) {
            annotations[hint] = self.workload.annotation(hint).into();
        }
        if annotations[names::MAX_RUNTIME].is_null() && !blueprint.deadline_is_default {
            annotations[names::MAX_RUNTIME] = blueprint.deadline.and_then(go_duration).into();
        }
        let mut labels: Value = QUEUE_LABELS.iter().map(|key| (*key, Value::Null)).collect();
        if let Some((key, queue)) = queue_of(self.workload, blueprint) {
            labels[key] = queue.into();
        }
        let body = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {
                "minMember": quorum.members,
                "minRoleMember": (!quorum.roles.is_empty()).then_some(&quorum.roles),
                "priorityClassName": self.workload.label(names::PRIORITY_CLASS).or(blueprint.priority_class.as_deref()),
                "minResources": (!blueprint.min_resources.is_empty()).then_some(&blueprint.min_resources),
                "maxScheduleTime": blueprint.schedule_timeout.and_then(go_duration),
            },
        });
        self.own(POD_GROUP, &group_name(self.resource.kind, self.workload.name()), body)
    }

    fn own(self, resource: Resource, name: &str, mut body: Value) -> Value {
        body["apiVersion"] = resource.api_version.into();
        body["kind"] = resource.kind.into();
        let metadata = &mut body["metadata"];
        metadata["name"] = name.into();
        metadata["namespace"] = self.workload.namespace().into();
        metadata["labels"][names::WORKLOAD_KIND] = self.resource.kind.into();
        metadata["labels"][names::WORKLOAD] = self.workload.name().into();
        metadata["ownerReferences"] = json!([{
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "name": self.workload.name(),
            "uid": self.workload.uid(),
            "controller": true,
            "blockOwnerDeletion": true,
        }]);
        body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_group_names_stay_distinct_label_values() {
        let [one, other] = ["a", "b"].map(|end| group_name("Hyperqueue", &format!("{}{end}", "x".repeat(55))));
        assert_eq!((one.len(), other.len()), (63, 63));
        assert_ne!(one, other);
    }
}
