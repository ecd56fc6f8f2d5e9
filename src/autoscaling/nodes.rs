//! Keeping the nodes that gangs collect from scale-down, since room that Muster holds looks empty to an autoscaler.

use std::time::Duration;

use chrono::Utc;
use futures::{StreamExt, stream};
use serde_json::{Map as Fields, Value, json};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::{CONCURRENCY, Failures, ask, unless_gone};
use crate::api::autoscalers::NODE_MARKS;
use crate::api::names;
use crate::decode::autoscalers::{NodeFacts, marks, putting_on, taking_off};
use crate::k8s::{Api, ApiError, Resource};
use crate::runtime::{CoreHandle, NodeCache};
use crate::scheduling::model::{Map, Mark, Text};

const PAUSE: Duration = Duration::from_millis(500);

/// How long a mark outlasts its cause. Room passes from one kind of hold to the next with gaps, and a new leader takes a
/// moment to work out the reservations.
const LINGER: Duration = Duration::from_secs(5);

const WHAT: &str = "autoscaler-marks";

/// Runs until it is dropped.
pub async fn run(api: &Api, core: &CoreHandle, cache: &NodeCache) {
    let mut failures = Failures::<Text>::new();
    // Since when each marked node has been kept for nobody.
    let mut unwanted: Map<Text, Instant> = Map::default();
    loop {
        let new_nodes = cache.new_nodes(Utc::now());
        let (kept, next) = ask(core, PAUSE, |core| {
            core.set_new_nodes(new_nodes);
            let kept = core.views().kept_nodes().into_iter();
            kept.map(|(node, gang)| (node.clone(), gang.to_string())).collect::<Map<Text, String>>()
        });
        let marked: Map<Text, NodeFacts> = cache.marked().into_iter().collect();
        let is_right = |node: &Text, gang: &str| {
            let has_all = |facts: &NodeFacts| facts.marks.iter().all(|it| matches!(it, Mark::Ours | Mark::Theirs));
            marked.get(node).is_some_and(|facts| has_all(facts) && facts.kept_for.as_deref() == Some(gang))
        };
        let idle = marked.keys().filter(|node| !kept.contains_key(*node));
        unwanted = idle.map(|node| (node.clone(), unwanted.get(node).copied().unwrap_or_else(Instant::now))).collect();
        let to_mark =
            kept.into_iter().filter(|(node, gang)| !is_right(node, gang)).map(|(node, gang)| (node, Some(gang)));
        let to_free =
            unwanted.iter().filter(|(_, since)| since.elapsed() >= LINGER).map(|(node, _)| (node.clone(), None));
        let mut writes: Vec<(Text, Option<String>)> = to_mark.chain(to_free).collect();
        failures.keep_only(writes.iter().map(|(node, _)| node));
        writes.retain(|(node, _)| failures.is_due(node));
        let results = stream::iter(writes).map(|(node, gang)| async move {
            let result = unless_gone(write(api, &node, gang.as_deref()).await);
            (node, result)
        });
        let results: Vec<_> = results.buffer_unordered(CONCURRENCY).collect().await;
        // Without the right to patch nodes, all fail alike.
        if let Some((node, Err(error))) = results.iter().find(|(_, it)| it.as_ref().is_err_and(|it| !it.is_conflict()))
        {
            warn!(%node, %error, "cannot mark a node for autoscalers");
        }
        results.into_iter().for_each(|(node, result)| failures.record(node, &result));
        sleep_until(next).await;
    }
}

/// Marks a node as kept for a gang, or with `None` takes Muster's marks off. The write fails with a conflict if the node
/// has changed since it was read, so a mark that somebody has just set is never taken for Muster's.
pub async fn write(api: &Api, name: &str, gang: Option<&str>) -> Result<(), ApiError> {
    let path = Resource::NODE.object(None, name);
    let Some(node) = api.get_json(WHAT, &path).await? else { return Ok(()) };
    let (version, old) = (&node["metadata"]["resourceVersion"], &node["metadata"]["annotations"]);
    let present = marks(NODE_MARKS, |key| old[key].as_str());
    let mut annotations: Fields<String, Value> = match gang {
        Some(_) => putting_on(NODE_MARKS, present.map(|it| if it == Mark::Removed { Mark::Absent } else { it })),
        None => taking_off(NODE_MARKS, present),
    };
    annotations.insert(names::KEPT_FOR.to_owned(), gang.into());
    annotations.retain(|key, value| old[key] != *value);
    if !annotations.is_empty() {
        api.merge(WHAT, &path, &json!({ "metadata": { "resourceVersion": version, "annotations": annotations } }))
            .await?;
    }
    Ok(())
}
