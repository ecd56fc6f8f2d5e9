//! What an admission webhook says about a workload: the reconciler's own checks, and those that compare two versions.

use serde::Deserialize;
use serde_json::Value;

use super::Options;
use super::adapter::{Adapter, Note, Slot, Workload};
use super::engine::render::queue_of;
use super::validate::{self, Problem};
use crate::decode;
use crate::json::non_empty;
use crate::scheduling::Reason;

#[derive(Debug, Default, PartialEq)]
pub struct Review {
    pub errors: Vec<Problem>,
    pub warnings: Vec<String>,
}

impl Review {
    /// The errors as one line, if there are any.
    pub fn refusal(&self) -> Option<String> {
        (!self.errors.is_empty()).then(|| validate::summary(&self.errors))
    }
}

/// Reviews a workload that is being created, or changed from `old`. A kind that Muster does not know passes.
pub fn validate(kind: &str, new: &Value, old: Option<&Value>, options: &Options) -> Review {
    let mut review = Review::default();
    let (Some(kind), Ok(new)) = (super::kind(kind), Workload::deserialize(new)) else { return review };
    if new.metadata.deletion_timestamp.is_some() {
        return review;
    }
    let old = old.and_then(|old| Workload::deserialize(old).ok());
    let before = old.as_ref().map(|old| (old, kind.read(old, options)));
    match (kind.read(&new, options), before) {
        // What was stored invalid can still be labelled, suspended, or have a finalizer removed.
        (Err(problems), Some((old, Err(known)))) if old.spec == new.spec || (kind.is_suspended)(&new) => {
            review.errors.extend(problems.into_iter().filter(|problem| !known.contains(problem)));
        }
        (Err(problems), _) => review.errors = problems,
        (Ok(adapter), before) => {
            if !(kind.is_managed_elsewhere)(&new) {
                review.warnings.extend(warnings(adapter.as_ref(), options).into_iter().map(|note| note.message));
            }
            review.errors = adapter.objections();
            if let Some((old, Ok(before))) = before {
                let known = before.objections();
                review.errors.retain(|problem| !known.contains(problem));
                review.errors.extend(adapter.check_change(old));
                let [from, to] = [queue_of(old, &before.blueprint()), queue_of(&new, &adapter.blueprint())];
                if from != to && review.errors.is_empty() && before.is_under_way() && adapter.is_under_way() {
                    let key = to.as_ref().or(from.as_ref()).map_or("", |(key, _)| key);
                    let message = "the queue cannot change while the workload runs".to_owned();
                    review.errors.push(Problem { field: format!("metadata.labels[{key}]"), message });
                }
            }
        }
    }
    review
}

/// The `muster.dev/` keys on the workload that have no effect.
pub fn ignored_settings(workload: &Workload) -> Vec<Note> {
    let found = decode::directives_in(&workload.metadata);
    found.iter().flat_map(|it| &it.ignored).map(|message| Note::new(Reason::IGNORED, &**message)).collect()
}

/// What is allowed, and probably not what was meant.
pub fn warnings(adapter: &dyn Adapter, options: &Options) -> Vec<Note> {
    let mut warnings = adapter.warnings();
    for role in adapter.blueprint().roles.iter().filter(|role| role.replicas > 0) {
        let pod = adapter.pod(&Slot::new(&role.name, 0));
        if let Some(other) = non_empty(&pod["spec"]["schedulerName"]).filter(|name| !options.schedules(name)) {
            let message = format!("role {} names the scheduler {other}, which does not wait for the gang", role.name);
            warnings.push(Note::new("OtherScheduler", message));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::workloads::engine::sim::merged;

    fn hyperqueue(patch: Value) -> Value {
        merged(json!({"metadata": {"name": "a"}, "spec": {"size": 2, "server": {}}}), patch)
    }

    fn fields(new: &Value, old: Option<&Value>) -> Vec<String> {
        let review = validate("Hyperqueue", new, old, &Options::from_flags(&[]).unwrap());
        review.errors.into_iter().map(|problem| problem.field).collect()
    }

    #[test]
    fn the_queue_can_change_until_the_workload_runs() {
        for (phase, expected) in [("Pending", &[][..]), ("Running", &["metadata.labels[muster.dev/queue]"])] {
            let old = hyperqueue(json!({"status": {"phase": phase}}));
            let new = merged(old.clone(), json!({"metadata": {"labels": {"muster.dev/queue": "other"}}}));
            assert_eq!(fields(&new, Some(&old)), expected);
        }
    }

    #[test]
    fn role_topology_names_only_the_workloads_roles() {
        let hinted = |text: &str| hyperqueue(json!({"metadata": {"annotations": {"muster.dev/role-topology": text}}}));
        assert_eq!(fields(&hinted("worker=rack,*=zone"), None), [""; 0]);
        assert_eq!(fields(&hinted("wroker=rack"), None), ["metadata.annotations[muster.dev/role-topology]"]);
    }

    #[test]
    fn what_was_stored_invalid_can_be_labelled_and_not_made_worse() {
        let old = hyperqueue(json!({"spec": {"size": 0}}));
        assert_eq!(fields(&old, None), ["spec.size"]);
        let edited = |patch| fields(&merged(old.clone(), patch), Some(&old));
        assert_eq!(edited(json!({"metadata": {"labels": {"team": "a"}}})), [""; 0]);
        assert_eq!(edited(json!({"spec": {"size": -1}})), ["spec.size"]);
    }
}
