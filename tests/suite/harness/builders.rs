//! Pods and gangs that mention only what a test is about. Each can be passed to `World::apply`.

use muster::api::names::{GROUP, MIN_MEMBER, MUSTER};
use muster::sandbox::kubelet::script;
use serde_json::{Value, json};

use super::{Manifest, must, name_of};

#[derive(Clone)]
pub struct PodBuilder {
    pod: Value,
    /// Applied before the pod.
    needs: Vec<Value>,
}

/// A pod of the scheduler `muster` that asks for nothing and is never restarted. Its container is `main`.
pub fn pod(name: &str) -> PodBuilder {
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata(name),
        "spec": {"schedulerName": MUSTER, "restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]},
    });
    PodBuilder { pod, needs: Vec::new() }
}

pub(super) fn metadata(name: &str) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    json!({"namespace": namespace, "name": name})
}

impl PodBuilder {
    pub fn cpu(self, amount: impl ToString) -> Self {
        self.request("cpu", amount)
    }

    pub fn memory(self, amount: impl ToString) -> Self {
        self.request("memory", amount)
    }

    pub fn gpus(self, count: u32) -> Self {
        self.request("nvidia.com/gpu", count)
    }

    /// Sets the limit too, which extended resources require.
    pub fn request(mut self, resource: &str, amount: impl ToString) -> Self {
        for side in ["requests", "limits"] {
            self.pod["spec"]["containers"][0]["resources"][side][resource] = amount.to_string().into();
        }
        self
    }

    /// Joins a group by label.
    pub fn group(self, name: &str) -> Self {
        self.label(GROUP, name)
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.merge(json!({"metadata": {"labels": {key: value}}}))
    }

    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.merge(json!({"metadata": {"annotations": {key: value}}}))
    }

    pub fn scheduler(self, name: &str) -> Self {
        self.spec(json!({"schedulerName": name}))
    }

    pub fn priority_class(self, name: &str) -> Self {
        self.spec(json!({"priorityClassName": name}))
    }

    /// Bound from the start, with no scheduler involved.
    pub fn on_node(self, name: &str) -> Self {
        self.spec(json!({"nodeName": name}))
    }

    /// Exits this long after it starts, as a Go duration.
    pub fn run_for(self, duration: &str) -> Self {
        self.annotation(script::RUN_FOR, duration)
    }

    /// Adds an entry to a list in the spec.
    pub fn push(mut self, list: &str, entry: Value) -> Self {
        match &mut self.pod["spec"][list] {
            Value::Array(entries) => entries.push(entry),
            absent => *absent = json!([entry]),
        }
        self
    }

    /// Objects that are applied with the pod, or once with its gang.
    pub fn needs(mut self, objects: impl Manifest) -> Self {
        self.needs.extend(must(objects.documents()));
        self
    }

    /// Merges into the spec.
    pub fn spec(self, patch: Value) -> Self {
        self.merge(json!({"spec": patch}))
    }

    /// Merges into the whole pod.
    pub fn merge(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.pod, &patch);
        self
    }

    pub fn json(&self) -> Value {
        self.pod.clone()
    }

    /// The pod as the `template` of a workload.
    pub fn template(&self) -> Value {
        let mut template = json!({"metadata": self.pod["metadata"], "spec": self.pod["spec"]});
        json_patch::merge(&mut template, &json!({"metadata": {"name": null, "namespace": null}}));
        template
    }
}

impl Manifest for PodBuilder {
    fn documents(&self) -> anyhow::Result<Vec<Value>> {
        Ok(self.needs.iter().cloned().chain([self.json()]).collect())
    }
}

#[derive(Clone)]
pub struct GangBuilder {
    group: Value,
    members: usize,
    member: PodBuilder,
    annotation_only: bool,
}

/// A PodGroup and its pods, `NAME-0` upward, all of which are needed.
pub fn gang(name: &str, members: usize) -> GangBuilder {
    let group = json!({
        "apiVersion": "batch.scheduler.tencent.com/v1",
        "kind": "PodGroup",
        "metadata": metadata(name),
        "spec": {"minMember": members},
    });
    GangBuilder { member: pod(name), group, members, annotation_only: false }
}

impl GangBuilder {
    pub fn min_member(self, count: usize) -> Self {
        self.spec(json!({"minMember": count}))
    }

    pub fn cpu_each(self, amount: impl ToString) -> Self {
        self.each(|pod| pod.cpu(amount))
    }

    pub fn gpus_each(self, count: u32) -> Self {
        self.each(|pod| pod.gpus(count))
    }

    /// Changes every member.
    pub fn each(mut self, change: impl FnOnce(PodBuilder) -> PodBuilder) -> Self {
        self.member = change(self.member);
        self
    }

    /// Merges into the PodGroup's spec.
    pub fn spec(self, patch: Value) -> Self {
        self.merge(json!({"spec": patch}))
    }

    /// Merges into the whole PodGroup.
    pub fn merge(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.group, &patch);
        self
    }

    /// No PodGroup is written: the members carry the group and the quorum as annotations.
    pub fn annotation_only(mut self) -> Self {
        self.annotation_only = true;
        self
    }

    pub fn pod_group(&self) -> Value {
        self.group.clone()
    }

    /// One member. The index may be beyond the gang's size, for a replacement or an extra.
    pub fn member(&self, index: usize) -> PodBuilder {
        let name = name_of(&self.group);
        let pod = self.member.clone().merge(json!({"metadata": {"name": format!("{name}-{index}")}}));
        match self.annotation_only {
            true => pod.annotation(GROUP, name).annotation(MIN_MEMBER, &self.group["spec"]["minMember"].to_string()),
            false => pod.group(name),
        }
    }

    pub fn pods(&self) -> Vec<Value> {
        (0..self.members).map(|index| self.member(index).json()).collect()
    }

    /// A Job of the gang's name that makes the members, without the PodGroup.
    pub fn job(&self) -> Value {
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name_of(&self.group), "namespace": self.group["metadata"]["namespace"]},
            "spec": {"parallelism": self.members, "completions": self.members, "template": self.member(0).template()},
        })
    }
}

impl Manifest for GangBuilder {
    fn documents(&self) -> anyhow::Result<Vec<Value>> {
        let group = (!self.annotation_only).then(|| self.pod_group());
        Ok(self.member.needs.iter().cloned().chain(group).chain(self.pods()).collect())
    }
}
