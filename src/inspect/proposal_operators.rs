//! The part of a proposal that another project's operator would carry out.

use anyhow::{Error, ensure};
use serde_json::{Value, json};

use super::derived::Lineage;
use super::proposal::{PodsSoFar, Proposal, Submission};
use crate::api::limits::{COPIES, WHAT_IF_PODS};
use crate::api::names::GANG;
use crate::decode;
use crate::json::{items, text};
use crate::k8s::Resource;
use crate::owners::preview::{PodSet, Preview, Surroundings};
use crate::scheduling::Event;
use crate::scheduling::model::{PodInfo, Shape, Shared};
use crate::snapshot::{Object, kinds};

impl Proposal<'_> {
    /// Gives `new` the object's owners and the pods of each stage. Returns the first stage's, and how many of each.
    pub(super) async fn operate(
        &mut self,
        object: &Value,
        about: &str,
        new: &mut Submission,
        so_far: &mut PodsSoFar,
    ) -> anyhow::Result<Vec<(Value, usize)>> {
        ensure!(object["spec"].is_object(), "spec is missing");
        let find = |kind: Resource, name: &str| {
            self.snapshot.get(kind, if kind.namespaced { &new.namespace } else { "" }, name)
        };
        let mut surroundings = Surroundings { find: &find, notes: Vec::new() };
        let preview = Preview::of(object, &mut surroundings).map_err(Error::msg)?;
        let notes = surroundings.notes;
        self.notes.extend(notes.iter().map(|note| format!("{about}: {note}")));
        let mut lineage = Lineage::default();
        for owner in &preview.owners {
            let event = kinds::of(owner).map(|kind| Object::new(kind, owner).event()).transpose()?.flatten();
            new.events.extend(event.inspect(|event| lineage.add(event)));
        }
        let (mut stages, mut first) = (Vec::new(), Vec::new());
        for stage in preview.stages.iter().filter(|stage| !stage.pods.is_empty()) {
            let mut events = Vec::new();
            for set in &stage.pods {
                let pod = self.admit_set(set, object, about, so_far).await?;
                let mut info = decode::pod(&pod.to_string())?.1;
                so_far.count += set.names.len();
                so_far.labels += set.names.len() * info.labels.iter().count();
                WHAT_IF_PODS.check("in all the files", so_far.count).map_err(Error::msg)?;
                COPIES.check("on all the pods", so_far.labels).map_err(Error::msg)?;
                if !self.move_if_derived(&lineage, &mut info)
                    && lineage.is_switched_on(&self.snapshot, &info) == Some(false)
                {
                    let how = format!("the annotation {GANG}: \"true\" on it or its Namespace, or serve --auto-gangs");
                    self.notes.push(format!("{about}: no gang is derived from it; that takes {how}"));
                }
                for name in &set.names {
                    (info.id.name, info.id.uid) = (name.as_str().into(), preview.pod_uid(name).into());
                    events.push(Event::Pod(Box::new(info.clone())));
                }
                events.last().into_iter().for_each(|lead| lineage.add(lead));
                first.extend(stages.is_empty().then_some((pod, set.names.len())));
            }
            stages.push(events);
        }
        let mut stages = stages.into_iter();
        let at_first = stages.next().unwrap_or_default();
        new.followers = stages.map(|pods| [new.events.clone(), pods].concat()).collect();
        new.events.extend(at_first);
        if !new.followers.is_empty() {
            let how = "each is a gang of its own, and is answered for the cluster as it is now";
            self.notes.push(format!("{about}: its stages follow one another's completion, so {how}"));
        }
        Ok(first)
    }

    /// Does what Muster's webhook does to a pod whose owners give it a gang. Returns whether they do.
    pub(super) fn move_if_derived(&mut self, lineage: &Lineage, pod: &mut PodInfo) -> bool {
        let is_member = lineage.names_a_group(pod) || lineage.is_switched_on(&self.snapshot, pod) == Some(true);
        let is_attached = self.schedulers.iter().any(|name| name == "default-scheduler");
        if let Some(ours) = self.schedulers.first().filter(|_| is_member && !is_attached)
            && &*pod.shape.scheduler == "default-scheduler"
        {
            pod.shape = Shared::new(Shape { scheduler: ours.as_str().into(), ..(*pod.shape).clone() });
            self.notes.push(format!(
                "Muster's webhooks are taken to move the pods to {ours}; without them, set schedulerName"
            ));
        }
        is_member
    }

    /// An operator completes its templates, so the API server may refuse one that is right.
    async fn admit_set(
        &mut self,
        set: &PodSet,
        owner: &Value,
        about: &str,
        so_far: &mut PodsSoFar,
    ) -> anyhow::Result<Value> {
        let (template, above) = (&set.template, &owner["metadata"]);
        ensure!(template["spec"].is_object(), "the template of pod {} has no spec", set.names[0]);
        let metadata = json!({
            "name": above["name"], "namespace": above["namespace"], "creationTimestamp": above["creationTimestamp"],
            "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
        });
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
        for list in ["containers", "initContainers"] {
            for index in 0..items(&pod["spec"][list]).len() {
                let container = &mut pod["spec"][list][index];
                if container.is_object() && text(&container["image"]).is_empty() {
                    container["image"] = "unknown".into();
                }
            }
        }
        let mut admitted = match self.admit(pod.clone(), so_far).await {
            Err(refusal) if let Some(live) = self.live.take() => {
                self.notes.push(format!("{about}: unless its operator completes the template, {refusal}"));
                let imitated = self.admit(pod, so_far).await;
                self.live = Some(live);
                imitated?
            }
            admitted => admitted?,
        };
        set.finish(&mut admitted);
        Ok(admitted)
    }
}
