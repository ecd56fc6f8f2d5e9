//! One replay of a trace under one policy. It plays the users and the controllers: it submits each job, ends it when
//! its time is up, and replaces evicted members, so that an evicted job runs again from its beginning.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::trace::{Job, Origin, Trace};
use super::virtual_cluster::{PodChange, VirtualCluster};
use crate::api::limits::{self, PODS_AT_ONCE};
use crate::scheduling::model::{Amount, Map, PastRun, PodInfo, PodPhase, Time, Uid};
use crate::scheduling::{Estimate, Event, Policy, RefreshScope, Settings};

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
    /// What gangs use of [`Trace::resource`].
    pub used: Amount,
    pub waiting: usize,
}

pub struct Replay {
    pub policy: Policy,
    /// In the order of the trace's jobs.
    pub results: Vec<JobResult>,
    pub samples: Vec<Sample>,
}

#[derive(Default)]
struct LiveJob {
    pods: Vec<Uid>,
    bound: usize,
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
}

/// `progress` is called for each job that ends. It fails if more pods would exist at once than fit in memory.
pub fn replay(trace: &Trace, policy: Policy, progress: &dyn Fn()) -> Result<Replay, String> {
    // Nobody reads the reasons and positions of those further back.
    let refresh = if trace.settings.refresh == RefreshScope::None { RefreshScope::None } else { RefreshScope::Heads };
    let mut cluster = VirtualCluster::new(Settings { policy, refresh, ..trace.settings.clone() }, trace.start);
    cluster.submit(trace.cluster.iter().cloned().chain([Event::Synced]));

    let results = vec![JobResult::default(); trace.jobs.len()];
    let mut replayer = Replayer {
        trace,
        cluster,
        results,
        live: Map::default(),
        jobs: Map::default(),
        ends: BTreeSet::new(),
        waiting: 0,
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
            if replayer.results[index].started.is_none() {
                replayer.results[index].estimate = replayer.cluster.core().views().estimate(&trace.jobs[index].key);
            }
        }
        let roots = replayer.cluster.core().ledger().queues().iter().filter(|(_, queue)| queue.path.len() <= 1);
        let sample =
            Sample { at: now, used: roots.map(|(_, queue)| queue.used.get(resource)).sum(), waiting: replayer.waiting };
        if samples.last().is_none_or(|last| (last.used, last.waiting) != (sample.used, sample.waiting)) {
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
    Ok(Replay { policy, results: replayer.results, samples })
}

impl Replayer<'_> {
    fn submit(&mut self, index: usize) {
        let job = &self.trace.jobs[index];
        let mut live = LiveJob::default();
        if let Some((group, pods)) = job.objects(index) {
            live.pods.extend(pods.iter().map(|pod| pod.id.uid.clone()));
            self.cluster.submit([Event::Group(Box::new(group))]);
            self.cluster.submit(pods.into_iter().map(|pod| Event::Pod(Box::new(pod))));
        } else if let Origin::Present { pods, .. } = &job.origin {
            live.pods.extend(pods.iter().map(|pod| pod.id.uid.clone()));
            live.bound = pods.iter().filter(|pod| pod.node.is_some()).count();
        }
        self.jobs.extend(live.pods.iter().map(|uid| (uid.clone(), index)));
        self.live.insert(index, live);
        self.waiting += 1;
        if let Origin::Present { since: Some(since), .. } = job.origin {
            self.start(index, since);
        }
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
        self.cluster.submit([Event::Run(run), Event::GroupGone(job.key.clone(), job.group_uid())]);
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
                    PodChange::Bound { pod } => self.count(&pod.uid, 1),
                    PodChange::Evicted { pod, .. } => self.count(&pod.uid, -1),
                    PodChange::Gone(pod) => replaced |= self.replace(*pod),
                }
            }
        }
    }

    /// A member has been bound or evicted.
    fn count(&mut self, uid: &Uid, change: isize) {
        let Some(&index) = self.jobs.get(uid) else { return };
        let (live, now) = (self.live.entry(index).or_default(), self.cluster.now());
        live.bound = live.bound.saturating_add_signed(change);
        match (self.results[index].started, live.bound >= self.trace.jobs[index].quorum) {
            (None, true) => self.start(index, now),
            (Some(started), false) => {
                if let Some(end) = live.end.take() {
                    self.ends.remove(&(end, index));
                }
                self.results[index].started = None;
                self.results[index].lost.push((started, now));
                self.waiting += 1;
            }
            _ => {}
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
