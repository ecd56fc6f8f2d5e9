//! JobSet: a role for each replicated Job, a gang for each attempt, and another for what follows a completion.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::blueprint::{Attempts, Blueprint, Maker, Replicas, Role};
use super::fields::{annotation, count, labels};
use super::template::require;
use crate::api::limits::ROLES;
use crate::api::owners::JOB_SET_NAME;
use crate::json::{items, non_empty, text};

pub const FIELDS: &str = "spec.startupPolicy spec.replicatedJobs.name spec.replicatedJobs.replicas \
    spec.replicatedJobs.dependsOn spec.replicatedJobs.template.metadata.labels \
    spec.replicatedJobs.template.metadata.annotations spec.replicatedJobs.template.spec.parallelism \
    spec.replicatedJobs.template.spec.completions";
pub const TEMPLATES: &str = "spec.replicatedJobs.template.spec.template";

pub const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
/// With it, a script has labelled the nodes for each Job, and all pods are made at once.
pub const NODE_SELECTOR: &str = "alpha.jobset.sigs.k8s.io/node-selector";
pub const JOB_KEY: &str = "jobset.sigs.k8s.io/job-key";
const ROLE: &str = "jobset.sigs.k8s.io/replicatedjob-name";
const JOB_INDEX: &str = "jobset.sigs.k8s.io/job-index";
const ATTEMPT: &str = "jobset.sigs.k8s.io/restart-attempt";

pub fn read(object: &Value) -> Result<Blueprint, String> {
    let jobs = items(&object["spec"]["replicatedJobs"]);
    ROLES.check("spec.replicatedJobs", jobs.len())?;
    let is_in_order = object["spec"]["startupPolicy"]["startupPolicyOrder"] == "InOrder";
    let set = text(&object["metadata"]["name"]);
    let mut roles: Vec<Role> = Vec::new();
    // For each role, those that have completed before it begins, and those that are ready or have completed.
    let mut before: Vec<[BTreeSet<usize>; 2]> = Vec::new();
    let mut stages: Vec<BTreeSet<usize>> = Vec::new();
    for (index, job) in jobs.iter().enumerate() {
        let place = |fault| format!("spec.replicatedJobs[{index}].{fault}");
        let mut role = role(object, job).map_err(place)?;
        let (mut completed, mut awaited) = (BTreeSet::new(), BTreeSet::from_iter((0..index).filter(|_| is_in_order)));
        for dependency in items(&job["dependsOn"]) {
            let name = text(&dependency["name"]);
            let other = roles.iter().position(|role| role.name == name);
            let other =
                other.ok_or_else(|| place(format!("dependsOn: no replicated Job before it is named {name:?}")))?;
            completed.extend(before[other][0].iter().copied());
            completed.extend((dependency["status"] == "Complete" && roles[other].needed() > 0).then_some(other));
            awaited.extend(before[other][1].iter().copied().chain([other]));
        }
        role.stage = stages.iter().position(|known| *known == completed).unwrap_or(stages.len());
        if role.stage == stages.len() {
            stages.push(completed.clone());
        }
        if awaited.iter().any(|other| roles[*other].stage == role.stage && roles[*other].needed() > 0) {
            role.at_first = Some(0);
            // No pod of it shows yet what keeps it out of the domains of other JobSets.
            if let Some(topology) = &role.exclusive {
                let others = json!({"key": JOB_SET_NAME, "operator": "NotIn", "values": [set]});
                let expressions = json!([{"key": JOB_KEY, "operator": "Exists"}, others]);
                require(&mut role.template, "podAntiAffinity", expressions, topology);
            }
        }
        before.push([completed, awaited]);
        roles.push(role);
    }
    let attempts = Attempts::Labels(vec![ATTEMPT.to_owned()]);
    Ok(Blueprint { roles, labels: labels([(JOB_SET_NAME, set)]), attempts, ..Blueprint::default() })
}

fn role(object: &Value, job: &Value) -> Result<Role, String> {
    let name = non_empty(&job["name"]).ok_or("name: required")?;
    let width = count(job, "template.spec.parallelism")?.unwrap_or(1);
    let completions = job["template"]["spec"]["completions"].as_u64().unwrap_or(u64::MAX);
    let size = u64::from(width).min(completions) as u32;
    let placed_by = [&job["template"], object].into_iter().find(|it| annotation(it, EXCLUSIVE).is_some());
    let exclusive = placed_by.filter(|it| it["metadata"]["annotations"][NODE_SELECTOR].is_null());
    let exclusive = exclusive.and_then(|it| annotation(it, EXCLUSIVE)).map(str::to_owned);
    let replicas = count(job, "replicas")?.unwrap_or(1);
    Ok(Role {
        name: name.to_owned(),
        labels: labels([(ROLE, name)]),
        template: job["template"]["spec"]["template"].clone(),
        metadata: job["template"]["metadata"].clone(),
        size,
        replicas: (replicas != 1).then_some(Replicas { key: JOB_INDEX, count: replicas, may_be_unlabelled: false }),
        // Its webhook refuses a Job's other pods until the first is bound.
        at_first: exclusive.is_some().then_some(1),
        exclusive,
        maker: Maker::Job,
        ..Role::default()
    })
}
