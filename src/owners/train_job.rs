//! TrainJob: the JobSet that the trainer makes from its runtime. Its gangs are that JobSet's.

use serde_json::{Value, json};

use super::fields::{count, entry};
use super::preview::{Surroundings, child};
use crate::api::owners::{JOB_SET, TRAINING_RUNTIMES};
use crate::json::{items, non_empty, text};

/// Beside those of the JobSet in `spec.template`.
pub const RUNTIME_FIELDS: &str = "spec.mlPolicy.numNodes spec.mlPolicy.mpi.runLauncherAsNode spec.mlPolicy.mpi.numProcPerNode \
     spec.template.metadata.labels spec.template.metadata.annotations";

const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the role that trains, and of its container.
const NODE: &str = "node";

pub fn job_set(object: &Value, surroundings: &mut Surroundings) -> Result<Option<Value>, String> {
    let (spec, reference) = (&object["spec"], &object["spec"]["runtimeRef"]);
    let name = non_empty(&reference["name"]).ok_or("spec.runtimeRef.name: required")?;
    let kind = non_empty(&reference["kind"]).unwrap_or(TRAINING_RUNTIMES[0].kind);
    let resource = TRAINING_RUNTIMES.into_iter().find(|it| it.kind == kind);
    let resource = resource.ok_or_else(|| format!("spec.runtimeRef.kind: {kind:?} is no kind of training runtime"))?;
    let runtime = (surroundings.find)(resource, name).unwrap_or_else(|| {
        surroundings.notes.push(format!(
            "{kind} {name} is neither in the cluster nor in the files, so it is taken to have only the role {NODE}"
        ));
        let pod = json!({"spec": {"containers": [{"name": NODE}]}});
        let job =
            json!({"name": NODE, "template": {"metadata": {"labels": {STEP: "trainer"}}, "spec": {"template": pod}}});
        json!({"spec": {"template": {"spec": {"replicatedJobs": [job]}}}})
    });
    let (mut set, policy) = (runtime["spec"]["template"].clone(), &runtime["spec"]["mlPolicy"]);
    for patch in items(&spec["runtimePatches"]) {
        merge(&mut set, &patch["trainingRuntimeSpec"]["template"]);
    }
    // Earlier releases have these in place of the patches.
    merge(&mut set, &json!({"metadata": {"labels": spec["labels"], "annotations": spec["annotations"]}}));
    for change in items(&spec["podTemplateOverrides"]) {
        let pod = json!({"metadata": change["metadata"], "spec": change["spec"]});
        let job = |target: &Value| json!({"name": target["name"], "template": {"spec": {"template": pod}}});
        merge(
            &mut set,
            &json!({"spec": {"replicatedJobs": Vec::from_iter(items(&change["targetJobs"]).iter().map(job))}}),
        );
    }
    let asked = count(object, "spec.trainer.numNodes")?;
    let usual = count(&runtime, "spec.mlPolicy.numNodes").map_err(|fault| format!("{kind} {name}: {fault}"))?;
    let (is_mpi, launcher_is_node) = (policy["mpi"].is_object(), policy["mpi"]["runLauncherAsNode"] == true);
    for job in entry(&mut set, &["spec", "replicatedJobs"]).as_array_mut().into_iter().flatten() {
        let step = text(&job["template"]["metadata"]["labels"][STEP]).to_owned();
        let (is_trainer, is_node) = (step == "trainer", job["name"] == NODE);
        let pods = match asked {
            Some(nodes) if is_mpi && is_node && launcher_is_node => nodes.saturating_sub(1).max(1),
            Some(nodes) if if is_mpi { is_node } else { is_trainer } => nodes,
            _ if is_trainer => usual.unwrap_or(1),
            _ => count(job, "template.spec.parallelism")?.unwrap_or(1),
        };
        for field in ["parallelism", "completions"] {
            *entry(job, &["template", "spec", field]) = pods.into();
        }
        if !step.is_empty() {
            job["replicas"] = 1.into();
        }
        if is_trainer || is_node && launcher_is_node {
            let container = json!({"name": NODE, "resources": spec["trainer"]["resourcesPerNode"]});
            let containers = entry(job, &["template", "spec", "template", "spec", "containers"]);
            let named = containers.as_array_mut().into_iter().flatten().filter(|it| it["name"] == NODE);
            named.for_each(|known| merge(known, &container));
        }
    }
    Ok(Some(child(object, JOB_SET, &set["metadata"], &set["spec"])))
}

/// Near enough to a strategic merge: lists of named entries merge by name, and other lists are replaced.
fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (_, Value::Null) => {}
        (Value::Array(known), Value::Array(entries)) if entries.iter().all(|it| it["name"].is_string()) => {
            for new in entries {
                match known.iter_mut().find(|it| it["name"] == new["name"]) {
                    Some(old) => merge(old, new),
                    None => known.push(new.clone()),
                }
            }
        }
        (target, Value::Object(fields)) => {
            let written = fields.iter().filter(|(_, field)| !field.is_null());
            written.for_each(|(key, field)| merge(entry(target, &[key]), field));
        }
        (target, _) => *target = patch.clone(),
    }
}
