//! One replay of a trace under one policy. It plays the users and the controllers: it submits each job, ends it when
//! its time is up, and replaces evicted members, so that an evicted job runs again from its beginning.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::trace::{Job, Origin, Trace};
use super::virtual_cluster::{PodChange, VirtualCluster};
use crate::api::limits::{self, PODS_AT_ONCE};
use crate::scheduling::model::{Amount, FlavorSet, Map, PastRun, PodInfo, PodPhase, Text, Time, Uid};
use crate::scheduling::queues::Queue;
use crate::scheduling::{Core, Estimate, Event, Policy, RefreshScope, Settings};

/// Playing the queue forward costs more than scheduling it, so only so many jobs, evenly spread, get an estimate.
pub const ESTIMATES: usize = 1000;

/// How long the core's timers get to start something after the trace's last event.
const QUIET: TimeDelta = TimeDelta::minutes(10);

/// What became of one job.
#[derive(Clone, Default)]
pub struct JobResult {
    /// When its last run began.
    pub started: Option<Time>,
    /// The earlier runs, which were cut short.
    pub lost: Vec<(Time, Time)>,
    /// What it was told when it was submitted, if it had to wait and was sampled.
    pub estimate: Option<Estimate>,
    /// Why it still waited at the end.
    pub stuck: Option<String>,
    /// What its pods held of [`Trace::resource`] in its last run, times the seconds for which each did.
    pub work: f64,
    pub work_by_flavor: BTreeMap<Text, f64>,
}

impl JobResult {
    /// A gang that ran before the trace began, and was left alone, says nothing about the policy.
    pub fn counts_for(&self, job: &Job) -> bool {
        !matches!(job.origin, Origin::Present { since: Some(_), .. }) || !self.lost.is_empty()
    }
}

/// The cluster from an instant until the next.
#[derive(Clone, Copy)]
pub struct Sample {
    pub at: Time,
    /// What the queues use of [`Trace::resource`].
    pub used: Amount,
    pub waiting: usize,
}

pub struct Replay {
    pub policy: Policy,
    /// In the order of the trace's jobs.
    pub results: Vec<JobResult>,
    pub samples: Vec<Sample>,
    pub flavors: BTreeMap<Text, FlavorUse>,
    /// In seconds, for each member that was bound above its gang's quorum.
    pub extra_waits: Vec<f64>,
    /// The members above a quorum that were never bound.
    pub extras_left: usize,
}

/// One Flavor's part of [`Trace::resource`].
#[derive(Default)]
pub struct FlavorUse {
    pub nodes: usize,
    pub capacity: Amount,
    /// What the queues used there, times seconds, up to the last sample.
    pub work: f64,
    used: Amount,
}

impl Replay {
    /// The jobs that say something about the policy.
    pub fn counted<'a>(&'a self, trace: &'a Trace) -> impl Iterator<Item = (&'a Job, &'a JobResult)> {
        trace.jobs.iter().zip(&self.results).filter(|(job, result)| result.counts_for(job))
    }
}

/// What a bound pod holds of [`Trace::resource`], where and since when.
struct Place {
    amount: Amount,
    flavors: FlavorSet,
    since: Time,
}

#[derive(Default)]
struct LiveJob {
    pods: Vec<Uid>,
    bound: Map<Uid, Place>,
    end: Option<Time>,
}

struct Replayer<'a> {
    trace: &'a Trace,
    cluster: VirtualCluster,
    results: Vec<JobResult>,
    live: Map<usize, LiveJob>,
    /// Each pod's job.
    jobs: Map<Uid, usize>,
    ends: BTreeSet<(Time, usize)>,
    waiting: usize,
    resource: &'a str,
    node_flavors: Map<Text, FlavorSet>,
    extra_waits: Vec<f64>,
    extras_left: usize,
}

