//! The objects and the pods that an operator makes of a new object before any pod is bound.

use serde_json::{Value, json};

use super::blueprint::{Blueprint, Maker};
use super::fields::{Labels, entry, push};
use super::template::{add_labels, make_exclusive};
use super::{Makes, jobset, leader_worker_set, makes};
use crate::api::limits::WHAT_IF_PODS;
use crate::api::owners::{JOB, OperatorKind};
use crate::json::{items, text};
use crate::k8s::Resource;

/// What an object's pods depend on beside itself.
pub struct Surroundings<'a> {
    /// An object of the cluster or of the same namespace, by its name.
    pub find: &'a dyn Fn(Resource, &str) -> Option<Value>,
    pub notes: Vec<String>,
}

#[derive(Default)]
pub struct Preview {
    uid: String,
    /// The object, and the owners between it and the pods.
    pub owners: Vec<Value>,
    /// Each begins when pods of an earlier one have completed.
    pub stages: Vec<Stage>,
}

#[derive(Default)]
pub struct Stage {
    pub pods: Vec<PodSet>,
}

/// Pods that differ only in their names.
pub struct PodSet {
    /// As the user wrote it. Other webhooks than the operator's are to see this.
    pub template: Value,
    pub(super) labels: Labels,
    /// A pod with only the affinity that the operator adds.
    pub(super) additions: Value,
    pub(super) owner: Value,
    pub names: Vec<String>,
}

impl PodSet {
    /// Adds what the operator does to a pod that was made from the template.
    pub fn finish(&self, pod: &mut Value) {
        add_labels(pod, &self.labels);
        *entry(pod, &["metadata", "ownerReferences"]) = self.owner.clone();
        for kind in ["podAffinity", "podAntiAffinity"] {
            let path = ["spec", "affinity", kind, "requiredDuringSchedulingIgnoredDuringExecution"];
            let terms = items(path.iter().fold(&self.additions, |value, field| &value[*field]));
            terms.iter().for_each(|term| push(pod, &path, term.clone()));
        }
    }
}

impl Preview {
    /// `object` has a namespace, a name and a UID.
    pub fn of(object: &Value, surroundings: &mut Surroundings) -> Result<Self, String> {
        let mut preview = Self { uid: text(&object["metadata"]["uid"]).to_owned(), ..Self::default() };
        let mut next = Some(object.clone());
        while let Some(object) = next.take() {
            let Some(kind) = OperatorKind::find(text(&object["apiVersion"]), text(&object["kind"])) else { break };
            let place = |fault: String| match preview.owners.is_empty() {
                true => fault,
                false => format!("in its {}, {fault}", kind.resource.kind),
            };
            match makes(kind) {
                Makes::Roles(read) => {
                    let blueprint = read(&object).map_err(place)?;
                    if blueprint.roles.is_empty() {
                        surroundings.notes.push("it does not say which pods it would have".to_owned());
                    }
                    preview.add(&object, &blueprint)?;
                }
                Makes::Groups => leader_worker_set::preview(&object, &mut preview)?,
                Makes::Child(child) => next = child(&object, surroundings)?,
            }
            preview.owners.push(object);
        }
        Ok(preview)
    }

    pub fn pod_uid(&self, name: &str) -> String {
        format!("{}-{name}", self.uid)
    }

    fn add(&mut self, object: &Value, blueprint: &Blueprint) -> Result<(), String> {
        let stem = text(&object["metadata"]["name"]);
        self.stages.resize_with(blueprint.stages(), Stage::default);
        let mut total = 0;
        for role in &blueprint.roles {
            let (replicas, pods) = match &role.replicas {
                Some(replicas) => (replicas.count + role.optional, role.size),
                None => (1, role.size + role.optional),
            };
            let pods = role.at_first.map_or(pods, |at_first| at_first.min(pods));
            total += replicas as usize * pods as usize;
            WHAT_IF_PODS.check("all its roles", total)?;
            for replica in (0..replicas).filter(|_| pods > 0) {
                let suffix = role.replicas.as_ref().map(|_| format!("-{replica}")).unwrap_or_default();
                let name = format!("{stem}-{}{suffix}", role.name);
                let mut labels: Labels = blueprint.labels.clone().into_iter().chain(role.labels.clone()).collect();
                labels.extend(role.replicas.iter().map(|it| (it.key.to_owned(), replica.to_string())));
                let mut additions = Value::Null;
                if let Some(topology) = &role.exclusive {
                    labels.insert(jobset::JOB_KEY.to_owned(), name.clone());
                    make_exclusive(&mut additions, jobset::JOB_KEY, &name, topology);
                }
                let owner = match role.maker {
                    // The pods that a pod makes are never among the first.
                    Maker::Owner | Maker::Lead => reference(object),
                    Maker::Job => {
                        let mut metadata = role.metadata.clone();
                        *entry(&mut metadata, &["name"]) = name.as_str().into();
                        let job = child(object, JOB, &metadata, &json!({"parallelism": role.size}));
                        labels.extend(["job-name", "batch.kubernetes.io/job-name"].map(|it| (it.into(), name.clone())));
                        let owner = reference(&job);
                        self.owners.push(job);
                        owner
                    }
                };
                let names = (0..pods).map(|index| format!("{name}-{index}")).collect();
                let template = role.template.clone();
                self.stages[role.stage].pods.push(PodSet { template, labels, additions, owner, names });
            }
        }
        Ok(())
    }
}

/// An object that `parent` controls. It has the parent's name unless `metadata` gives one.
pub(super) fn child(parent: &Value, resource: Resource, metadata: &Value, spec: &Value) -> Value {
    let above = &parent["metadata"];
    let name = metadata["name"].as_str().unwrap_or(text(&above["name"]));
    let mut metadata = json!({
        "name": name, "namespace": above["namespace"], "uid": format!("{}-{}-{name}", text(&above["uid"]), resource.kind),
        "creationTimestamp": above["creationTimestamp"], "ownerReferences": reference(parent),
        "labels": metadata["labels"], "annotations": metadata["annotations"],
    });
    crate::json::remove_nulls(&mut metadata);
    json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec})
}

/// As the `ownerReferences` of what it controls.
pub(super) fn reference(owner: &Value) -> Value {
    let (version, kind, metadata) = (&owner["apiVersion"], &owner["kind"], &owner["metadata"]);
    json!([{"apiVersion": version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true}])
}

pub(super) fn pod_reference(uid: &str, name: &str) -> Value {
    reference(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "uid": uid}}))
}
