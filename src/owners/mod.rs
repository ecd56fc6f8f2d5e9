//! The table of owner kinds: which gangs each kind's pods form, and which pods its controller makes.
//!
//! ```text
//! object ─► jobset, ray, mpi, spark, … ─► blueprint ─► rule      the gang of each pod, for the core
//!                                             └──────► preview   the first pods, for what-if
//! ```
//!
//! Nothing here does I/O or knows whether the feature is on. A quorum counts the pods that exist before any is bound,
//! and the rest as later members.

mod blueprint;
mod configured;
mod fields;
mod jobset;
mod leader_worker_set;
mod mpi;
mod options;
pub(crate) mod preview;
mod ray;
mod rule;
mod spark;
mod template;
#[cfg(test)]
mod tests;
mod train_job;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::limits::{NESTING, brief};
use crate::api::owners::{
    JOB, JOB_SET, LEADER_WORKER_SET, MPI_JOB, OperatorKind, RAY_CLUSTER, RAY_JOB, RAY_SERVICE, SPARK_APPLICATION,
    TRAIN_JOB, TRAINING_RUNTIMES,
};
use crate::decode;
use crate::json::{items, non_empty, parse_to_depth, text};
use crate::k8s::Resource;
use crate::scheduling::model::{Ending, GangRule, Phase, Workload};
use blueprint::Blueprint;
pub(crate) use options::Options;
use preview::Surroundings;

struct Kind {
    resource: Resource,
    makes: Makes,
    /// What is read of it, as paths with dots that go through lists.
    fields: &'static str,
    /// Where its pod templates are.
    templates: &'static str,
}

#[derive(Clone, Copy)]
enum Makes {
    /// Pods in roles.
    Roles(fn(&Value) -> Result<Blueprint, String>),
    /// Replicas, each of a leader and its workers.
    Groups,
    /// An object of another kind in this table, which has the rule.
    Child(fn(&Value, &mut Surroundings) -> Result<Option<Value>, String>),
}

static KINDS: [Kind; 8] = [
    Kind { resource: JOB_SET, makes: Makes::Roles(jobset::read), fields: jobset::FIELDS, templates: jobset::TEMPLATES },
    Kind { resource: TRAIN_JOB, makes: Makes::Child(train_job::job_set), fields: "", templates: "" },
    Kind {
        resource: LEADER_WORKER_SET,
        makes: Makes::Groups,
        fields: leader_worker_set::FIELDS,
        templates: leader_worker_set::TEMPLATES,
    },
    Kind { resource: RAY_CLUSTER, makes: Makes::Roles(ray::read), fields: ray::FIELDS, templates: ray::TEMPLATES },
    Kind { resource: RAY_JOB, makes: Makes::Child(ray::cluster_of_job), fields: "", templates: "" },
    Kind { resource: RAY_SERVICE, makes: Makes::Child(ray::cluster_of_service), fields: "", templates: "" },
    Kind { resource: MPI_JOB, makes: Makes::Roles(mpi::read), fields: mpi::FIELDS, templates: mpi::TEMPLATES },
    Kind {
        resource: SPARK_APPLICATION,
        makes: Makes::Roles(spark::read),
        fields: spark::FIELDS,
        templates: spark::TEMPLATES,
    },
];

/// What is read of every kind.
const COMMON_FIELDS: &str = "spec.suspend spec.runPolicy.suspend spec.activeDeadlineSeconds \
    spec.runPolicy.activeDeadlineSeconds status.conditions.type status.conditions.status status.conditions.reason \
    status.jobDeploymentStatus status.applicationState.state";

/// The conditions and states in which an operator makes no more pods.
const ENDED: [&str; 6] = ["Complete", "Completed", "Succeeded", "Failed", "COMPLETED", "FAILED"];

/// KAI's quorum for a Job.
const KAI_QUORUM: &str = "kai.scheduler/batch-min-member";

/// The annotations of owners and their pods that a rule reads.
pub(crate) const ANNOTATIONS: [&str; 6] = [
    KAI_QUORUM,
    jobset::EXCLUSIVE,
    jobset::NODE_SELECTOR,
    leader_worker_set::EXCLUSIVE,
    leader_worker_set::SUBGROUP_EXCLUSIVE,
    crate::api::owners::STATED_SIZE,
];

fn makes(kind: &OperatorKind) -> Makes {
    KINDS.iter().find(|it| it.resource == kind.resource).map_or(Makes::Roles(configured::read), |it| it.makes)
}

