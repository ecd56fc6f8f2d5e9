//! Leader election on a Lease.
//!
//! Each replica sits beside its own kube-scheduler, and those elect a leader of their own. So a standby that is being
//! called asks for the lease, and a leader that is not being called hands it over.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use super::{Api, ApiError, Fence, Resource};

/// How long a standby must see the Lease unchanged before it takes over.
const DURATION: Duration = Duration::from_secs(15);

/// How long a renewal lets the leader write. The API server gives a request 5 s, so the last one ends in time.
const VALIDITY: Duration = Duration::from_secs(9);
/// How long after a leader stops writing its last request may still take effect.
const IN_FLIGHT: Duration = DURATION.saturating_sub(VALIDITY);
const RENEW: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(500);

/// A replica counts as being called for this long after an extender call.
const CALLED: Duration = Duration::from_secs(3);

/// Lease annotation: the standby that kube-scheduler is calling.
const WANTED_BY: &str = "muster.dev/wanted-by";

/// Notes that kube-scheduler is calling this replica.
#[derive(Clone, Default)]
pub struct Demand(Arc<Mutex<Option<Instant>>>);

impl Demand {
    pub fn note(&self) {
        *self.0.lock().expect("a panic ends the process") = Some(Instant::now());
    }

    fn is_recent(&self) -> bool {
        self.0.lock().expect("a panic ends the process").is_some_and(|called| called.elapsed() < CALLED)
    }
}

pub struct Elector {
    api: Api,
    collection: String,
    name: String,
    identity: String,
    demand: Demand,
    /// The Lease has been within reach, so a refusal is more likely an API server that is starting than our set-up.
    reached: AtomicBool,
    last_term_end: Mutex<Option<DateTime<Utc>>>,
}

/// Why a leader stops.
pub enum StepDown {
    Lost,
    Asked { by: String },
}

impl Elector {
    /// No two live processes may share an `identity`. One that finds its own in the Lease resumes before it runs out.
    pub fn new(api: Api, name: String, identity: String, demand: Demand) -> Self {
        let collection = Resource::LEASE.collection(Some(api.client().default_namespace()));
        Self {
            api,
            collection,
            name,
            identity,
            demand,
            reached: AtomicBool::new(false),
            last_term_end: Mutex::default(),
        }
    }

