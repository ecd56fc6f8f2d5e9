//! Finds out whether nodes are alive, from the Leases that their kubelets renew every 10 s.
//!
//! A Lease is compared only with its earlier self, so no two clocks have to agree.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::Instant;

use super::WRITES;
use crate::k8s::{Api, ApiError, Resource, name_selector};
use crate::workloads::client::{Head, Objects};
use crate::workloads::engine::losses::Heard;

/// Between two looks at a Lease.
pub const INTERVAL: Duration = Duration::from_secs(2);

/// A kubelet that has just started, or is shutting down, renews its Lease before it has reported on its pods.
const REPORTING: Duration = Duration::from_secs(3);

/// The kubelet's default, for a Lease that has no duration.
const LEASE_SECONDS: u64 = 40;

/// What has been heard since one crash.
#[derive(Default)]
pub struct Heartbeats {
    nodes: HashMap<String, Pulse>,
    next_look: Option<Instant>,
}

enum Pulse {
    Unchanged { renewed: Value, since: Instant },
    AliveFrom(Instant),
    Lost,
}

impl Heartbeats {
    pub fn heard(&self, node: &str) -> Heard {
        match self.nodes.get(node) {
            Some(Pulse::AliveFrom(time)) if *time <= Instant::now() => Heard::Alive,
            Some(Pulse::Lost) => Heard::Lost,
            _ => Heard::Nothing,
        }
    }

    /// An error starts the wait again, since kubelets may have been as unable to write as we were to read.
    pub async fn listen(&mut self, api: &Api, nodes: &BTreeSet<String>) -> Result<(), ApiError> {
        if self.next_look.is_some_and(|next| Instant::now() < next) {
            return Ok(());
        }
        let mut known = std::mem::take(&mut self.nodes);
        let looks: Vec<_> = nodes.iter().map(|node| look(api, node.clone(), known.remove(node))).collect();
        let found: Vec<_> = stream::iter(looks).buffer_unordered(WRITES).try_collect().boxed().await?;
        known.extend(found);
        *self = Self { nodes: known, next_look: Some(Instant::now() + INTERVAL) };
        Ok(())
    }
}

async fn look(api: &Api, node: String, before: Option<Pulse>) -> Result<(String, Pulse), ApiError> {
    if let Some(settled @ (Pulse::AliveFrom(_) | Pulse::Lost)) = before {
        return Ok((node, settled));
    }
    let lease = match Objects::within(api, Resource::LEASE, "kube-node-lease").get::<Value>(&node).await {
        Err(error) if error.code() == Some(403) => {
            tracing::warn!(%node, %error, "cannot tell whether a lost node caused a crash");
            None
        }
        other => other?,
    };
    let now = Instant::now();
    let Some(lease) = lease else {
        // A node that has no Lease to go by is taken at its pods' word.
        let found = Objects::everywhere(api, Resource::NODE).list::<Head>(&name_selector(&node)).await?;
        return Ok((node, if found.is_empty() { Pulse::Lost } else { Pulse::AliveFrom(now) }));
    };
    let lasts = Duration::from_secs(lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(LEASE_SECONDS));
    let latest = &lease["spec"]["renewTime"];
    let pulse = match before {
        Some(Pulse::Unchanged { renewed, .. }) if renewed != *latest => Pulse::AliveFrom(now + REPORTING),
        Some(Pulse::Unchanged { since, .. }) if now - since >= lasts => Pulse::Lost,
        Some(unchanged) => unchanged,
        None => Pulse::Unchanged { renewed: latest.clone(), since: now },
    };
    Ok((node, pulse))
}
