//! One replay of a trace under one policy. It plays the users and the controllers: it submits each job, ends it when
//! its time is up, and replaces evicted members, so that an evicted job runs again from its beginning.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::driver::{Deed, Driver};
use super::trace::{Origin, Trace};
use crate::scheduling::model::{Amount, Map, PodInfo, PodPhase, Time, Uid};
use crate::scheduling::{Estimate, Event, Policy, Settings};

/// Playing the queue forward costs more than scheduling it, so only so many jobs, evenly spread, get an estimate.
pub const ESTIMATES: usize = 1000;

/// How long the core's timers get to start something once the trace has nothing more to say.
const QUIET: TimeDelta = TimeDelta::minutes(10);

/// What became of one job.
#[derive(Clone, Default)]
pub struct Fate {
    /// When its last run began.
    pub started: Option<Time>,
    /// The earlier runs, which were cut short.
    pub lost: Vec<(Time, Time)>,
    /// What it was told when it was submitted, if it had to wait and was sampled.
    pub estimate: Option<Estimate>,
    /// Why it still waited at the end.
    pub stuck: Option<String>,
}

/// The cluster from an instant until the next.
#[derive(Clone, Copy)]
pub struct Moment {
    pub at: Time,
    /// What gangs use of [`Trace::resource`].
    pub used: Amount,
    pub waiting: usize,
}

pub struct Replay {
    pub policy: Policy,
    /// In the order of the trace's jobs.
    pub fates: Vec<Fate>,
    pub moments: Vec<Moment>,
}

#[derive(Default)]
struct Live {
    pods: Vec<Uid>,
    bound: usize,
    end: Option<Time>,
}

struct Stage<'a> {
    trace: &'a Trace,
    driver: Driver,
    fates: Vec<Fate>,
    live: Map<usize, Live>,
    /// Each pod's job.
    jobs: Map<Uid, usize>,
    ends: BTreeSet<(Time, usize)>,
    waiting: usize,
}

/// `progress` is called for each job that ends.
pub fn replay(trace: &Trace, policy: Policy, progress: &dyn Fn()) -> Replay {
    let mut driver = Driver::new(Settings { policy, ..trace.settings.clone() }, trace.start);
    driver.submit(trace.cluster.iter().cloned().chain([Event::Synced]));
    let (live, jobs, ends) = Default::default();
    let fates = vec![Fate::default(); trace.jobs.len()];
    let mut stage = Stage { trace, driver, fates, live, jobs, ends, waiting: 0 };
    let mut departures: BTreeSet<&(Time, Uid)> = trace.departures.iter().collect();
    let (resource, stride) = (trace.resource(), trace.jobs.len().div_ceil(ESTIMATES));
    let (mut moments, mut submitted, mut now) = (Vec::<Moment>::new(), 0, trace.start);
    let mut last_news = now;
    loop {
        stage.driver.set_time(now);
        while let Some(&(_, index)) = stage.ends.first().filter(|(end, _)| *end <= now) {
            stage.end(index);
            progress();
        }
        while departures.first().is_some_and(|(at, _)| *at <= now) {
            stage.driver.submit(departures.pop_first().map(|(_, uid)| Event::PodGone(uid.clone())));
        }
        let first = submitted;
        while trace.jobs.get(submitted).is_some_and(|job| job.submitted <= now) {
            stage.submit(submitted);
            submitted += 1;
        }
        stage.settle();
        for index in (first..submitted).filter(|index| index % stride == 0) {
            if stage.fates[index].started.is_none() {
                stage.fates[index].estimate = stage.driver.core().estimate(&trace.jobs[index].key);
            }
        }
        let roots = stage.driver.core().ledger().queues().iter().filter(|(_, queue)| queue.path.len() <= 1);
        let moment =
            Moment { at: now, used: roots.map(|(_, queue)| queue.used.get(resource)).sum(), waiting: stage.waiting };
        if moments.last().is_none_or(|last| (last.used, last.waiting) != (moment.used, moment.waiting)) {
            moments.push(moment);
        }
        let arrival = trace.jobs.get(submitted).map(|job| job.submitted);
        let news = [arrival, stage.ends.first().map(|end| end.0), departures.first().map(|it| it.0)];
        let news = news.into_iter().flatten().min();
        last_news = last_news.max(news.unwrap_or(last_news));
        let timer = stage.driver.next_deadline().filter(|at| *at > now && *at <= last_news + QUIET);
        let Some(next) = news.into_iter().chain(timer).min() else { break };
        now = next;
    }
    for (fate, job) in stage.fates.iter_mut().zip(&trace.jobs).filter(|(fate, _)| fate.started.is_none()) {
        fate.stuck = stage.driver.core().view(&job.key).and_then(|view| Some(view.reason?.to_string()));
    }
    Replay { policy, fates: stage.fates, moments }
}

