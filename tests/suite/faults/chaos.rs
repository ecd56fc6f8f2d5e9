//! A stream of gangs through one fault after another. `MUSTER_CHAOS_GANGS` and `MUSTER_CHAOS_SEED` choose the run.
//!
//! The test plays each gang's controller and the kubelet: it replaces released members, and removes a gang only once it
//! has seen all of it bound at once. So a gang that stays partial never leaves, and the run cannot end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::join_all;
use muster::api::names::GROUP;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::*;

const NODES: usize = 6;
const GPUS: u32 = 4;

/// Together they ask for about twice the cluster.
const AT_ONCE: usize = 8;
const GANGS_PER_FAULT: usize = 4;

/// The default `maxScheduleTime`, and as long again.
const STUCK: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mishap {
    KillMuster,
    KillScheduler,
    RestartApiServer,
    FailRequests,
    LoseAnswers,
    DelayWatches,
    DropWatches,
    RefuseOneBinding,
}

impl Mishap {
    const ALL: [Self; 8] = [
        Self::KillMuster,
        Self::KillScheduler,
        Self::RestartApiServer,
        Self::FailRequests,
        Self::LoseAnswers,
        Self::DelayWatches,
        Self::DropWatches,
        Self::RefuseOneBinding,
    ];
}

struct Live {
    gang: GangBuilder,
    size: usize,
    gpus: u32,
    /// The index of the next replacement.
    next: usize,
    submitted: Instant,
    partial_since: Option<Instant>,
}

struct Run {
    world: World,
    random: StdRng,
    total: usize,
    submitted: usize,
    live: BTreeMap<String, Live>,
    released: usize,
    longest_partial: Duration,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

both_ways!(chaos_leaves_no_gang_partial_or_stuck_and_no_node_overfilled);
async fn chaos_leaves_no_gang_partial_or_stuck_and_no_node_overfilled(setup: Setup) {
    let (total, seed) = (setting("MUSTER_CHAOS_GANGS", 60) as usize, setting("MUSTER_CHAOS_SEED", 1));
    let world = setup.without_controllers().without_kubelet().with_proxy().start().await;
    world.add_nodes("node", NODES, node().gpus(GPUS)).await;
    let (random, live, began) = (StdRng::seed_from_u64(seed), BTreeMap::new(), Instant::now());
    let mut run = Run { world, random, total, submitted: 0, live, released: 0, longest_partial: Duration::ZERO };

    let (mut deck, mut struck) = (Vec::new(), BTreeMap::<Mishap, usize>::new());
    while run.submitted < total {
        if deck.is_empty() {
            deck.extend(Mishap::ALL);
            deck.shuffle(&mut run.random);
        }
        let mishap = deck.pop().unwrap();
        let goal = run.submitted + GANGS_PER_FAULT;
        run.suffer(mishap).await;
        *struck.entry(mishap).or_default() += 1;
        run.until(|run| run.submitted >= goal).await;
    }
    run.until(|_| false).await;

    let world = &run.world;
    let remembered = async |kind| world.metrics().await.sum("muster_tracked_objects", &[("kind", kind)]);
    world
        .eventually("nothing is left held", async || remembered("holds").await + remembered("gangs").await == 0.0)
        .await;
    println!(
        "{total} gangs in {:.0?} with seed {seed}; {} members released; longest partial {:.1?}; {struck:?}",
        began.elapsed(),
        run.released,
        run.longest_partial
    );
}

impl Run {
    async fn suffer(&mut self, mishap: Mishap) {
        let proxy = self.world.proxy();
        let fault = match mishap {
            // These strike while a commit is half done.
            Mishap::KillMuster | Mishap::KillScheduler | Mishap::RestartApiServer => proxy.hold(bindings("").after(1)),
            Mishap::FailRequests => {
                let status = [429, 500, 503][self.random.random_range(0..3)];
                proxy.fail(requests("write", "*").after(1).times(12), status)
            }
            Mishap::LoseAnswers => proxy.fail_reply(bindings("").after(1).times(3), 504),
            Mishap::DelayWatches => proxy.delay_events("pods", Duration::from_secs(1)),
            Mishap::DropWatches => proxy.fail(requests("watch", "*").times(6), 410),
            Mishap::RefuseOneBinding => proxy.fail(bindings("").after(1).times(1), 403),
        };
        if mishap == Mishap::DropWatches {
            proxy.end_watches();
        }
        self.until(|_| fault.hits() > 0).await;
        match mishap {
            Mishap::KillMuster => {
                self.world.kill_muster();
                fault.lift();
                self.world.restart_muster().await;
            }
            Mishap::KillScheduler => self.world.scheduler().restart().unwrap(),
            Mishap::RestartApiServer => {
                self.world.cluster.kill_api_server();
                fault.lift();
                self.world.restart_api_server().await;
            }
            _ => {
                let goal = self.submitted + 2;
                self.until(|run| run.submitted >= goal).await;
            }
        }
    }

