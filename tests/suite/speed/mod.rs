//! What makes Muster fast and keeps it small is also safe. How fast and how small is for `bench/` to show.

mod at_rest;
mod differential;
mod differential_claims;
mod direct;
mod nominations;
mod random;
mod sampling;

use muster::decode::{self, DIALECTS};
use muster::scheduling::Event;
use muster::scheduling::model::PodInfo;

use crate::harness::{Value, name_of};

/// The object with a UID, if no API server has given it one.
fn stored(object: &Value) -> String {
    let mut object = object.clone();
    if object["metadata"]["uid"].is_null() {
        object["metadata"]["uid"] = name_of(&object).to_owned().into();
    }
    object.to_string()
}

fn pod_info(pod: &Value) -> PodInfo {
    decode::pod(&stored(pod)).unwrap().1
}

/// What the watch would tell the core of an object.
fn event(kind: &str, object: &Value) -> Event {
    match kind {
        "Pod" => Event::Pod(Box::new(pod_info(object))),
        "Node" => decode::node(&stored(object)).unwrap().2,
        "Namespace" => decode::namespace(&stored(object)).unwrap().2,
        "PodGroup" => Event::Group(Box::new(DIALECTS[0].decode(stored(object)).unwrap().0)),
        other => panic!("no decoder for {other}"),
    }
}