    /// When the term before this replica's last wrote the Lease.
    pub fn last_term_end(&self) -> Option<DateTime<Utc>> {
        *self.last_term_end.lock().expect("a panic ends the process")
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.name)
    }

    /// Returns the fence of a new term, once this replica leads. `standing_by` is called with the identity of any other
    /// that is seen to.
    pub async fn acquire(&self, standing_by: impl Fn(&str)) -> anyhow::Result<Fence> {
        let mut seen = (Value::Null, Instant::now());
        let mut settled = Instant::now() + IN_FLIGHT;
        loop {
            let outcome = self.contend(&mut seen, &mut settled).await;
            let reached = self.reached.fetch_or(outcome.is_ok(), Ordering::Relaxed);
            match outcome {
                Ok(Some(fence)) => {
                    info!(identity = self.identity, "leading");
                    return Ok(fence);
                }
                Ok(None) => standing_by(seen.0["holderIdentity"].as_str().unwrap_or_default()),
                Err(error) if !reached && matches!(error.code(), Some(403 | 404)) => {
                    anyhow::bail!(
                        "cannot keep the Lease {}: {error}; grant that, or use another namespace",
                        self.path()
                    )
                }
                Err(error) if error.code() == Some(409) => {}
                Err(error) => warn!(%error, "cannot reach the Lease"),
            }
            sleep(POLL).await;
        }
    }

    /// `seen` is the Lease's spec and since when it has been so, by our own clock. `settled` is when the Bindings of an
    /// earlier term under this identity can no longer land, and so when a list is sure to show them.
    async fn contend(&self, seen: &mut (Value, Instant), settled: &mut Instant) -> Result<Option<Fence>, ApiError> {
        let Some(lease) = self.api.get_json("lease", &self.path()).await? else {
            let Resource { api_version, kind, .. } = Resource::LEASE;
            let mut lease = json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": self.name } });
            let began = Instant::now();
            assign(&mut lease, &self.identity);
            self.api.post("lease", &self.collection, &lease).await?;
            return Ok(Some(Fence::new(began + VALIDITY)));
        };
        if lease["spec"] != seen.0 {
            *seen = (lease["spec"].clone(), Instant::now());
        }
        if holder(&lease) != self.identity {
            // Any earlier term of ours was handed over or ran out, so none of its requests is left to wait for.
            *settled = Instant::now();
        }
        if holder(&lease).is_empty() || holder(&lease) == self.identity || seen.1.elapsed() >= DURATION {
            if Instant::now() < *settled {
                info!("the Lease is still ours; waiting out the last term's requests");
                sleep_until(*settled).await;
            }
            let renewed = lease["spec"]["renewTime"].as_str().and_then(|time| time.parse().ok());
            *self.last_term_end.lock().expect("a panic ends the process") = renewed;
            let (until, _) = self.renew(lease).await?;
            return Ok(Some(Fence::new(until)));
        }
        if self.demand.is_recent() && lease["metadata"]["annotations"][WANTED_BY] != *self.identity {
            let request = json!({ "metadata": { "annotations": { WANTED_BY: self.identity } } });
            self.api.merge("lease", &self.path(), &request).await?;
        }
        Ok(None)
    }

    /// Returns until when this replica may write, and the Lease as written.
    async fn renew(&self, mut lease: Value) -> Result<(Instant, Option<Value>), ApiError> {
        let began = Instant::now();
        assign(&mut lease, &self.identity);
        let written = self.api.put("lease", &self.path(), &lease).await?;
        Ok((began + VALIDITY, serde_json::from_slice(&written).ok()))
    }

    /// Renews until this replica loses the Lease or is asked for it.
    /// With `may_hand_over` false, it ignores a standby's request.
    pub async fn hold(&self, fence: &Fence, may_hand_over: bool) -> StepDown {
        // A renewal that is due goes without a read before it, so that a slow API server has the most time for it.
        let mut known = None;
        while let Some(until) = fence.until() {
            let due = until - (VALIDITY - RENEW);
            let step = async {
                if known.is_none() || Instant::now() < due {
                    sleep(POLL).await;
                }
                if let Some(lease) = known.take().filter(|_| Instant::now() >= due) {
                    let (later, written) = self.renew(lease).await?;
                    fence.extend(later);
                    known = written;
                    return Ok(None);
                }
                let lease = self.api.get_json("lease", &self.path()).await?;
                let Some(lease) = lease.filter(|lease| holder(lease) == self.identity) else {
                    return Ok(Some(StepDown::Lost));
                };
                let asker = lease["metadata"]["annotations"][WANTED_BY].as_str();
                let asker = asker.filter(|_| may_hand_over && !self.demand.is_recent()).map(str::to_owned);
                known = Some(lease);
                Ok::<_, ApiError>(asker.map(|by| StepDown::Asked { by }))
            };
            match timeout_at(until, step).await {
                Ok(Ok(Some(step_down))) => return step_down,
                Ok(Err(error)) if error.code() != Some(409) => warn!(%error, "cannot renew the Lease"),
                _ => {}
            }
        }
        StepDown::Lost
    }

    /// Gives the Lease to `successor`, or to anyone if that is empty. Call it once the term's fence is revoked.
    pub async fn hand_over(&self, successor: &str) {
        // A long `Retry-After` must not hold up an exit, for a Lease that runs out by itself.
        drop(timeout(VALIDITY, self.assign_to(successor)).await);
    }

    async fn assign_to(&self, successor: &str) {
        for _ in 0..3 {
            let Ok(Some(mut lease)) = self.api.get_json("lease", &self.path()).await else { return };
            if holder(&lease) != self.identity {
                return;
            }
            assign(&mut lease, successor);
            if self.api.put("lease", &self.path(), &lease).await.is_ok() {
                return info!(successor, "handed the Lease over");
            }
        }
    }
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

/// A request for the Lease lasts until the next write, so one from a standby that has died does not linger.
fn assign(lease: &mut Value, identity: &str) {
    let now = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
    if holder(lease) != identity {
        lease["spec"]["acquireTime"] = now.as_str().into();
        lease["spec"]["leaseTransitions"] =
            lease["spec"]["leaseTransitions"].as_i64().map_or(0, |count| count + 1).into();
    }
    let spec = json!({ "holderIdentity": identity, "renewTime": now, "leaseDurationSeconds": DURATION.as_secs() });
    json_patch::merge(lease, &json!({ "metadata": { "annotations": { WANTED_BY: null } }, "spec": spec }));
}
