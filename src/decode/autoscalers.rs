//! ProvisioningRequests, and autoscalers' annotations in both directions.
//!
//! Muster lists the annotations that it has put on an object in [`names::AUTOSCALER_MARKS`], in the same write. It takes
//! off only those, and only while they have the value that it gave them.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::meta::{Meta, or_default};
use crate::api::autoscalers::{
    CONSUME_REQUEST, Marks, NODE_MARKS, OLD_CONSUME_REQUEST, POD_MARKS, PROVISIONING_CLASS, UNSCHEDULABLE, WAITING,
};
use crate::api::{limits, names};
use crate::scheduling::Event;
use crate::scheduling::model::{
    AutoscalerMarks, Mark, MarkSet, NodeRequest, RequestState, RequestTerms, Signal, Text, Time,
};

/// The conditions after which a request brings no more nodes, the gravest first.
const ENDINGS: [(&str, &str); 3] =
    [("Failed", "failed"), ("CapacityRevoked", "lost its nodes"), ("BookingExpired", "expired")];

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    #[serde(default)]
    spec: Spec,
    #[serde(default, deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    provisioning_class_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<String>,
}

impl Condition {
    fn note(&self) -> Option<String> {
        [&self.message, &self.reason].into_iter().find(|it| !it.is_empty()).map(|it| limits::brief(it.clone()))
    }

    fn time(&self, created: Time) -> Time {
        let time = self.last_transition_time.as_ref().and_then(|it| it.parse().ok());
        time.map_or(created, |time| limits::time(time).max(created))
    }
}

/// By namespace and name. A request that is not Muster's is reported as absent.
pub fn request(json: &str) -> serde_json::Result<((Text, Text), String, Event)> {
    let Request { metadata: meta, spec, status } = serde_json::from_str(json)?;
    let created = meta.creation_timestamp;
    let is_ours = meta.labels.get(names::REQUEST) == Some(&*meta.name) && meta.deletion_timestamp.is_none();
    let request = is_ours.then(|| NodeRequest {
        uid: meta.uid.clone().into(),
        group: meta.owners().next().map(|owner| owner.uid),
        class: spec.provisioning_class_name,
        terms: terms(&meta),
        created,
        state: state(&status.conditions, created),
    });
    let event = Event::NodeRequest(meta.namespace.clone(), meta.name.clone(), request.map(Box::new));
    Ok(((meta.namespace, meta.name), meta.resource_version, event))
}

fn state(conditions: &[Condition], created: Time) -> RequestState {
    let find = |kind: &str, status: &str| conditions.iter().find(|it| it.r#type == kind && it.status == status);
    if let Some((ending, how)) = ENDINGS.into_iter().find_map(|(kind, how)| Some((find(kind, "True")?, how))) {
        let how = ending.note().map_or(how.to_owned(), |note| format!("{how} ({note})"));
        return RequestState::Ended { at: ending.time(created), how: how.into() };
    }
    if let Some(provisioned) = find("Provisioned", "True") {
        return RequestState::Provisioned(provisioned.time(created));
    }
    let tried = find("Provisioned", "False");
    RequestState::Pending {
        note: tried.and_then(Condition::note).map(Text::from),
        is_not_found: tried.is_some_and(|it| it.reason == "CapacityIsNotFound"),
    }
}

fn terms(meta: &Meta) -> RequestTerms {
    let get = |key| meta.annotations.get(key).unwrap_or_default();
    RequestTerms {
        attempt: get(names::REQUEST_ATTEMPT).parse::<u16>().map_or(1, u32::from).max(1),
        digest: get(names::DIGEST).into(),
        flavors: get(names::REQUEST_FLAVORS).split_terminator(',').map(Text::from).collect(),
    }
}

pub fn terms_annotations(terms: &RequestTerms) -> Value {
    let mut annotations = json!({ names::REQUEST_ATTEMPT: terms.attempt.to_string(), names::DIGEST: &*terms.digest });
    if !terms.flavors.is_empty() {
        annotations[names::REQUEST_FLAVORS] = terms.flavors.join(",").into();
    }
    annotations
}

/// `annotation` looks one up on the object.
pub fn marks<'a>(kinds: Marks, annotation: impl Fn(&str) -> Option<&'a str>) -> MarkSet {
    let listed = annotation(names::AUTOSCALER_MARKS).unwrap_or_default();
    kinds.map(|(key, ours)| match (annotation(key), listed.split(',').any(|it| it == key)) {
        (Some(value), true) if value == ours => Mark::Ours,
        (Some(_), _) => Mark::Theirs,
        (None, true) => Mark::Removed,
        (None, false) => Mark::Absent,
    })
}

/// The request that Muster has said that a pod consumes.
pub fn own_request<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Option<&'a str> {
    annotation(CONSUME_REQUEST).filter(|name| annotation(names::REQUEST) == Some(name))
}