/// `progress` is called for each job that ends. It fails if more pods would exist at once than fit in memory.
pub fn replay(trace: &Trace, policy: Policy, progress: &dyn Fn()) -> Result<Replay, String> {
    // Nobody reads the reasons and positions of those further back.
    let refresh = if trace.settings.refresh == RefreshScope::None { RefreshScope::None } else { RefreshScope::Heads };
    let mut cluster = VirtualCluster::new(Settings { policy, refresh, ..trace.settings.clone() }, trace.start);
    cluster.submit(trace.cluster.iter().cloned().chain([Event::Synced]));

    let (mut flavors, node_flavors) = flavors_of(trace);
    let results = vec![JobResult::default(); trace.jobs.len()];
    let mut replayer = Replayer {
        trace,
        cluster,
        results,
        live: Map::default(),
        jobs: Map::default(),
        ends: BTreeSet::new(),
        waiting: 0,
        resource: trace.resource(),
        node_flavors,
        extra_waits: Vec::new(),
        extras_left: 0,
    };
    let mut departures: BTreeSet<&(Time, Uid)> = trace.departures.iter().collect();
    let (resource, stride) = (trace.resource(), trace.jobs.len().div_ceil(ESTIMATES));
    let mut samples: Vec<Sample> = Vec::new();
    let mut submitted = 0;
    let mut now = trace.start;
    let mut last_input = replayer.cluster.core().ledger().bookings().map(|it| it.booking.end).fold(now, Time::max);
    loop {
        replayer.cluster.set_time(now);
        while let Some(&(_, index)) = replayer.ends.first().filter(|(end, _)| *end <= now) {
            replayer.end(index);
            progress();
        }
        while departures.first().is_some_and(|(at, _)| *at <= now) {
            replayer.cluster.submit(departures.pop_first().map(|(_, uid)| Event::PodGone(uid.clone())));
        }
        let first = submitted;
        submitted += trace.jobs[first..].iter().take_while(|job| job.submitted <= now).count();
        let arriving: usize = trace.jobs[first..submitted].iter().map(Job::members).sum();
        PODS_AT_ONCE.check("what waits or runs at one time", replayer.jobs.len() + arriving)?;
        (first..submitted).for_each(|index| replayer.submit(index));
        replayer.settle();
        for index in (first..submitted).filter(|index| index % stride == 0) {
            let (views, key) = (replayer.cluster.core().views(), &trace.jobs[index].key);
            if replayer.results[index].started.is_none() && (!key.is_stand_in() || views.pod_behind(key).is_some()) {
                replayer.results[index].estimate = views.estimate(key);
            }
        }
        let core = replayer.cluster.core();
        let sample =
            Sample { at: now, used: used_by(core, |queue| queue.used.get(resource)), waiting: replayer.waiting };
        let used_on = |flavor| used_by(core, |queue| queue.used_by_flavor.get(flavor).map_or(0, |it| it.get(resource)));
        let on_flavors: Vec<Amount> = flavors.keys().map(used_on).collect();
        let has_moved = !flavors.values().map(|it| &it.used).eq(&on_flavors);
        if has_moved || samples.last().is_none_or(|last| (last.used, last.waiting) != (sample.used, sample.waiting)) {
            let seconds = samples.last().map_or(0.0, |last| (now - last.at).as_seconds_f64());
            for (flavor, used) in flavors.values_mut().zip(on_flavors) {
                flavor.work += std::mem::replace(&mut flavor.used, used) as f64 * seconds;
            }
            samples.push(sample);
        }
        let arrival = trace.jobs.get(submitted).map(|job| job.submitted);
        let next_input = [arrival, replayer.ends.first().map(|end| end.0), departures.first().map(|it| it.0)];
        let next_input = next_input.into_iter().flatten().min();
        last_input = last_input.max(next_input.unwrap_or(last_input));
        let timer = replayer.cluster.next_deadline().filter(|at| *at > now && *at <= last_input + QUIET);
        let Some(next) = next_input.into_iter().chain(timer).min() else { break };
        now = next;
    }
    for (result, job) in replayer.results.iter_mut().zip(&trace.jobs).filter(|(result, _)| result.started.is_none()) {
        result.stuck = replayer.cluster.core().views().gang(&job.key).and_then(|view| Some(view.reason?.to_string()));
    }
    let Replayer { results, extra_waits, extras_left, live, .. } = replayer;
    let running = live.iter().filter(|(index, _)| results[**index].started.is_some());
    let extras_left = extras_left + running.map(|(_, live)| live.unbound()).sum::<usize>();
    Ok(Replay { policy, results, samples, flavors, extra_waits, extras_left })
}

