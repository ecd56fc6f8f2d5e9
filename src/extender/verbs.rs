//! The four verbs. Each decodes, asks the core and encodes; none decides anything.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::json;
use tracing::debug;

use super::request::{Rejection, parse, read};
use super::wire::{
    Args, BindArgs, FilterResult, HostPriority, Identified, MetaPod, NodeList, PreemptArgs, PreemptResult, Victims,
};
use crate::decode::{RawPod, Str};
use crate::k8s::message::{EVENT_LIMIT, cut};
use crate::observe::Metrics;
use crate::runtime::Replica;
use crate::scheduling::model::{PodInfo, Uid};
use crate::scheduling::{Reason, Verdict};

type Shared = State<Arc<Replica>>;
type Answer = Result<Response, Rejection>;

pub fn router(replica: Arc<Replica>) -> Router {
    let unknown = |status| {
        move |method: Method, uri: Uri| async move {
            Rejection(
                status,
                format!("{method} {} is not a verb; POST to /filter, /prioritize, /preempt or /bind", uri.path()),
            )
        }
    };
    Router::new()
        .route("/filter", post(filter))
        .route("/prioritize", post(prioritize))
        .route("/preempt", post(preempt))
        .route("/bind", post(bind))
        .fallback(unknown(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(unknown(StatusCode::METHOD_NOT_ALLOWED))
        .with_state(replica)
}

/// Times a verb, also when its caller hangs up.
struct Stopwatch<'a>(&'a Metrics, &'static str, Instant);

impl<'a> Stopwatch<'a> {
    fn start(replica: &'a Replica, verb: &'static str) -> Self {
        Self(&replica.metrics, verb, Instant::now())
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        self.0.verb(self.1, self.2.elapsed());
    }
}

/// An answer in `Error` has kube-scheduler retry on a timer, where a refusal would put the pod to sleep.
fn try_again(why: &str) -> Answer {
    Ok(Json(json!({ "Error": why })).into_response())
}

fn pod_of(raw: &RawPod) -> Result<PodInfo, Rejection> {
    if raw.metadata.uid.is_empty() {
        return Err(Rejection::malformed("Pod.metadata.uid is missing"));
    }
    Ok(raw.info())
}

fn node_names<'a>(args: &mut Args<'a>) -> Result<Vec<Str<'a>>, Rejection> {
    if let Some(names) = args.node_names.take() {
        args.nodes = None;
        return Ok(names);
    }
    let list = args.nodes.as_ref().ok_or_else(|| Rejection::malformed("neither Nodes nor NodeNames is given"))?;
    let name = |json: &'a str| serde_json::from_str(json).map(|node: Identified| node.metadata.name);
    let names = list.items.iter().flatten().copied().enumerate().map(|(index, node)| {
        name(node.get()).map_err(|error| Rejection::malformed(format!("Nodes.items[{index}]: {error}")))
    });
    names.collect()
}

async fn filter(State(replica): Shared, body: Body) -> Answer {
    let _timed = Stopwatch::start(&replica, "filter");
    let body = read(body).await?;
    let mut args: Args = parse(&body)?;
    let (pod, names) = (pod_of(&args.pod)?, node_names(&mut args)?);
    let names: Vec<&str> = names.iter().map(|name| &**name).collect();
    let core = match replica.scheduler().await {
        Ok(core) => core,
        Err(why) => return try_again(why),
    };
    let verdict = core.filter(&pod, &names).await;
    debug!(pod = %pod.id, ?verdict, "filter");
    let all = 0..names.len();
    // kube-scheduler puts the number of nodes in front of each message.
    let (kept, failed, message): (Vec<usize>, Vec<usize>, String) = match verdict {
        Verdict::All => (all.collect(), Vec::new(), String::new()),
        Verdict::Only(index) => (vec![index], Vec::new(), String::new()),
        Verdict::Except(held) => {
            let kept = all.filter(|index| held.binary_search(index).is_err()).collect();
            (kept, held, format!("node(s) refused by Muster: {}", Reason::RoomHeld))
        }
        // A refusal would make the pod `Unschedulable`, and an autoscaler would add a node for it.
        Verdict::Refuse(reason) if core.with(|core, _| core.views().hides_refusal(&pod.id.uid)) => {
            return try_again(&cut(&format!("refused by Muster: {reason}"), EVENT_LIMIT));
        }
        Verdict::Refuse(reason) => {
            // The message is repeated for every node, and ends up in an event.
            (Vec::new(), all.collect(), cut(&format!("node(s) refused by Muster: {reason}"), EVENT_LIMIT))
        }
    };
    let whole = args.nodes.map(|list| list.items.unwrap_or_default());
    let result = FilterResult {
        node_names: whole.is_none().then(|| kept.iter().map(|index| names[*index]).collect()),
        nodes: whole.map(|nodes| NodeList { items: Some(kept.iter().map(|index| nodes[*index]).collect()) }),
        failed_nodes: BTreeMap::new(),
        failed_and_unresolvable_nodes: failed.iter().map(|index| (names[*index], message.as_str())).collect(),
        error: "",
    };
    Ok(Json(result).into_response())
}

async fn prioritize(State(replica): Shared, body: Body) -> Answer {
    let _timed = Stopwatch::start(&replica, "prioritize");
    let body = read(body).await?;
    let mut args: Args = parse(&body)?;
    let (pod, names) = (pod_of(&args.pod)?, node_names(&mut args)?);
    let names: Vec<&str> = names.iter().map(|name| &**name).collect();
    let core = replica.scheduler().await.map_err(unavailable)?;
    let scores = core.with(|core, _| core.prioritize(&pod, &names));
    let scores: Vec<_> = names.iter().zip(scores).map(|(host, score)| HostPriority { host, score }).collect();
    Ok(Json(scores).into_response())
}

async fn preempt(State(replica): Shared, body: Body) -> Answer {
    let _timed = Stopwatch::start(&replica, "preempt");
    let body = read(body).await?;
    let args: PreemptArgs = parse(&body)?;
    let pod = pod_of(&args.pod)?;
    let mut candidates = args.node_name_to_meta_victims.unwrap_or_default();
    for (node, Victims { pods, budget_violations }) in args.node_name_to_victims.into_iter().flatten() {
        let pods = pods.map(|pods| pods.into_iter().map(|pod| MetaPod { uid: pod.metadata.uid }).collect());
        candidates.insert(node, Victims { pods, budget_violations });
    }
    let core = replica.scheduler().await.map_err(unavailable)?;
    core.with(|core, now| {
        candidates.retain(|node, victims| {
            let victims: Vec<Uid> = victims.pods.iter().flatten().map(|victim| victim.uid.clone().into()).collect();
            core.may_preempt(&pod, node, &victims, now)
        });
    });
    Ok(Json(PreemptResult { node_name_to_meta_victims: candidates }).into_response())
}

async fn bind(State(replica): Shared, body: Body) -> Answer {
    let _timed = Stopwatch::start(&replica, "bind");
    let args: BindArgs = parse(&read(body).await?)?;
    if args.pod_uid.is_empty() || args.node.is_empty() {
        return Err(Rejection::malformed("PodUID and Node must not be empty"));
    }
    match replica.scheduler().await {
        Ok(core) => try_again(&core.bind(args.pod_uid.into(), args.node).await.err().unwrap_or_default()),
        Err(why) => try_again(why),
    }
}

/// For the verbs whose answer has no `Error`.
fn unavailable(why: &str) -> Rejection {
    Rejection(StatusCode::SERVICE_UNAVAILABLE, why.to_owned())
}
