//! The trials that count Muster's memory and writes. They do not need a quiet machine.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use http::Method;
use muster::api::names::POD_GROUP_API;
use muster::sandbox::{Cluster, Muster, loopback};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::arena::{self, Batch, PODS, each, send};
use crate::contender::Contender;
use crate::relay::Relay;
use crate::rows::BACKLOG;
use crate::timed::Warm;
use crate::{Figures, Setting, cost, figures, realistic, until};

/// A cluster counts as idle once nothing has been written for this long.
const QUIET: Duration = Duration::from_secs(5);

/// The core forgets a deleted pod within a minute.
const FORGETTING: Duration = Duration::from_secs(75);

/// The default of `--max-records`.
const MOST_RECORDS: u64 = 10_000;

/// What is kept from one run to the next, because it takes long to build and a run only reads it.
#[derive(Default)]
pub struct Sites {
    large: Option<Cluster>,
}

pub async fn memory(setting: &Setting, sites: &mut Sites, contender: &Contender) -> anyhow::Result<Figures> {
    let cluster = match &mut sites.large {
        Some(cluster) => cluster,
        empty => {
            let cluster = arena::control_plane(setting).await?;
            realistic::fill(&cluster, setting.scaled(5000, 4)).await?;
            empty.insert(cluster)
        }
    };
    let relay = Relay::start(cluster).await?;
    // The last run was killed, and its Lease has not run out.
    let lease = [format!("--lease-name={}", cluster.unique("run"))];
    let mut muster = contender.spawn_muster(cluster, relay.kubeconfig(), &lease)?;
    muster.ready().await?;
    until("Muster watches the pods and nodes", async || Ok(relay.is_watched("pods") && relay.is_watched("nodes")))
        .await?;
    let listed = cost::mebibytes(&muster.process, "VmHWM")?;
    relay.expire_watches();
    let relisted = async || muster.process.check().map(|()| relay.has_resumed());
    until("Muster has listed everything again", relisted).await?;
    let tracked = scrape(&muster).await?;
    let pods = cost::samples(&tracked, "muster_tracked_objects").find(|(labels, _)| labels.contains("\"pods\""));
    let expected = setting.scaled(5000, 4) * realistic::PODS_PER_NODE;
    ensure!(pods.is_some_and(|(_, count)| count as usize == expected), "Muster has {pods:?}, not {expected} pods");
    Ok(figures([
        ("peak_mib", cost::mebibytes(&muster.process, "VmHWM")?),
        ("peak_before_relist_mib", listed),
        ("final_mib", cost::mebibytes(&muster.process, "VmRSS")?),
    ]))
}

pub async fn idle(setting: &Setting, contender: &Contender) -> anyhow::Result<Figures> {
    let mut warm = Warm::start(setting, contender, Some(BACKLOG)).await?;
    warm.add_backlog(setting, BACKLOG).await?;
    let began = Instant::now();
    let mut last_change = (Figures::new(), began);
    let quiet = async || {
        sleep(Duration::from_secs(1)).await;
        let now = writes(&warm.arena.cluster).await?;
        if now != last_change.0 {
            last_change = (now, Instant::now());
        }
        Ok(last_change.1.elapsed() >= QUIET)
    };
    until("the writes for the backlog have ended", quiet).await?;
    sleep(setting.idle).await;
    let written: Figures = cost::growth(&last_change.0, writes(&warm.arena.cluster).await?).collect();
    warm.running.check()?;
    warm.witness.check().await?;
    let mut result = figures([
        ("writes", total(written.clone())),
        ("quiet_after_s", (last_change.1 - began).as_secs_f64()),
        ("counted_for_s", setting.idle.as_secs_f64()),
    ]);
    result.extend(written);
    Ok(result)
}

/// From every client, so kube-scheduler's count too.
async fn writes(cluster: &Cluster) -> anyhow::Result<Figures> {
    let mut requests = cost::requests(cluster).await?;
    requests.retain(|name, _| !(name.starts_with("GET ") || name.starts_with("LIST ") || name.ends_with(" leases")));
    Ok(requests)
}