/// `refusal` is the reason of its condition `PodScheduled`, if that is false.
pub(super) fn of_pod(meta: &Meta, refusal: Option<&str>) -> AutoscalerMarks {
    let annotation = |key: &str| meta.annotations.find(key);
    let request = own_request(annotation).map(Text::from);
    AutoscalerMarks {
        marks: marks(POD_MARKS, annotation),
        signal: match refusal {
            None | Some("SchedulingGated") => Signal::None,
            Some(UNSCHEDULABLE) => Signal::Unschedulable,
            Some(WAITING) => Signal::Hidden,
            Some(_) => Signal::Retrying,
        },
        has_foreign_request: request.is_none() && annotation(CONSUME_REQUEST).is_some()
            || annotation(OLD_CONSUME_REQUEST).is_some(),
        request,
    }
}

/// What the writer of marks must know of a node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeFacts {
    pub created: Time,
    pub marks: MarkSet,
    /// The gang that Muster has said that it is kept for.
    pub kept_for: Option<Text>,
}

pub(super) fn of_node(meta: &Meta) -> NodeFacts {
    NodeFacts {
        created: meta.creation_timestamp,
        marks: marks(NODE_MARKS, |key| meta.annotations.find(key)),
        kept_for: meta.annotations.find(names::KEPT_FOR).map(Text::from),
    }
}

/// The annotations that add the marks which are absent. There are none if all are set.
pub fn putting_on(kinds: Marks, present: MarkSet) -> Map<String, Value> {
    let all = || kinds.into_iter().zip(present);
    let absent = all().filter(|(_, mark)| *mark == Mark::Absent);
    let mut annotations: Map<String, Value> = absent.map(|((key, value), _)| (key.to_owned(), value.into())).collect();
    if !annotations.is_empty() {
        let listed: Vec<&str> = all().filter(|(_, mark)| *mark != Mark::Theirs).map(|((key, _), _)| key).collect();
        annotations.insert(names::AUTOSCALER_MARKS.to_owned(), listed.join(",").into());
    }
    annotations
}

/// The same as a merge patch that removes Muster's marks.
pub fn taking_off(kinds: Marks, present: MarkSet) -> Map<String, Value> {
    let ours = kinds.into_iter().zip(present).filter(|(_, mark)| *mark == Mark::Ours).map(|((key, _), _)| key);
    ours.chain([names::AUTOSCALER_MARKS]).map(|key| (key.to_owned(), Value::Null)).collect()
}

/// The annotations that make a pod consume a request of a class, or with `None` remove that.
pub fn consuming(request: Option<(&str, &str)>) -> Map<String, Value> {
    let (name, class) = request.unzip();
    let all = [(CONSUME_REQUEST, name), (names::REQUEST, name), (PROVISIONING_CLASS, class)];
    all.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(annotations: &Value) -> MarkSet {
        marks(POD_MARKS, |key| annotations[key].as_str())
    }

    #[test]
    fn only_marks_that_muster_has_put_on_and_that_nobody_has_changed_are_taken_off() {
        let [(evict, _), (disrupt, _)] = POD_MARKS;
        for (before, edit, after) in [
            (json!({}), json!({}), json!({})),
            (json!({evict: "false"}), json!({}), json!({evict: "false"})),
            (json!({evict: "true", disrupt: "1h"}), json!({}), json!({evict: "true", disrupt: "1h"})),
            (json!({}), json!({evict: "on-completion"}), json!({evict: "on-completion"})),
            (json!({}), json!({disrupt: null}), json!({})),
        ] {
            let mut annotations = before.clone();
            json_patch::merge(&mut annotations, &putting_on(POD_MARKS, read(&before)).into());
            assert!(annotations[evict].is_string() && annotations[disrupt].is_string(), "{annotations}");
            json_patch::merge(&mut annotations, &edit);
            assert_eq!(putting_on(POD_MARKS, read(&annotations)), Map::new(), "an edit stands");
            let patch = taking_off(POD_MARKS, read(&annotations));
            json_patch::merge(&mut annotations, &patch.into());
            assert_eq!(annotations, after);
        }
    }

    #[test]
    fn an_ending_outranks_provisioned_and_is_never_earlier_than_its_request() {
        let created: Time = "2026-05-01T10:00:00Z".parse().unwrap();
        let state_of = |conditions: Value| state(&serde_json::from_value::<Vec<_>>(conditions).unwrap(), created);
        let provisioned =
            json!({"type": "Provisioned", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let revoked = json!({"type": "CapacityRevoked", "status": "True", "reason": "Gone", "lastTransitionTime": "?"});
        assert_eq!(
            state_of(json!([provisioned, {"type": "Failed", "status": "False"}])),
            RequestState::Provisioned(created)
        );
        assert_eq!(
            state_of(json!([provisioned, revoked])),
            RequestState::Ended { at: created, how: "lost its nodes (Gone)".into() }
        );
        assert_eq!(
            state_of(json!([{"type": "Accepted", "status": "True"}])),
            RequestState::Pending { note: None, is_not_found: false }
        );
    }
}
