//! The trials that are timed.

use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::time::sleep;

use crate::arena::{Arena, Batch, IN_FLIGHT, each};
use crate::contender::{Contender, Running};
use crate::cost::Meter;
use crate::report::median;
use crate::rows::{Backlog, Extra};
use crate::scene::Scene;
use crate::witness::Witness;
use crate::{Figures, PODS, Setting, audit, figures, until};

const NODES: usize = 1000;
const GANG: usize = 8;

/// How many single gangs are timed in one trial, and the pause before each.
const PROBES: usize = 30;
const PAUSE: Duration = Duration::from_millis(100);

/// The smallest cluster that has room for every probe.
const FEWEST_NODES: usize = PROBES + 10;

pub async fn drain(
    setting: &Setting,
    contender: &Contender,
    nodes: usize,
    gang: Option<usize>,
    extra: Extra,
) -> anyhow::Result<Figures> {
    let pods = setting.scaled(setting.pods, GANG);
    let size = gang.filter(|size| *size > GANG).map_or(GANG, |size| pods / (PODS / size));
    let batch = |index: usize| {
        let batch = Batch::gang(format!("gang-{index:05}"), size);
        if gang.is_some() { batch } else { batch.ungrouped() }.with(extra, index)
    };
    let batches: Vec<Batch> = (0..pods / size).map(batch).collect();
    let mut arena = Arena::start(setting, contender, setting.scaled(nodes, 1).max(FEWEST_NODES), extra).await?;
    each(0..batches.len(), IN_FLIGHT.div_ceil(size), async |index| arena.submit(&batches[index]).await).await?;

    let witness = Witness::start(arena.cluster.client()).await?;
    let meter = Meter::start(&mut arena.cluster, &Running::default()).await?;
    let began = Instant::now();
    let mut running = contender.start(&arena.cluster, extra == Extra::Site).await?;
    if contender.is_ceiling() {
        each(0..pods, IN_FLIGHT, async |pod| arena.bind(&batches[pod / size].member(pod % size), pod).await).await?;
    }
    let binds = witness.binds(pods).await;
    running.check()?;
    let (first, last) = binds?;
    let mut result = meter.stop(&mut arena.cluster, &running, pods).await?;
    witness.check().await?;
    audit::check(&arena.cluster).await?;
    result.extend(figures([("time_s", (last - first).as_secs_f64()), ("from_start_s", (last - began).as_secs_f64())]));
    Ok(result)
}

/// A contender that runs and has placed one gang, so that its caches are full and its connections open.
pub struct Warm<'a> {
    pub running: Running,
    pub witness: Witness,
    pub arena: Arena<'a>,
    contender: &'a Contender,
    extra: Extra,
}

impl<'a> Warm<'a> {
    pub async fn start(setting: &Setting, contender: &'a Contender, backlog: Option<Backlog>) -> anyhow::Result<Self> {
        let extra = backlog.map_or(Extra::None, |it| it.extra);
        let arena = Arena::start(setting, contender, setting.scaled(NODES, 1).max(FEWEST_NODES), extra).await?;
        let witness = Witness::start(arena.cluster.client()).await?;
        let running = contender.start(&arena.cluster, backlog.is_some()).await?;
        let mut warm = Self { running, witness, arena, contender, extra };
        let placed = warm.time_gang(0).await;
        warm.running.check()?;
        placed.map(|_| warm)
    }

    /// Submits the gang with this number. The ceiling binds it as soon as it exists.
    async fn submit(&self, number: usize) -> anyhow::Result<Batch> {
        let batch = Batch::gang(format!("gang-{number:05}"), GANG).with(self.extra, number);
        self.arena.submit(&batch).await?;
        if self.contender.is_ceiling() {
            each(0..GANG, GANG, async |pod| self.arena.bind(&batch.member(pod), number * GANG + pod).await).await?;
        }
        Ok(batch)
    }

    async fn time_gang(&self, number: usize) -> anyhow::Result<Duration> {
        let began = Instant::now();
        let batch = self.submit(number).await?;
        Ok(self.witness.gang(&batch.name).await? - began)
    }

    /// Returns once every gang of the backlog exists and, under Muster, has a status.
    pub async fn add_backlog(
        &self,
        setting: &Setting,
        Backlog { gangs, queues, extra }: Backlog,
    ) -> anyhow::Result<()> {
        self.arena.add_backlog(setting.scaled(gangs, 1), queues, extra).await?;
        let judged = async || {
            let groups = self.arena.cluster.objects().list("PodGroup.batch.scheduler.tencent.com", "").await?;
            Ok(groups.iter().all(|group| group["status"]["phase"].is_string()))
        };
        until("every PodGroup has a status", judged).await
    }
}

pub async fn live(setting: &Setting, contender: &Contender) -> anyhow::Result<Figures> {
    let pods = setting.scaled(setting.pods, GANG);
    let mut warm = Warm::start(setting, contender, None).await?;
    let meter = Meter::start(&mut warm.arena.cluster, &warm.running).await?;
    let began = Instant::now();
    each(1..1 + pods / GANG, IN_FLIGHT / GANG, async |number| warm.submit(number).await.map(drop)).await?;
    let binds = warm.witness.binds(GANG + pods).await;
    warm.running.check()?;
    let (_, last) = binds?;
    let mut result = meter.stop(&mut warm.arena.cluster, &warm.running, pods).await?;
    warm.witness.check().await?;
    result.extend(figures([("time_s", (last - began).as_secs_f64())]));
    Ok(result)
}

pub async fn one_gang(setting: &Setting, contender: &Contender, backlog: Option<Backlog>) -> anyhow::Result<Figures> {
    let mut warm = Warm::start(setting, contender, backlog).await?;
    if let Some(backlog) = backlog {
        warm.add_backlog(setting, backlog).await?;
    }
    let meter = Meter::start(&mut warm.arena.cluster, &warm.running).await?;
    let mut times = Vec::new();
    for number in 1..=PROBES {
        sleep(PAUSE).await;
        let time = warm.time_gang(number).await;
        warm.running.check()?;
        times.push(time?.as_secs_f64() * 1000.0);
    }
    let mut result = meter.stop(&mut warm.arena.cluster, &warm.running, PROBES * GANG).await?;
    warm.witness.check().await?;
    let worst = times.iter().copied().reduce(f64::max).context("no gang was timed")?;
    let mean = times.iter().sum::<f64>() / PROBES as f64;
    result.extend(figures([("mean_ms", mean), ("median_ms", median(&times)), ("worst_ms", worst)]));
    Ok(result)
}

/// The step of the core in which a gang's PodGroup arrives, the gang is planned and its holds are taken.
pub fn plan(setting: &Setting, gang: usize) -> Figures {
    let size = if gang > GANG { setting.scaled(gang, 1) } else { gang };
    let mut scene = Scene::half_full(setting.scaled(5000, 2));
    let mut time = |_| {
        let group = scene.next_gang(size);
        let began = Instant::now();
        scene.handle(group);
        began.elapsed().as_secs_f64() * 1000.0
    };
    figures([("median_ms", median(&(0..101).map(&mut time).collect::<Vec<_>>()))])
}
