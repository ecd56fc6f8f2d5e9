//! Waiting for the Lease. A standby answers webhooks too, so with those on it keeps a core that only watches.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::sync::Notify;

use super::Server;
use crate::k8s::Fence;
use crate::k8s::lease::Elector;
use crate::runtime::{CoreHandle, Role, feeds};

/// Returns once this replica holds the Lease.
pub async fn until_elected(server: &Server<'_>, elector: &Elector) -> anyhow::Result<Fence> {
    let Server { options, replica, .. } = server;
    let another_leads = Notify::new();
    let stand_by = async {
        another_leads.notified().await;
        match options.webhooks.webhook_listen {
            Some(_) => watch(server).await,
            None => {
                replica.role.send_replace(Role::StandingBy(None));
                std::future::pending().await
            }
        }
    };
    let led_by = |leader: &str| {
        replica.leader.send_replace(leader.to_owned());
        another_leads.notify_one();
    };
    tokio::select! {
        acquired = elector.acquire(led_by) => acquired,
        () = stand_by => bail!("a background task stopped"),
    }
}

/// Whatever this core decides is thrown away, and so is the core when the replica comes to lead.
async fn watch(Server { options, api, replica, threads, .. }: &Server<'_>) {
    let (core, mut effects) = CoreHandle::new(options.settings());
    let core = Arc::new(core);
    core.with(|core, _| core.wind_down());
    replica.role.send_replace(Role::StandingBy(Some(core.clone())));
    let watches = feeds::run(api.clone(), core.clone(), feeds::Caches::default());
    let work = threads.spawn(async move {
        let discard = async {
            loop {
                while effects.try_recv().is_ok() {}
                core.with(|core, _| core.take_changed());
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = watches => {}
            () = core.keep_time() => {}
            never = discard => never,
        }
    });
    drop(work.await);
}
