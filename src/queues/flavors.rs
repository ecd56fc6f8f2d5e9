//! Keeps each Flavor's status in step with the core, and records an event when one is invalid or overlaps another.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::patch::{Finding, difference, listed, quantities};
use crate::api::flavor::{OVERLAPPING, READY};
use crate::api::resources::FLAVOR;
use crate::k8s::conditions::find;
use crate::k8s::events::{Event, InvolvedObject, Level};
use crate::k8s::{Api, Backoff};
use crate::runtime::{CoreHandle, FlavorCache, LiveFlavor};
use crate::scheduling::FlavorView;
use crate::scheduling::model::{Map, Text, Time};

/// The pause between two passes, and at least so many times as long as a pass kept the core.
const PAUSE: Duration = Duration::from_secs(1);
const REST: u32 = 50;

pub async fn keep_status(api: &Api, core: &CoreHandle, cache: &FlavorCache) {
    let mut failing = Map::<Text, Backoff>::default();
    loop {
        let all = cache.all();
        failing.retain(|name, backoff| backoff.has_failed() && all.iter().any(|live| live.name == *name));
        let (mut views, spent, now) = core.with(|core, now| {
            let began = Instant::now();
            (core.views().flavor_views(), began.elapsed(), now)
        });
        for live in all {
            // The cache has a change a moment before the core does.
            let view = match (views.remove(&live.name), &live.fault) {
                (Some(view), None) => view,
                (None, Some(_)) => FlavorView::default(),
                _ => continue,
            };
            let status = json!({ "nodes": view.nodes, "allocatable": quantities(view.allocatable.iter()) });
            let Some(status) = difference(&live.status, status, findings(&live, &view), live.generation, now) else {
                continue;
            };
            let patch = json!({ "metadata": { "resourceVersion": live.resource_version }, "status": status });
            if failing.get(&live.name).is_some_and(|backoff| backoff.withholds(&patch).is_some()) {
                continue;
            }
            let result = api.merge("flavor", &format!("{}/status", FLAVOR.object(None, &live.name)), &patch).await;
            match &result {
                Ok(_) => report_trouble(api, &live, &status, now).await,
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => warn!(flavor = %live.name, %error, "cannot write a Flavor's status"),
            }
            failing.entry(live.name).or_default().record(&patch, &result);
        }
        sleep(PAUSE.max(spent * REST)).await;
    }
}

fn findings(live: &LiveFlavor, view: &FlavorView) -> Vec<Finding> {
    let shared = view.overlaps.iter().map(|(other, nodes)| format!("Flavor {other} has {nodes} of its nodes too"));
    vec![
        match &live.fault {
            Some(fault) => (READY, false, "InvalidSpec", fault.clone()),
            None if view.nodes == 0 => (READY, true, "NoNodes", "spec.nodeLabels matches no node".into()),
            None => (READY, true, READY, "queues can use it".into()),
        },
        match view.overlaps.is_empty() {
            false => (OVERLAPPING, true, "FlavorsOverlap", format!("{}; pods there count in each", listed(shared))),
            true => (OVERLAPPING, false, "NoOverlap", "no other Flavor has any of its nodes".into()),
        },
    ]
}

async fn report_trouble(api: &Api, live: &LiveFlavor, status: &Value, at: Time) {
    for (kind, trouble) in [(READY, "False"), (OVERLAPPING, "True")] {
        let (old, new) = (find(&live.status, kind), find(status, kind));
        if new["status"] != trouble || old["status"] == trouble {
            continue;
        }
        let [reason, message] = ["reason", "message"].map(|key| new[key].as_str().unwrap_or_default().to_owned());
        let (name, uid) = (live.name.to_string(), live.uid.to_string());
        let about = InvolvedObject { resource: FLAVOR, namespace: String::new(), name, uid };
        let event = Event { about, level: Level::Warning, reason, message, at, identity: None };
        if let Err(error) = event.write(api, "event").await {
            debug!(%error, "cannot write an event");
        }
    }
}