/// An owner of any kind as the core takes it, after its resource version.
pub fn workload(resource: Resource, json: impl AsRef<[u8]>) -> serde_json::Result<(String, Workload)> {
    let json = str::from_utf8(json.as_ref()).map_err(serde::de::Error::custom)?;
    let Some(kind) = OperatorKind::of(resource) else {
        let (version, mut workload) = decode::workload(resource, json)?;
        workload.rule = (resource == JOB).then(|| rule_of_job(&workload, json)).flatten();
        return Ok((version, workload));
    };
    let mut object = parse_to_depth(json, NESTING.most)?;
    let metadata = json!({"metadata": object["metadata"]}).to_string();
    let (version, mut workload) = decode::workload(resource, &metadata)?;
    // The items of a list may lack these.
    (object["apiVersion"], object["kind"]) = (resource.api_version.into(), resource.kind.into());
    let specs = [&object["spec"], &object["spec"]["runPolicy"]];
    let deadline = specs.iter().find_map(|spec| spec["activeDeadlineSeconds"].as_u64()?.try_into().ok());
    workload.deadline = deadline.filter(|seconds| *seconds > 0);
    workload.outcome =
        ending(&object).map(|state| if state.eq_ignore_ascii_case("Failed") { Phase::Failed } else { Phase::Finished });
    workload.is_active &= !is_suspended(&object) && workload.outcome.is_none();
    if is_suspended(&object) || workload.outcome.is_some() {
        let ending = workload.outcome.map(|phase| Ending { phase, cause: None });
        workload.standstill = Some(decode::standstill(&workload, metadata.as_bytes(), ending)?);
    }
    workload.rule = rule_of(kind, &object).unwrap_or_else(|fault| {
        Some(Arc::new(rule::Faulty(brief(format!("{} {}: {fault}", resource.kind, workload.id.name)).into())))
    });
    Ok((version, workload))
}

fn rule_of(kind: &OperatorKind, object: &Value) -> Result<Option<Arc<dyn GangRule>>, String> {
    Ok(match makes(kind) {
        Makes::Roles(read) => match read(object)? {
            blueprint if blueprint.roles.is_empty() => None,
            blueprint => Some(Arc::new(rule::ByRoles::new(object, &blueprint)?)),
        },
        Makes::Groups => Some(Arc::new(leader_worker_set::Groups::read(object)?)),
        Makes::Child(_) => None,
    })
}

/// A Job of one pod is a gang only if it says so itself. Its later waves need no rule, since successes count.
fn rule_of_job(job: &Workload, json: &str) -> Option<Arc<dyn GangRule>> {
    let (width, _) = job.width.filter(|(width, _)| *width > u32::from(job.switch != Some(true)))?;
    let has_more = json.contains(KAI_QUORUM) || json.contains("\"failedIndexes\"");
    let object = has_more.then(|| parse_to_depth(json, 3).ok()).flatten().unwrap_or_default();
    let stated = text(&object["metadata"]["annotations"][KAI_QUORUM]).parse().ok().filter(|quorum| *quorum > 0);
    // An index that has failed for good neither succeeds nor gets another pod.
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
    };
    let failed = text(&object["status"]["failedIndexes"]).split(',').filter_map(length).fold(0, u32::saturating_add);
    let quorum = stated.unwrap_or(width).min(width.saturating_sub(failed)).max(1);
    Some(Arc::new(rule::Whole::new(&job.id, quorum)))
}

/// Why no gang can be derived from an operator's object.
pub(crate) fn fault_of(kind: &OperatorKind, object: &Value) -> Option<String> {
    rule_of(kind, object).err().map(brief)
}

pub(crate) fn is_suspended(object: &Value) -> bool {
    object["spec"]["suspend"] == true || object["spec"]["runPolicy"]["suspend"] == true
}

/// The condition or state in which an operator's object has ended.
pub(crate) fn ending(object: &Value) -> Option<&str> {
    let status = &object["status"];
    let conditions = items(&status["conditions"]).iter().filter(|it| it["status"] == "True").map(|it| &it["type"]);
    let states = conditions.chain([&status["jobDeploymentStatus"], &status["applicationState"]["state"]]);
    states.filter_map(non_empty).find(|state| ENDED.contains(state))
}

/// What a snapshot keeps of an operator's object or a training runtime, beside its metadata. `keep` picks paths.
pub(crate) fn kept(resource: Resource, object: &Value, keep: impl Fn(&Value, &[&str]) -> Value) -> Value {
    let split = |paths: &str, prefix: &str| Vec::from_iter(paths.split_whitespace().map(|it| format!("{prefix}{it}")));
    let (fields, templates) = match KINDS.iter().find(|it| it.resource == resource) {
        Some(kind) => (split(kind.fields, ""), split(kind.templates, "")),
        None if TRAINING_RUNTIMES.contains(&resource) => {
            let fields = [split(train_job::RUNTIME_FIELDS, ""), split(jobset::FIELDS, "spec.template.")].concat();
            (fields, split(jobset::TEMPLATES, "spec.template."))
        }
        None => configured::paths(resource, object),
    };
    let paths = fields.iter().chain(&templates).map(String::as_str).chain(COMMON_FIELDS.split_whitespace());
    let mut kept = keep(object, &Vec::from_iter(paths));
    for path in &templates {
        fields::edit_each(&mut kept, path, &|template| *template = template::essentials(template));
    }
    for path in fields.iter().filter(|path| path.ends_with(".annotations")) {
        fields::edit_each(&mut kept, path, &template::keep_read_annotations);
    }
    if resource == SPARK_APPLICATION {
        spark::redact(&mut kept);
    }
    kept
}
