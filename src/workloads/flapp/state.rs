//! An FLApp's states, and what it says to its peers in each.
//!
//! ```text
//! New ─► Bootstrapped ─► SyncSent (followers) ─► Running ─► Complete
//!  ▲────── back in the queue, from these three ─────┘
//! any of the first four ─► Failing ─► ShutDown ─► Failed
//! ```
//!
//! A report moves one state at a time, so a watcher sees each of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{App, LEADER, ReplicaType, WORKER};
use crate::api::flapp::{AppState, FLAppStatus, ReplicaStatus, set};
use crate::k8s::Resource;
use crate::k8s::time::{from_api, to_api};
use crate::workloads::adapter::{Adapter, Note, Outcome, Progress, Record, Reply, Report, Slot, Verdict};
use crate::workloads::conditions;
use crate::workloads::engine::render::digest;
use crate::workloads::engine::{after, doubled};
use crate::workloads::pairing::{Call, Request, wire};

const PAIRED: &str = "Paired";

impl AppState {
    /// Whether the app has neither ended nor begun to.
    pub(super) fn is_live(self) -> bool {
        matches!(self, Self::New | Self::Bootstrapped | Self::SyncSent | Self::Running)
    }
}

impl App {
    pub(super) fn is_paired(&self) -> bool {
        let is_mapped =
            |kind: &ReplicaType, status: &ReplicaStatus| self.ids(kind).all(|id| status.mapping.contains_key(&id));
        self.paired_types()
            .all(|kind| self.status.fl_replica_status.get(&kind.key).is_some_and(|one| is_mapped(kind, one)))
    }

    fn call(&self, peer: &str, request: Request) -> Call {
        let content = match &request {
            Request::Pair(message) => format!("/{}", digest(&hex::encode(prost::Message::encode_to_vec(message)))),
            _ => String::new(),
        };
        Call { id: format!("{}/{peer}{content}", request.rpc()), peer: self.peers[peer].clone(), request }
    }

    fn end_call(&self, peer: &str, request: fn(wire::EndRequest) -> Request) -> Call {
        self.call(peer, request(wire::EndRequest { app_id: self.name.clone(), role: self.spec.role.clone() }))
    }

    /// A number from 0 to 1 that differs between parties and between tries, and is the same after a restart.
    fn chance(&self, purpose: &str, tries: u32) -> f64 {
        let hash = Sha256::digest(format!("{}/{purpose}/{tries}", self.uid));
        f64::from(u16::from_be_bytes([hash[0], hash[1]])) / 65536.0
    }
}

pub fn judge(app: &App, record: &Record, now: DateTime<Utc>) -> Verdict {
    let state = app.status.app_state;
    if state == AppState::ShutDown {
        let peer = app.status.shut_down_by.as_deref().unwrap_or("a peer");
        return Verdict::End(Outcome::new(
            false,
            Note::new("ShutDownByPeer", format!("{peer} shut the app down")),
            now,
        ));
    } else if !state.is_live() {
        return Verdict::End(conditions::outcome(&app.status.conditions, state == AppState::Complete, now));
    }
    let is_done = |kind: &ReplicaType| record.succeeded(&kind.role, kind.replicas) == kind.replicas;
    if app.types.iter().filter(|kind| kind.key == WORKER).all(is_done) {
        return Verdict::End(Outcome::new(true, Note::new("WorkersSucceeded", "every worker has succeeded"), now));
    }
    let Some(since) = record.running_since.filter(|_| !app.is_paired()) else { return Verdict::Continue(None) };
    // Two parties that admitted two apps in opposite order would only swap them if both gave up at the same moment.
    let patience = app.pairing_timeout.mul_f64(1.0 + app.chance("patience", record.requeues));
    if now < after(since, patience) {
        return Verdict::Continue(Some(after(since, patience)));
    }
    let first = app.pairing_timeout.min(Duration::from_secs(30));
    let pause = doubled(first, record.requeues, first * 8).mul_f64(0.5 + app.chance("pause", record.requeues));
    let (waited, paused) = (patience.as_secs_f32(), pause.as_secs_f32());
    let message =
        format!("still unpaired after {waited:.1}s, so it gives up its gang and queues again in {paused:.1}s");
    Verdict::Requeue { pause, why: Note::new("PairingTimeout", message) }
}

pub fn calls_on_delete(app: &App) -> Vec<Call> {
    let peers = app.peers.keys().filter(|_| app.may_pair && app.status.app_state.is_live());
    peers.map(|peer| app.end_call(peer, Request::ShutDown)).collect()
}