impl Stage<'_> {
    fn submit(&mut self, index: usize) {
        let job = &self.trace.jobs[index];
        let mut live = Live::default();
        if let Some((group, pods)) = job.objects(index) {
            live.pods.extend(pods.iter().map(|pod| pod.id.uid.clone()));
            self.driver.submit([Event::Group(Box::new(group))]);
            self.driver.submit(pods.into_iter().map(|pod| Event::Pod(Box::new(pod))));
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
        let soonest = self.driver.now() + TimeDelta::milliseconds(1);
        let end = self.trace.jobs[index].runtime.map(|runtime| (at + runtime).max(soonest));
        self.fates[index].started = Some(at);
        self.live.entry(index).or_default().end = end;
        self.ends.extend(end.map(|end| (end, index)));
        self.waiting -= 1;
    }

    fn end(&mut self, index: usize) {
        let (job, live) = (&self.trace.jobs[index], self.live.remove(&index).unwrap_or_default());
        live.end.map(|end| self.ends.remove(&(end, index)));
        self.driver.submit([Event::GroupGone(job.key.clone(), job.group_uid())]);
        for uid in live.pods {
            self.jobs.remove(&uid);
            self.driver.submit([Event::PodGone(uid)]);
        }
    }

    fn settle(&mut self) {
        let mut replaced = true;
        while std::mem::take(&mut replaced) {
            self.driver.settle();
            for deed in self.driver.take_deeds() {
                match deed {
                    Deed::Bound { pod, .. } => self.count(&pod.uid, 1),
                    Deed::Evicted { pod, .. } => self.count(&pod.uid, -1),
                    Deed::Gone(pod) => replaced |= self.replace(*pod),
                }
            }
        }
    }

    /// A member has been bound or evicted.
    fn count(&mut self, uid: &Uid, change: isize) {
        let Some(&index) = self.jobs.get(uid) else { return };
        let (live, now) = (self.live.entry(index).or_default(), self.driver.now());
        live.bound = live.bound.saturating_add_signed(change);
        match (self.fates[index].started, live.bound >= self.trace.jobs[index].quorum) {
            (None, true) => self.start(index, now),
            (Some(started), false) => {
                live.end.take().map(|end| self.ends.remove(&(end, index)));
                self.fates[index].started = None;
                self.fates[index].lost.push((started, now));
                self.waiting += 1;
            }
            _ => {}
        }
    }

    fn replace(&mut self, mut pod: PodInfo) -> bool {
        let Some(index) = self.jobs.remove(&pod.id.uid) else { return false };
        let old = std::mem::take(&mut pod.id.uid);
        pod.id.uid = format!("{}+", old.0).into();
        (pod.created, pod.phase, pod.terminating) = (self.driver.now(), PodPhase::Pending, false);
        (pod.node, pod.stamp, pod.gone_by, pod.evicted) = (None, None, None, None);
        let pods = &mut self.live.entry(index).or_default().pods;
        pods.retain(|uid| *uid != old);
        pods.push(pod.id.uid.clone());
        self.jobs.insert(pod.id.uid.clone(), index);
        self.driver.submit([Event::Pod(Box::new(pod))]);
        true
    }
}