pub async fn churn(setting: &Setting, contender: &Contender) -> anyhow::Result<Figures> {
    const AT_ONCE: usize = 16;
    let (gangs, warm_up) = (setting.scaled(20_000, 1), setting.scaled(200, 1));
    let mut warm = Warm::start(setting, contender, None).await?;
    let Warm { running, witness, arena, .. } = &warm;
    let muster = running.muster.as_ref().context("only Muster has this trial")?;
    let remove = async |batch: &Batch| {
        let now = json!({"gracePeriodSeconds": 0});
        for pod in (0..batch.size).map(|index| batch.member(index)) {
            send(&arena.cluster, Method::DELETE, &format!("{PODS}/{pod}"), &now).await?;
        }
        let group = format!("/apis/{POD_GROUP_API}/v1/namespaces/default/podgroups/{}", batch.name);
        send(&arena.cluster, Method::DELETE, &group, &Value::Null).await.map(drop)
    };
    // One in ten is deleted as soon as it exists, which is when Muster is binding it.
    let short_gang = async |index: usize| {
        let batch = Batch::gang(format!("short-{index}"), 2);
        arena.submit(&batch).await?;
        if index % 10 != 9 {
            witness.gang(&batch.name).await?;
        }
        remove(&batch).await
    };
    let at_start = entries(&scrape(muster).await?);
    let entries_left = |text: &str| total(cost::growth(&at_start, entries(text)));
    // Connections and their buffers are made on first use, and are no part of what a gang leaves behind.
    each(0..warm_up, AT_ONCE, &short_gang).await?;
    let (series_at_start, start) = (series(&scrape(muster).await?), cost::mebibytes(&muster.process, "VmRSS")?);
    each(warm_up..warm_up + gangs, AT_ONCE, &short_gang).await?;
    let ended = Instant::now();
    let forgotten = async || Ok(ended.elapsed() > FORGETTING || entries_left(&scrape(muster).await?) == 0.0);
    until("Muster has forgotten the gangs", forgotten).await?;
    let settled = async || Ok(ended.elapsed() > FORGETTING || count(&arena.cluster, "gangruns").await? <= MOST_RECORDS);
    until("Muster has folded the old records", settled).await?;
    let (records, days) = (count(&arena.cluster, "gangruns").await?, count(&arena.cluster, "dailyusages").await?);
    let (text, end) = (scrape(muster).await?, cost::mebibytes(&muster.process, "VmRSS")?);
    let peak = cost::mebibytes(&muster.process, "VmHWM")?;
    let written = cost::samples(&text, "muster_run_records_total").find(|(labels, _)| labels.contains("written"));
    let (written, bound) =
        (written.map_or(0.0, |(_, count)| count), (0..warm_up + gangs).filter(|it| it % 10 != 9).count());
    ensure!(written >= bound as f64, "{bound} gangs were seen bound, and {written} records were written");
    remove(&Batch::gang("gang-00000".to_owned(), 8)).await?;
    witness.emptied().await?;
    warm.running.check()?;
    let added: Figures = cost::growth(&series_at_start, series(&text)).collect();
    let mut result = figures([
        ("memory_growth_percent", (end / start - 1.0) * 100.0),
        ("start_mib", start),
        ("peak_mib", peak),
        ("end_mib", end),
        ("series_added", added.len() as f64),
        ("entries_left", entries_left(&text)),
        ("records_written", written),
        ("record_objects", (records + days) as f64),
    ]);
    result.extend(added);
    Ok(result)
}

/// How many objects there are of one of Muster's kinds.
async fn count(cluster: &Cluster, plural: &str) -> anyhow::Result<u64> {
    let path = format!("/apis/muster.dev/v1alpha1/{plural}?limit=1");
    let page: Value = send(cluster, Method::GET, &path, &Value::Null).await?.parse()?;
    let listed = page["items"].as_array().map_or(0, Vec::len) as u64;
    Ok(listed + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0))
}

/// How many entries of each kind Muster has in memory.
fn entries(metrics: &str) -> Figures {
    cost::samples(metrics, "muster_tracked_objects").map(|(kind, count)| (kind.to_owned(), count)).collect()
}

/// Each series, with a count of one.
fn series(metrics: &str) -> Figures {
    let samples = metrics.lines().filter(|line| !line.starts_with('#'));
    samples.filter_map(|line| Some((line.rsplit_once(' ')?.0.to_owned(), 1.0))).collect()
}

fn total(counts: impl IntoIterator<Item = (String, f64)>) -> f64 {
    counts.into_iter().fold(0.0, |sum, (_, count)| sum + count)
}

async fn scrape(muster: &Muster) -> anyhow::Result<String> {
    Ok(loopback::request(Method::GET, &format!("{}/metrics", muster.operations_url()), "").await?.1)
}