/// The sum over the queues at the top.
fn used_by(core: &Core, amount: impl Fn(&Queue) -> Amount) -> Amount {
    core.ledger().queues().iter().filter(|(_, queue)| queue.path.len() <= 1).map(|(_, queue)| amount(queue)).sum()
}

/// The Flavors that select some node, and those of each node.
fn flavors_of(trace: &Trace) -> (BTreeMap<Text, FlavorUse>, Map<Text, FlavorSet>) {
    let (mut flavors, mut of_nodes) = (BTreeMap::<Text, FlavorUse>::new(), Map::default());
    if trace.cluster.iter().any(|event| matches!(event, Event::Flavor(..))) {
        let (core, resource) = (trace.core(), trace.resource());
        for (_, node, info) in core.ledger().nodes() {
            of_nodes.insert(node.name.clone(), node.flavors.clone());
            for name in node.flavors.iter() {
                let flavor = flavors.entry(name.clone()).or_default();
                flavor.nodes += 1;
                flavor.capacity += info.allocatable.get(resource);
            }
        }
    }
    (flavors, of_nodes)
}

impl LiveJob {
    fn unbound(&self) -> usize {
        self.pods.len().saturating_sub(self.bound.len())
    }
}

impl JobResult {
    /// Counts a pod's time in the run that is under way.
    fn add_work(&mut self, Place { amount, flavors, since }: &Place, until: Time) {
        let Some(started) = self.started else { return };
        let work = *amount as f64 * (until - started.max(*since)).as_seconds_f64();
        self.work += work;
        for flavor in flavors.iter() {
            *self.work_by_flavor.entry(flavor.clone()).or_default() += work;
        }
    }
}

