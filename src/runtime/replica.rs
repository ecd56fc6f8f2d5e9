//! What the HTTP handlers share: this replica's role, and through it the core.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::CoreHandle;
use super::feeds::Freshness;
use super::journal::Journal;
use super::watchdog::Watchdog;
use crate::k8s::lease::Demand;
use crate::observe::Metrics;

/// How long an extender call waits for this replica to lead. It is below kube-scheduler's default timeout.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub enum Role {
    #[default]
    Starting,
    /// Another replica leads. The core here, if there is one, only watches.
    StandingBy(Option<Arc<CoreHandle>>),
    Leading(LeaderState),
}

/// What a leader has in memory for one term.
#[derive(Clone)]
pub struct LeaderState {
    pub core: Arc<CoreHandle>,
    pub freshness: Arc<Freshness>,
    pub journal: Arc<Journal>,
    pub runs: super::RecentRuns,
}

#[derive(Default)]
pub struct Replica {
    pub metrics: Arc<Metrics>,
    pub demand: Demand,
    pub role: watch::Sender<Role>,
    pub leader: watch::Sender<String>,
    pub watchdog: Watchdog,
}

impl Replica {
    pub fn role(&self) -> Role {
        self.role.borrow().clone()
    }

    /// The identity that a standby last saw in the Lease.
    pub fn leader(&self) -> String {
        self.leader.borrow().clone()
    }

    /// The core that this replica has, whether it leads or only watches.
    pub fn core(&self) -> Option<Arc<CoreHandle>> {
        match self.role() {
            Role::Leading(LeaderState { core, .. }) | Role::StandingBy(Some(core)) => Some(core),
            _ => None,
        }
    }

    /// The core, for an extender call: only on the leader, and only once its caches are full.
    pub async fn scheduler(&self) -> Result<Arc<CoreHandle>, &'static str> {
        self.demand.note();
        let ready = async {
            let mut role = self.role.subscribe();
            let leading = role.wait_for(|role| matches!(role, Role::Leading(_))).await.ok().map(|role| role.clone());
            let Some(Role::Leading(LeaderState { core, .. })) = leading else { return None };
            core.until_synced().await;
            Some(core)
        };
        timeout(PATIENCE, ready).await.ok().flatten().ok_or(match self.role() {
            Role::Leading(_) => "Muster is still filling its caches",
            _ => "this Muster is not the leader, and has asked to be",
        })
    }
}
