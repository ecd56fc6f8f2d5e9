//! Grove's PodCliqueSet, as the PodGangs and the pods that its operator makes of it.

use anyhow::{Context, Error, ensure};
use serde_json::{Value, json};

use crate::api::limits::WORKLOAD_PODS;
use crate::api::resources::POD_GANG;
use crate::decode::grove::{CLIQUE, GANG};
use crate::files::Document;
use crate::json::{self, items, text};

/// The documents, with each PodCliqueSet replaced by what is made of it.
pub fn expand(documents: Vec<Document>, notes: &mut Vec<String>) -> anyhow::Result<Vec<Document>> {
    let mut all = Vec::new();
    for document in documents {
        let Document { origin, value: set } = &document;
        if set["kind"] != "PodCliqueSet" || !text(&set["apiVersion"]).starts_with("grove.io/") {
            all.push(document);
            continue;
        }
        let about = format!("{origin}: PodCliqueSet {}", text(&set["metadata"]["name"]));
        let template = &set["spec"]["template"];
        let levels = items(&template["cliques"]).iter().chain(items(&template["podCliqueScalingGroups"]));
        if levels.chain([template]).any(|level| level["topologyConstraint"].is_object()) {
            notes.push(format!(
                "{about}: topologyConstraint is left out, since only Grove knows the node labels of its domains"
            ));
        }
        let mut made = Made { set, objects: Vec::new(), count: 0 };
        made.all_replicas().context(about)?;
        all.extend(made.objects.into_iter().map(|value| Document { origin: origin.clone(), value }));
    }
    Ok(all)
}

struct Made<'a> {
    set: &'a Value,
    objects: Vec<Value>,
    /// Of cliques and pods.
    count: usize,
}

/// A clique's full name, and its template.
type Clique<'a> = (String, &'a Value);

impl<'a> Made<'a> {
    /// A replica's base gang has its lone cliques, and each scaling group up to its minimum. Every further replica of
    /// a scaling group is a gang of its own.
    fn all_replicas(&mut self) -> anyhow::Result<()> {
        let set = self.set;
        let (name, template) = (text(&set["metadata"]["name"]), &set["spec"]["template"]);
        let (cliques, groups) = (items(&template["cliques"]), items(&template["podCliqueScalingGroups"]));
        ensure!(!name.is_empty(), "metadata.name is missing");
        ensure!(!cliques.is_empty(), "spec.template.cliques is empty");
        let is_in = |clique: &Value, group: &Value| items(&group["cliqueNames"]).contains(&clique["name"]);
        let named = |stem: &str, clique: &'a Value| (format!("{stem}-{}", text(&clique["name"])), clique);
        for replica in 0..number(&set["spec"], "replicas", 0)? {
            let base = format!("{name}-{replica}");
            let lone = cliques.iter().filter(|clique| !groups.iter().any(|group| is_in(clique, group)));
            let mut gangs = vec![(base.clone(), lone.map(|clique| named(&base, clique)).collect::<Vec<Clique>>())];
            for group in groups {
                let stem = format!("{base}-{}", text(&group["name"]));
                let least = number(group, "minAvailable", 1)?;
                for index in 0..number(group, "replicas", 1)?.max(least) {
                    let own = cliques.iter().filter(|clique| is_in(clique, group));
                    let own: Vec<Clique> = own.map(|clique| named(&format!("{stem}-{index}"), clique)).collect();
                    self.count(own.len().max(1))?;
                    match index.checked_sub(least) {
                        Some(scaled) => gangs.push((format!("{stem}-{scaled}"), own)),
                        None => gangs[0].1.extend(own),
                    }
                }
            }
            gangs.into_iter().try_for_each(|(name, cliques)| self.gang(&name, &cliques))?;
        }
        Ok(())
    }

    fn gang(&mut self, name: &str, cliques: &[Clique]) -> anyhow::Result<()> {
        let (set, mut groups) = (self.set, Vec::new());
        let (namespace, class) = (&set["metadata"]["namespace"], &set["spec"]["template"]["priorityClassName"]);
        for (clique, template) in cliques {
            let replicas = number(&template["spec"], "replicas", 1)?.max(1);
            self.count(replicas)?;
            groups.push(json!({"name": clique, "minReplicas": number(&template["spec"], "minAvailable", replicas)?}));
            let mut labels = template["labels"].as_object().cloned().unwrap_or_default();
            labels.extend([(GANG.to_owned(), name.into()), (CLIQUE.to_owned(), clique.as_str().into())]);
            for index in 0..replicas {
                let metadata = json!({
                    "name": format!("{clique}-{index}"), "namespace": namespace,
                    "labels": labels, "annotations": template["annotations"],
                });
                let spec = &template["spec"]["podSpec"];
                self.objects.push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
            }
        }
        let mut spec = json!({"podgroups": groups, "priorityClassName": class});
        json::remove_nulls(&mut spec);
        let metadata = json!({"name": name, "namespace": namespace});
        let gang =
            json!({"apiVersion": POD_GANG.api_version, "kind": POD_GANG.kind, "metadata": metadata, "spec": spec});
        self.objects.push(gang);
        Ok(())
    }

    fn count(&mut self, more: usize) -> anyhow::Result<()> {
        self.count += more;
        WORKLOAD_PODS.check("its cliques and their pods", self.count).map_err(Error::msg)
    }
}

fn number(object: &Value, field: &str, default: usize) -> anyhow::Result<usize> {
    match &object[field] {
        Value::Null => Ok(default),
        written => (written.as_u64().filter(|count| *count <= i32::MAX as u64).map(|count| count as usize))
            .with_context(|| format!("{field}: {written} is not a whole number")),
    }
}