pub fn report(app: &App, progress: &Progress) -> Report {
    let mut transition = Transition {
        app,
        progress,
        status: app.status.clone(),
        settled: BTreeSet::deserialize(&progress.record.notes["settledCalls"]).unwrap_or_default(),
        calls: Vec::new(),
        waiting: None,
        warning: None,
    };
    if !matches!(app.status.app_state, AppState::Complete | AppState::Failed) {
        transition.observe();
        transition.status.app_state = transition.next_state();
        transition.describe();
    }
    Report {
        completed: transition.status.completion_time.as_ref().map(from_api),
        status: json!(transition.status),
        notes: if transition.settled.is_empty() { Value::Null } else { json!({"settledCalls": transition.settled}) },
        calls: transition.calls,
        warning: transition.warning,
    }
}

/// One move of the state machine.
struct Transition<'a> {
    app: &'a App,
    progress: &'a Progress<'a>,
    status: FLAppStatus,
    /// The calls that were delivered or given up. Fedlearner's operator refuses a repeat, so they are remembered.
    settled: BTreeSet<String>,
    calls: Vec<Call>,
    /// Why the app is not paired yet.
    waiting: Option<Note>,
    warning: Option<Note>,
}

impl Transition<'_> {
    fn observe(&mut self) {
        let (app, progress, record) = (self.app, self.progress, self.progress.record);
        self.status.fl_replica_status.retain(|key, _| app.spec.fl_replica_specs.contains_key(key));
        for key in app.spec.fl_replica_specs.keys() {
            self.status.fl_replica_status.entry(key.clone()).or_default();
        }
        for kind in &app.types {
            let status = self.status.fl_replica_status.get_mut(&kind.key).expect("every type was just entered");
            let pod = |index: u32| {
                let slot = Slot::new(&kind.role, index);
                app.pod_name(&slot, record.attempt(&slot))
            };
            let failed = record.failed_pods.iter().filter(|(role, _)| *role == kind.role).map(|(_, name)| name.clone());
            status.succeeded = set(record.role(&kind.role).succeeded.iter().copied().map(pod));
            match &record.outcome {
                None => {
                    let has_service = |id: &String| !progress.unready.contains(&(Resource::SERVICE.kind, id.clone()));
                    status.local = set(app.ids(kind).filter(has_service));
                    status.active =
                        set(progress.running.iter().filter(|slot| slot.role == kind.role).map(|slot| pod(slot.index)));
                    status.failed = set(failed);
                }
                Some(outcome) => {
                    status.failed.extend(set(failed));
                    status
                        .active
                        .retain(|name, _| !status.succeeded.contains_key(name) && !status.failed.contains_key(name));
                    if !outcome.succeeded {
                        status.failed.append(&mut status.active);
                    }
                }
            }
        }
        self.status.start_time = self.status.start_time.take().or(record.started.map(to_api));
        self.status.failures = record.failures.try_into().ok();
        self.status.requeues = record.requeues.try_into().ok();
    }

    fn next_state(&mut self) -> AppState {
        use AppState::*;
        let (app, state) = (self.app, self.app.status.app_state);
        let is_ready = self.progress.unready.is_empty();
        match (state, &self.progress.record.outcome) {
            (_, Some(outcome)) if outcome.succeeded => {
                if !app.is_paired() || self.tell_peers(Request::Finish) {
                    Complete
                } else {
                    state
                }
            }
            (Failing, Some(_)) if self.tell_peers(Request::ShutDown) => ShutDown,
            // With one peer, it is the one that told us or the one that we told.
            (ShutDown, Some(_)) if app.peers.len() < 2 || self.tell_peers(Request::ShutDown) => Failed,
            (Failing | ShutDown | Complete | Failed, _) => state,
            (_, Some(_)) => Failing,
            _ if self.progress.record.running_since.is_none() => New,
            (New, _) if is_ready => Bootstrapped,
            (Bootstrapped, _) if !app.is_leader() && (app.is_paired() || self.register()) => SyncSent,
            (Bootstrapped, _) if app.is_leader() && !app.is_paired() => {
                self.pair();
                Bootstrapped
            }
            (Bootstrapped | SyncSent, _) if app.is_paired() && is_ready => Running,
            _ => state,
        }
    }

    /// Whether the leader has taken this follower's ids.
    fn register(&mut self) -> bool {
        let pair = |kind: &ReplicaType| wire::Pair {
            r#type: kind.key.clone(),
            leader_ids: Vec::new(),
            follower_ids: set(self.app.ids(kind)).into_keys().collect(),
        };
        let pairs = self.app.paired_types().map(pair).collect();
        let request = wire::RegisterRequest { app_id: self.app.name.clone(), role: self.app.spec.role.clone(), pairs };
        self.ask(LEADER, self.app.call(LEADER, Request::Register(request)))
    }

    /// Once the followers have all registered, tells each its pairs. When all have them, the leader keeps its own.
    fn pair(&mut self) {
        let app = self.app;
        let mut mappings = BTreeMap::new();
        for kind in app.paired_types() {
            let remote = &self.status.fl_replica_status[&kind.key].remote;
            if remote.len() != kind.replicas as usize {
                let has_registered =
                    |peer: &String| remote.keys().any(|id| id.starts_with(&format!("{}-", app.prefix(peer))));
                let message =
                    format!("{} has {} replicas here, and {} have registered", kind.key, kind.replicas, remote.len());
                let is_final = app.peers.keys().all(has_registered);
                self.waiting =
                    Some(Note::new(if is_final { "ReplicaMismatch" } else { "WaitingForFollowers" }, message));
                self.warning = self.waiting.clone().filter(|_| is_final);
                return;
            }
            let mapping: BTreeMap<_, _> = set(app.ids(kind)).into_keys().zip(remote.keys().cloned()).collect();
            mappings.insert(&kind.key, mapping);
        }
        let mut all_have_them = true;
        for peer in app.peers.keys() {
            let prefix = format!("{}-", app.prefix(peer));
            let its_share = |(key, mapping): (&&String, &BTreeMap<String, String>)| {
                let its_own = mapping.iter().filter(|(_, follower)| follower.starts_with(&prefix));
                let (leader_ids, follower_ids) =
                    its_own.map(|(leader, follower)| (leader.clone(), follower.clone())).unzip();
                wire::Pair { r#type: key.to_string(), leader_ids, follower_ids }
            };
            let request =
                wire::PairRequest { app_id: app.name.clone(), pairs: mappings.iter().map(its_share).collect() };
            let call = app.call(peer, Request::Pair(request));
            if self.settled.contains(&call.id) || self.ask(peer, call.clone()) {
                self.settled.insert(call.id);
            } else {
                all_have_them = false;
            }
        }
        for (key, mapping) in mappings.into_iter().filter(|_| all_have_them) {
            self.status.fl_replica_status.entry(key.clone()).or_default().mapping = mapping;
        }
    }

    /// Whether every peer has heard that the app has ended, or has been tried often enough.
    fn tell_peers(&mut self, request: fn(wire::EndRequest) -> Request) -> bool {
        let app = self.app;
        for peer in app.peers.keys().filter(|peer| app.may_pair && app.status.shut_down_by.as_ref() != Some(peer)) {
            let call = app.end_call(peer, request);
            match self.progress.replies.get(&call.id) {
                _ if self.settled.contains(&call.id) => continue,
                Some(Reply::Failed { tries, error }) if *tries > app.pairing_retries => {
                    let message =
                        format!("gave up sending {} to {peer} after {tries} tries: {error}", call.request.rpc());
                    self.warning = Some(Note::new("PeerUnreachable", message));
                }
                _ if !self.ask(peer, call.clone()) => continue,
                _ => {}
            }
            self.settled.insert(call.id);
        }
        self.calls.is_empty()
    }

    /// Whether the call has been delivered. If not, it is made.
    fn ask(&mut self, peer: &str, call: Call) -> bool {
        match self.progress.replies.get(&call.id) {
            Some(Reply::Delivered) => return true,
            Some(Reply::Failed { error, .. }) => {
                self.waiting =
                    Some(Note::new("WaitingForPeer", format!("{} to {peer} failed: {error}", call.request.rpc())));
            }
            None => {}
        }
        if self.app.may_pair {
            self.calls.push(call);
        }
        false
    }

    fn describe(&mut self) {
        let (app, now, state) = (self.app, self.progress.now, self.status.app_state);
        conditions::follow(&mut self.status.conditions, self.progress);
        if matches!(state, AppState::Complete | AppState::Failed) {
            self.status.completion_time = Some(to_api(now));
            for status in self.status.fl_replica_status.values_mut() {
                status.succeeded.append(&mut status.active);
            }
        }
        if app.peers.is_empty() || self.progress.record.outcome.is_some() {
            return;
        }
        let note = match state {
            _ if app.is_paired() => Note::new(PAIRED, "every paired replica has its peer"),
            _ if !app.may_pair => {
                let message = format!(
                    "Muster does not pair in namespace {}: see --pairing-listen and --pairing-namespaces",
                    app.namespace
                );
                self.warning.insert(Note::new("PairingOff", message)).clone()
            }
            AppState::New => Note::new("WaitingForGang", "pairing starts when every replica is running"),
            AppState::SyncSent => Note::new("WaitingForLeader", "registered, and waiting for the leader's pairs"),
            _ => self.waiting.take().unwrap_or_else(|| Note::new("WaitingForPeer", "pairing is under way")),
        };
        conditions::set(&mut self.status.conditions, PAIRED, app.is_paired(), note, now);
    }
}
