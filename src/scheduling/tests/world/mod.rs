//! A cluster in virtual time around the real core. The promises are checked after every step.
//!
//! ```text
//! store      the API server's objects, the watches on them, kubelets and job controllers
//! scheduler  kube-scheduler, with its own lagging cache
//! claims     volumes and DRA devices, and what kube-scheduler and the controllers do with them
//! replica    what `muster serve` does with the core's effects, and how it crashes
//! parts      what a gang with parts or caps is promised
//! autoscaler the ProvisioningRequests that Muster writes, and who answers them
//! promises   what must never happen
//! quota      what a tenant must never gain
//! runs       the journal and the records of runs, each of which must be written exactly once
//! stages     controllers that create pods in stages, and what such a job is promised
//! digest     a hash of what the core said, to compare two versions of it
//! ```

mod autoscaler;
mod claims;
mod digest;
pub mod parts;
mod promises;
mod quota;
mod replica;
mod runs;
mod scheduler;
mod stages;
mod store;

use std::collections::BTreeMap;

use chrono::TimeDelta;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::build::{GPU, Job, key, node, seconds};
use crate::scheduling::model::{Amount, PodInfo, Text, Time};
use crate::scheduling::{Core, GangView, Settings};
pub use claims::{CLASS, DRIVER};
pub use quota::{OTHERS_QUEUE, TENANT};
pub use stages::{STAGE, Staging};
pub use store::Feed;

type Step = Box<dyn FnOnce(&mut World)>;

/// How badly things go. The default is a quick and reliable cluster.
#[derive(Clone, Copy, Default)]
pub struct Turbulence {
    /// The longest that an event or a write takes beyond a millisecond, in milliseconds.
    pub lag: i64,
    /// The chance that a write fails or goes unanswered, an event comes twice, or a caller hangs up.
    pub trouble: f64,
}

pub struct World {
    pub now: Time,
    pub rng: SmallRng,
    pub turbulence: Turbulence,
    pub settings: Settings,
    pub store: store::Store,
    pub scheduler: scheduler::Scheduler,
    pub replica: replica::Replica,
    pub autoscaler: autoscaler::Autoscaler,
    pub record: promises::Record,
    pub runs: runs::Books,
    /// What to do to a job as soon as its first pod is bound.
    pub on_first_binding: BTreeMap<Text, fn(&mut World, &Text)>,
    digest: digest::Digest,
    agenda: BTreeMap<(Time, u64), Step>,
    serial: u64,
    tracing: bool,
}

impl World {
    pub fn new(settings: Settings, rng: SmallRng) -> Self {
        let mut world = Self {
            now: Time::from_timestamp(1_800_000_000, 0).unwrap(),
            rng,
            turbulence: Turbulence::default(),
            settings,
            store: Default::default(),
            scheduler: Default::default(),
            replica: Default::default(),
            autoscaler: Default::default(),
            record: Default::default(),
            runs: Default::default(),
            on_first_binding: BTreeMap::new(),
            digest: Default::default(),
            agenda: BTreeMap::new(),
            serial: 0,
            tracing: std::env::var_os("MUSTER_SEED").is_some(),
        };
        world.start_muster();
        world
    }

    /// Nodes `n0`, `n1` and so on.
    pub fn with_nodes(count: usize, gpus: Amount) -> Self {
        let mut world = Self::new(Settings::default(), SmallRng::seed_from_u64(0));
        (0..count).for_each(|index| world.put_node(node(&format!("n{index}"), gpus)));
        world
    }

    pub fn after(&mut self, delay: TimeDelta, step: impl FnOnce(&mut Self) + 'static) {
        let serial = self.next_serial();
        self.agenda.insert((self.now + delay, serial), Box::new(step));
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn lag(&mut self) -> TimeDelta {
        // Mostly quick, so that the slow ones overtake and are overtaken.
        let most = if self.rng.random_bool(0.2) { self.turbulence.lag } else { self.turbulence.lag / 20 };
        TimeDelta::milliseconds(1 + self.rng.random_range(0..=most))
    }

    fn unlucky(&mut self) -> bool {
        self.rng.random_bool(self.turbulence.trouble)
    }

    fn trace(&self, what: impl FnOnce() -> String) {
        if self.tracing {
            println!("{:9.3} {}", (self.now.timestamp_millis() - 1_800_000_000_000) as f64 / 1000.0, what());
        }
    }

    /// Returns whether `done` came true within the time.
    pub fn run_until(&mut self, limit: TimeDelta, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + limit;
        let mut steps_at_once = 0;
        while !done(self) {
            let planned = self.agenda.first_key_value().map(|((at, _), _)| *at);
            let deadline = self.replica.core.as_ref().and_then(Core::next_deadline);
            let Some(next) = planned.into_iter().chain(deadline).min().filter(|next| *next <= end) else {
                self.keep_books(end);
                self.now = end;
                return false;
            };
            steps_at_once = if next > self.now { 0 } else { steps_at_once + 1 };
            assert!(steps_at_once < 100_000, "time has stopped");
            self.keep_books(next);
            self.now = self.now.max(next);
            match self.agenda.first_entry().filter(|_| planned == Some(next)) {
                Some(step) => step.remove()(self),
                None => self.tell_core(Vec::new()),
            }
            self.check_promises();
        }
        true
    }

    pub fn run(&mut self, time: i64) {
        self.run_until(seconds(time), |_| false);
    }

    /// Submits a job and gives it three seconds.
    pub fn start(&mut self, job: Job) {
        self.submit(job);
        self.run(3);
    }

    pub fn core(&self) -> &Core {
        self.replica.core.as_ref().expect("Muster is running")
    }

    pub fn view(&self, job: &str) -> GangView {
        self.core().views().gang(&key(job)).expect("the gang exists")
    }

    /// As `Code: message`.
    pub fn reason(&self, job: &str) -> String {
        self.view(job).reason.map(|reason| format!("{}: {reason}", reason.code())).unwrap_or_default()
    }

    pub fn pods_of<'a>(&'a self, job: &'a str) -> impl Iterator<Item = &'a PodInfo> {
        self.store.pods.values().map(|pod| &**pod).filter(move |pod| *pod.owners[0].name == *job)
    }

    /// The nodes of its live pods, sorted.
    pub fn nodes_of(&self, job: &str) -> Vec<String> {
        let nodes = self.pods_of(job).filter(|pod| pod.is_live()).filter_map(|pod| pod.node.as_ref());
        let mut nodes: Vec<String> = nodes.map(Text::to_string).collect();
        nodes.sort();
        nodes
    }

    pub fn bound(&self, job: &str) -> usize {
        self.nodes_of(job).len()
    }

    /// The GPUs that a queue is charged.
    pub fn used(&self, queue: &str) -> Amount {
        self.core().ledger().queues().get(queue).expect("the queue exists").used.get(GPU)
    }

    /// Why the first of its waiting pods that bind alone waits, as `Code: message`.
    pub fn pod_reason(&self, job: &str) -> String {
        let views = self.core().views();
        let reason = self.pods_of(job).find_map(|pod| views.gang(&views.stand_in_of(&pod.id.uid)?)?.reason);
        reason.map(|reason| format!("{}: {reason}", reason.code())).unwrap_or_default()
    }

    pub fn has_notice(&self, part: &str) -> bool {
        self.replica.notices.iter().any(|notice| notice.contains(part))
    }

    pub fn holds(&self) -> usize {
        self.core().ledger().gang_holds()
    }
}
