//! RayCluster: the head, and the workers that it starts with. A RayJob's submitter waits for all of them, and is in
//! no gang.

use serde_json::{Value, json};

use super::blueprint::{Blueprint, Replicas, Role};
use super::fields::{count, labels, push};
use super::preview::{Surroundings, child};
use crate::api::limits::ROLES;
use crate::api::owners::RAY_CLUSTER;
use crate::json::{items, non_empty, text};

pub const FIELDS: &str = "spec.enableInTreeAutoscaling spec.autoscalerOptions.resources spec.workerGroupSpecs.groupName \
    spec.workerGroupSpecs.replicas spec.workerGroupSpecs.minReplicas spec.workerGroupSpecs.maxReplicas \
    spec.workerGroupSpecs.numOfHosts spec.workerGroupSpecs.suspend";
pub const TEMPLATES: &str = "spec.headGroupSpec.template spec.workerGroupSpecs.template";

const CLUSTER: &str = "ray.io/cluster";
const NODE_TYPE: &str = "ray.io/node-type";
const GROUP: &str = "ray.io/group";
const REPLICA: &str = "ray.io/worker-group-replica-name";

pub fn read(object: &Value) -> Result<Blueprint, String> {
    let spec = &object["spec"];
    let (groups, autoscales) = (items(&spec["workerGroupSpecs"]), spec["enableInTreeAutoscaling"] == true);
    ROLES.check("spec.workerGroupSpecs", groups.len() + 1)?;
    let mut template = spec["headGroupSpec"]["template"].clone();
    if autoscales {
        let usual = json!({"requests": {"cpu": "500m", "memory": "512Mi"}});
        let resources = Some(&spec["autoscalerOptions"]["resources"]).filter(|it| it.is_object()).unwrap_or(&usual);
        push(&mut template, &["spec", "containers"], json!({"name": "autoscaler", "resources": resources}));
    }
    let name = if groups.iter().any(|group| group["groupName"] == "head") { "headgroup" } else { "head" };
    let head = Role { name: name.into(), labels: labels([(NODE_TYPE, "head")]), template, size: 1, ..Role::default() };
    let mut roles = vec![head];
    for (index, group) in groups.iter().enumerate() {
        roles.push(workers(group, autoscales).map_err(|fault| format!("spec.workerGroupSpecs[{index}].{fault}"))?);
    }
    Ok(Blueprint { roles, labels: labels([(CLUSTER, text(&object["metadata"]["name"]))]), ..Blueprint::default() })
}

fn workers(group: &Value, autoscales: bool) -> Result<Role, String> {
    let name = non_empty(&group["groupName"]).ok_or("groupName: required")?;
    let (least, hosts) = (count(group, "minReplicas")?.unwrap_or(0), count(group, "numOfHosts")?.unwrap_or(1));
    let most = if group["suspend"] == true { 0 } else { group["maxReplicas"].as_u64().unwrap_or(u64::MAX) };
    let wanted = u64::from(count(group, "replicas")?.unwrap_or(0).max(least)).min(most) as u32;
    // The autoscaler takes away all above the minimum.
    let needed = if autoscales { least.min(wanted) } else { wanted };
    let replicas = (hosts > 1).then_some(Replicas { key: REPLICA, count: needed, may_be_unlabelled: true });
    Ok(Role {
        name: name.to_owned(),
        labels: labels([(NODE_TYPE, "worker"), (GROUP, name)]),
        template: group["template"].clone(),
        size: if hosts > 1 { hosts } else { needed * hosts },
        replicas,
        optional: (wanted - needed) * hosts.min(1),
        ..Role::default()
    })
}

pub fn cluster_of_job(object: &Value, surroundings: &mut Surroundings) -> Result<Option<Value>, String> {
    let spec = &object["spec"];
    if spec["clusterSelector"].as_object().is_some_and(|selector| !selector.is_empty()) {
        surroundings.notes.push("it runs on a RayCluster that exists, and so has no gang of its own".to_owned());
        return Ok(None);
    }
    if matches!(text(&spec["submissionMode"]), "" | "K8sJobMode") {
        surroundings.notes.push("its submitter is made once the cluster runs, and is in no gang".to_owned());
    }
    cluster(object, "rayClusterSpec")
}

pub fn cluster_of_service(object: &Value, _: &mut Surroundings) -> Result<Option<Value>, String> {
    cluster(object, "rayClusterConfig")
}

fn cluster(object: &Value, field: &str) -> Result<Option<Value>, String> {
    let spec = Some(&object["spec"][field]).filter(|it| it.is_object()).ok_or(format!("spec.{field} is missing"))?;
    Ok(Some(child(object, RAY_CLUSTER, &Value::Null, spec)))
}