impl Replayer<'_> {
    fn submit(&mut self, index: usize) {
        let job = &self.trace.jobs[index];
        let mut live = LiveJob::default();
        if let Some(pod) = job.pod() {
            live.pods.push(pod.id.uid.clone());
            self.cluster.submit([Event::Pod(Box::new(pod))]);
        } else if let Some((group, pods)) = job.objects(index) {
            live.pods.extend(pods.iter().map(|pod| pod.id.uid.clone()));
            self.cluster.submit([Event::Group(Box::new(group))]);
            self.cluster.submit(pods.into_iter().map(|pod| Event::Pod(Box::new(pod))));
        } else if let Origin::Present { pods, .. } = &job.origin {
            live.pods.extend(pods.iter().map(|pod| pod.id.uid.clone()));
            let places = pods.iter().filter_map(|pod| Some((pod.id.uid.clone(), self.place_of(pod, job.submitted)?)));
            live.bound = places.collect();
        }
        self.jobs.extend(live.pods.iter().map(|uid| (uid.clone(), index)));
        self.live.insert(index, live);
        self.waiting += 1;
        if let Origin::Present { since: Some(since), .. } = job.origin {
            self.start(index, since);
        }
    }

    fn place_of(&self, pod: &PodInfo, since: Time) -> Option<Place> {
        let flavors = self.node_flavors.get(pod.node.as_ref()?).cloned().unwrap_or_default();
        Some(Place { amount: pod.shape.requests.get(self.resource), flavors, since })
    }

    fn start(&mut self, index: usize, at: Time) {
        // A gang that was running before the trace began may have outlived its time.
        let soonest = self.cluster.now() + TimeDelta::milliseconds(1);
        let end = self.trace.jobs[index].runtime.map(|runtime| limits::after(at, runtime).max(soonest));
        self.results[index].started = Some(at);
        self.live.entry(index).or_default().end = end;
        if let Some(end) = end {
            self.ends.insert((end, index));
        }
        self.waiting -= 1;
    }

    fn end(&mut self, index: usize) {
        let (job, live) = (&self.trace.jobs[index], self.live.remove(&index).unwrap_or_default());
        if let Some(end) = live.end {
            self.ends.remove(&(end, index));
        }
        let (ended, likeness) = (self.cluster.now(), self.cluster.core().views().likeness(&job.key));
        let run = likeness.zip(self.results[index].started).map(|(likeness, started)| {
            Box::new(PastRun { id: job.key.name.clone(), likeness, ended, length: ended - started })
        });
        if !job.is_pod() {
            self.cluster.submit([Event::Run(run, None), Event::GroupGone(job.key.clone(), job.group_uid())]);
        }
        live.bound.values().for_each(|place| self.results[index].add_work(place, ended));
        self.extras_left += live.unbound();
        for uid in live.pods {
            self.jobs.remove(&uid);
            self.cluster.submit([Event::PodGone(uid)]);
        }
    }

    fn settle(&mut self) {
        let mut replaced = true;
        while std::mem::take(&mut replaced) {
            self.cluster.settle();
            for change in self.cluster.take_changes() {
                match change {
                    PodChange::Bound { pod } => self.note_bound(&pod.uid),
                    PodChange::Evicted { pod, .. } => self.note_evicted(&pod.uid),
                    PodChange::Gone(pod) => replaced |= self.replace(*pod),
                }
            }
        }
    }

    fn note_bound(&mut self, uid: &Uid) {
        let (now, pod) = (self.cluster.now(), self.cluster.core().views().known_pod(uid));
        let (Some(&index), Some(pod)) = (self.jobs.get(uid), pod) else { return };
        let (Some(place), waited) = (self.place_of(pod, now), now - pod.created.max(self.trace.start)) else { return };
        let live = self.live.entry(index).or_default();
        live.bound.insert(uid.clone(), place);
        if self.results[index].started.is_some() {
            self.extra_waits.push(waited.as_seconds_f64());
        } else if live.bound.len() >= self.trace.jobs[index].quorum {
            self.start(index, now);
        }
    }

    fn note_evicted(&mut self, uid: &Uid) {
        let Some(&index) = self.jobs.get(uid) else { return };
        let (live, result, now) = (self.live.entry(index).or_default(), &mut self.results[index], self.cluster.now());
        if let Some(place) = live.bound.remove(uid) {
            result.add_work(&place, now);
        }
        if let Some(started) = result.started.take_if(|_| live.bound.len() < self.trace.jobs[index].quorum) {
            if let Some(end) = live.end.take() {
                self.ends.remove(&(end, index));
            }
            result.lost.push((started, now));
            (result.work, result.work_by_flavor) = Default::default();
            self.waiting += 1;
        }
    }

    fn replace(&mut self, mut pod: PodInfo) -> bool {
        let Some(index) = self.jobs.remove(&pod.id.uid) else { return false };
        let old = std::mem::take(&mut pod.id.uid);
        pod.id.uid = format!("{}+", old.0).into();
        pod.created = self.cluster.now();
        pod.phase = PodPhase::Pending;
        pod.terminating = false;
        pod.node = None;
        pod.stamp = None;
        pod.bound_ungrouped = false;
        pod.charged_to = None;
        pod.gone_by = None;
        pod.evicted = None;
        let pods = &mut self.live.entry(index).or_default().pods;
        pods.retain(|uid| *uid != old);
        pods.push(pod.id.uid.clone());
        self.jobs.insert(pod.id.uid.clone(), index);
        self.cluster.submit([Event::Pod(Box::new(pod))]);
        true
    }
}
