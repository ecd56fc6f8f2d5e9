//! What a peer's request does to an FLApp's status. A repeat of what is already stored succeeds in any live state.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tonic::Status;

use super::{App, LEADER};
use crate::api::flapp::{AppState, FLAppStatus, set};
use crate::k8s::syntax::is_dns_label;
use crate::workloads::Options;
use crate::workloads::adapter::Workload;
use crate::workloads::pairing::{Request, wire};
use crate::workloads::validate::{MAX_PODS, shorten};

/// What is wrong with a request whatever the app.
pub fn check_request(request: &Request) -> Result<(), Status> {
    let pairs = match request {
        Request::Register(message) if message.role == LEADER => return invalid("a leader does not register"),
        Request::Register(message) if message.pairs.iter().any(|pair| !pair.leader_ids.is_empty()) => {
            return invalid("a follower does not send leader_ids");
        }
        Request::Pair(message) if message.pairs.iter().any(|pair| pair.leader_ids.len() != pair.follower_ids.len()) => {
            return invalid("leader_ids and follower_ids differ in length");
        }
        Request::Register(wire::RegisterRequest { pairs, .. }) | Request::Pair(wire::PairRequest { pairs, .. }) => {
            pairs
        }
        Request::Finish(_) | Request::ShutDown(_) => return Ok(()),
    };
    if pairs.iter().map(|pair| pair.follower_ids.len()).sum::<usize>() > MAX_PODS as usize {
        return invalid(format!("there are more than {MAX_PODS} ids"));
    }
    // Ids end up in files that the pods' scripts read, and name Services on the other side.
    match pairs.iter().flat_map(|pair| pair.leader_ids.iter().chain(&pair.follower_ids)).find(|id| !is_dns_label(id)) {
        Some(id) => invalid(format!("{:?} is not a replica's id", shorten(id, 80))),
        None => Ok(()),
    }
}

/// The app's next status, or `None` if the request changes nothing.
pub fn answer(workload: &Workload, options: &Options, request: &Request) -> Result<Option<Value>, Status> {
    let app = App::read(workload, options).map_err(|_| Status::internal("the app's spec is not valid"))?;
    let status = match request {
        Request::Register(message) => register(&app, message)?,
        Request::Pair(message) => pair(&app, message)?,
        Request::ShutDown(message) => shut_down(&app, message)?,
        Request::Finish(_) => return Ok(None),
    };
    Ok((status != app.status).then(|| json!(status)))
}

fn register(app: &App, message: &wire::RegisterRequest) -> Result<FLAppStatus, Status> {
    if !app.is_leader() {
        return invalid("the app is not a leader here");
    }
    require_peer(app, &message.role)?;
    let (mut status, prefix) = (app.status.clone(), format!("{}-", app.prefix(&message.role)));
    for kind in app.paired_types() {
        let ids = &pair_for(&message.pairs, &kind.key)?.follower_ids;
        if let Some(id) = ids.iter().find(|id| !id.starts_with(&prefix)) {
            return invalid(format!("the id {id} does not start with {prefix}"));
        }
        // They replace this follower's earlier ids, so that it can correct its replica count.
        let remote = &mut status.fl_replica_status.entry(kind.key.clone()).or_default().remote;
        remote.retain(|id, _| !id.starts_with(&prefix));
        remote.extend(set(ids.iter().cloned()));
    }
    accept(app, status, AppState::Bootstrapped)
}

fn pair(app: &App, message: &wire::PairRequest) -> Result<FLAppStatus, Status> {
    if app.is_leader() {
        return Err(Status::internal("the app is a leader here"));
    }
    let mut status = app.status.clone();
    for kind in app.paired_types() {
        let pair = pair_for(&message.pairs, &kind.key)?;
        let mapping: BTreeMap<_, _> = pair.follower_ids.iter().cloned().zip(pair.leader_ids.iter().cloned()).collect();
        if !mapping.keys().eq(set(app.ids(kind)).keys()) {
            return invalid(format!("follower_ids are not the {} {} replicas of this app", kind.replicas, kind.key));
        }
        let stored = status.fl_replica_status.entry(kind.key.clone()).or_default();
        stored.remote = set(pair.leader_ids.iter().cloned());
        stored.mapping = mapping;
    }
    accept(app, status, AppState::SyncSent)
}

fn shut_down(app: &App, message: &wire::EndRequest) -> Result<FLAppStatus, Status> {
    require_peer(app, &message.role)?;
    let mut status = app.status.clone();
    if status.app_state.is_live() {
        status.app_state = AppState::ShutDown;
        status.shut_down_by = Some(message.role.clone());
    }
    Ok(status)
}

/// Something new is taken only in the `expected` state, while the app holds its gang and is not yet paired.
fn accept(app: &App, status: FLAppStatus, expected: AppState) -> Result<FLAppStatus, Status> {
    let (state, is_repeat) = (app.status.app_state, status == app.status);
    if is_repeat && (state.is_live() || state == AppState::Complete) {
        Ok(status)
    } else if state != expected {
        Err(Status::internal(format!("the app is {state:?}, not {expected:?}")))
    } else if app.is_paired() {
        Err(Status::internal("the app is already paired with other ids"))
    } else {
        Ok(status)
    }
}

fn require_peer(app: &App, role: &str) -> Result<(), Status> {
    if app.spec.peer_specs.contains_key(role) {
        return Ok(());
    }
    Err(Status::permission_denied(format!("{:?} is not in the app's peerSpecs", shorten(role, 80))))
}

fn pair_for<'a>(pairs: &'a [wire::Pair], key: &str) -> Result<&'a wire::Pair, Status> {
    let pair = pairs.iter().find(|pair| pair.r#type == key);
    pair.ok_or_else(|| Status::internal(format!("{key} is paired here, and missing from the request")))
}

fn invalid<T>(message: impl Into<String>) -> Result<T, Status> {
    Err(Status::invalid_argument(message))
}