    /// Keeps the load going until `done`, or until every gang has been through.
    async fn until(&mut self, done: impl Fn(&Self) -> bool) {
        while !(done(self) || self.submitted == self.total && self.live.is_empty()) {
            self.step().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn step(&mut self) {
        let pods = self.world.list("Pod").await;
        let mut used = BTreeMap::<&str, u32>::new();
        let mut members = BTreeMap::<&str, Vec<&Value>>::new();
        for pod in &pods {
            let group = pod["metadata"]["labels"][GROUP].as_str().unwrap();
            if let Some(node) = node_of(pod) {
                *used.entry(node).or_default() += self.live[group].gpus;
            }
            members.entry(group).or_default().push(pod);
        }
        assert!(used.values().all(|gpus| *gpus <= GPUS), "overfilled: {used:?}\n{}", self.world.describe().await);
        for (name, members) in members {
            self.tend(name, &members).await;
        }
        if self.live.len() < AT_ONCE && self.submitted < self.total {
            self.submit().await;
        }
    }

    async fn tend(&mut self, name: &str, members: &[&Value]) {
        let (world, live) = (&self.world, self.live.get_mut(name).unwrap());
        assert!(live.submitted.elapsed() < STUCK, "{name} is stuck\n{}", world.describe().await);
        let mut bound = 0;
        for pod in members {
            if pod["metadata"]["deletionTimestamp"].is_null() {
                bound += usize::from(node_of(pod).is_some());
                continue;
            }
            assert_eq!(condition(pod, "DisruptionTarget")["reason"], "GangReleased", "{pod}");
            world.force_delete("Pod", name_of(pod)).await;
            world.create(live.gang.member(live.next)).await;
            live.next += 1;
            self.released += 1;
        }
        self.longest_partial = self.longest_partial.max(live.partial_since.map_or(Duration::ZERO, |it| it.elapsed()));
        live.partial_since = (bound > 0).then(|| live.partial_since.unwrap_or_else(Instant::now));
        if bound == live.size {
            world.delete("PodGroup", name).await;
            join_all(members.iter().map(|pod| world.force_delete("Pod", name_of(pod)))).await;
            self.live.remove(name);
        }
    }

    /// A third of the gangs have a volume, so that kube-scheduler must send a bind call for each member.
    async fn submit(&mut self) {
        let name = format!("gang-{}", self.submitted);
        let (size, gpus) = (self.random.random_range(2..=5), self.random.random_range(1..=3));
        let volume = json!({"volumes": [{"name": "data", "csi": {"driver": "none.example.com"}}]});
        let spec = if self.random.random_ratio(1, 3) { volume } else { json!({}) };
        let gang = gang(&name, size).gpus_each(gpus).each(|pod| pod.spec(spec));
        self.world.create(&gang).await;
        self.live.insert(name, Live { gang, size, gpus, next: size, submitted: Instant::now(), partial_since: None });
        self.submitted += 1;
    }
}
