//! Tells a core that is busy from one that is stuck, at no cost to its steps: by asking for its lock once a second.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use super::CoreHandle;

/// How long one step may last.
const LIMIT: Duration = Duration::from_secs(60);
const PERIOD: Duration = Duration::from_secs(1);

pub struct Watchdog {
    pub limit: Duration,
    stuck: watch::Sender<bool>,
}

impl Default for Watchdog {
    fn default() -> Self {
        Self { limit: LIMIT, stuck: watch::Sender::new(false) }
    }
}

impl Watchdog {
    /// Runs for ever, on another runtime than `scheduling`. Each check is a task on that one, so it also finds that
    /// runtime's threads all blocked. A check outlives its term, and so does the verdict.
    pub async fn run(&self, scheduling: &Handle, core: impl Fn() -> Option<Arc<CoreHandle>>) {
        loop {
            let core = core();
            let mut check = scheduling.spawn(async move { core.map(|core| core.with(|_, _| ())) });
            if timeout(self.limit, &mut check).await.is_err() {
                error!(limit = ?self.limit, "the scheduler is stuck; /healthz fails until it moves again");
                self.stuck.send_replace(true);
                drop(check.await);
                info!("the scheduler moves again");
                self.stuck.send_replace(false);
            }
            sleep(PERIOD).await;
        }
    }

    pub fn is_stuck(&self) -> bool {
        *self.stuck.borrow()
    }

    pub async fn until_stuck(&self) {
        drop(self.stuck.subscribe().wait_for(|stuck| *stuck).await);
    }

    pub async fn until_moving(&self) {
        drop(self.stuck.subscribe().wait_for(|stuck| !*stuck).await);
    }
}
