//! Recorded runs as a trace: the jobs come again as they came, to the cluster as it is now.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, ensure};
use chrono::TimeDelta;

use super::members::Pools;
use super::trace::{self, Job, Origin, Recorded, Trace};
use crate::api::duration;
use crate::api::gang_run::{DELETED, EVICTED, FAILED, GangRunSpec, RELEASED, SUCCEEDED};
use crate::api::limits::{self, MEMBERS, NAME, SIMULATED_GANGS};
use crate::human::{counted, some_of};
use crate::scheduling::model::{ClaimKind, DEFAULT_QUEUE, GangSpec, PodInfo, Resources, Set, Text, Time, stem_of};
use crate::scheduling::{Event, Settings};

/// A gang that begins to wait within this long of being cut short is the same job. It covers a slow exit and a
/// controller's back-off.
const COMEBACK: TimeDelta = TimeDelta::hours(1);

/// The runs of one job, of which all but the last were cut short.
struct Attempts<'a> {
    namespace: &'a str,
    first: &'a GangRunSpec,
    last: &'a GangRunSpec,
    longest: TimeDelta,
}

/// The jobs that were submitted in the period, and notes on what was supposed.
///
/// `runs` have their namespaces, and are in the order of their starts. `present` is the cluster now.
pub fn trace(
    present: Vec<Event>,
    settings: Settings,
    runs: &[(&str, &GangRunSpec)],
    period: &Range<Time>,
) -> anyhow::Result<(Trace, Vec<String>)> {
    let mut all = jobs_of(runs);
    let submissions = all.first().zip(all.last()).map(|(first, last)| [first, last].map(|it| it.first.submit_time));
    let Some([earliest, latest]) = submissions else { anyhow::bail!("no run has been recorded") };
    let first = all.iter().map(|job| job.first.submit_time).find(|submitted| period.contains(submitted));
    let start = first
        .with_context(|| format!("no job was submitted in that period; the records are of {earliest} to {latest}"))?;
    let is_carried_over = |job: &Attempts| job.first.submit_time < start && start < job.last.end_time;
    all.retain(|job| period.contains(&job.first.submit_time) || is_carried_over(job));
    SIMULATED_GANGS.check("the history", all.len()).map_err(anyhow::Error::msg)?;

    let mut notes = Vec::new();
    let oldest_end = runs.iter().map(|(_, run)| run.end_time).fold(limits::LAST_TIME, Time::min);
    if period.start > Time::UNIX_EPOCH && period.start < earliest {
        notes.push(format!("The period begins before the records, which have no run that ended before {oldest_end}."));
    }
    let carried_over = all.iter().filter(|job| is_carried_over(job)).count();
    if carried_over > 0 {
        notes.push(format!(
            "From before the period, and submitted at its start with what was left to run: {}.",
            counted(carried_over, "job")
        ));
    }
    let cluster = emptied(present, start, &mut notes);
    let mut trace = Trace {
        start,
        settings,
        cluster: Vec::new(),
        dra_devices: Resources::default(),
        departures: Vec::new(),
        jobs: Vec::new(),
        skipped: Vec::new(),
    };
    trace.extend(cluster);
    ensure!(trace.nodes().next().is_some(), "the cluster has no nodes");
    let core = trace.core();
    let mut pools = Pools::new(&core, trace.settings.schedulers[0].clone());
    let (mut taken, mut skipped) = (Set::default(), BTreeMap::new());
    for (index, job) in all.iter().enumerate() {
        // The simulator makes UIDs from names, so no two may be alike, even in different namespaces.
        let name = &job.last.pod_group;
        let name = if !name.contains('#') && taken.insert(name) { name.clone() } else { format!("{name}#{index}") };
        match job.arrival(&name, start, &mut pools) {
            Ok(job) => trace.jobs.push(job),
            Err(cause) => *skipped.entry(cause).or_default() += 1,
        }
    }
    let causes = || skipped.iter().map(|(cause, count)| format!("{count} with {cause}")).collect::<Vec<_>>().join(", ");
    ensure!(!trace.jobs.is_empty(), "no job can be replayed: {}", causes());
    trace.skipped = skipped.into_iter().collect();

    let unfinished = all.iter().filter(|job| !job.is_over()).count();
    if unfinished > 0 {
        notes.push(format!(
            "Not seen to finish, so given the length of the longest run: {}.",
            counted(unfinished, "job")
        ));
    }
    let is_gone = |queue: &&str| *queue != DEFAULT_QUEUE && core.ledger().queues().get(queue).is_none();
    let gone: BTreeSet<String> = trace.jobs.iter().map(Job::queue).filter(is_gone).map(Into::into).collect();
    if !gone.is_empty() {
        notes.push(format!(
            "Queues that are gone, whose jobs run in the default one: {}.",
            some_of(&Vec::from_iter(gone))
        ));
    }
    Ok((trace, notes))
}

/// In the order of submission.
fn jobs_of<'a>(runs: &[(&'a str, &'a GangRunSpec)]) -> Vec<Attempts<'a>> {
    let mut jobs: Vec<Attempts> = Vec::new();
    let mut cut_short: BTreeMap<_, usize> = BTreeMap::new();
    for &(namespace, run) in runs {
        let gang = (namespace, &run.pod_group, run.workload.as_ref().map(|it| (&it.kind, &it.name)));
        let length = run.end_time - run.start_time;
        let earlier = cut_short.remove(&gang).filter(|&index| run.submit_time <= jobs[index].last.end_time + COMEBACK);
        let index = earlier.unwrap_or_else(|| {
            jobs.push(Attempts { namespace, first: run, last: run, longest: length });
            jobs.len() - 1
        });
        jobs[index].last = run;
        jobs[index].longest = jobs[index].longest.max(length);
        if [EVICTED, RELEASED].contains(&&*run.outcome) {
            cut_short.insert(gang, index);
        }
    }
    jobs.sort_by_key(|job| job.first.submit_time);
    jobs
}

/// The cluster without its work, but for the pods outside gangs that run for good. The core knows of the runs that had
/// ended by `start`, and of no later one.
fn emptied(mut events: Vec<Event>, start: Time, notes: &mut Vec<String>) -> Vec<Event> {
    let stays = |pod: &PodInfo| pod.node.is_some() && pod.is_live() && pod.is_long_running() && pod.stamp.is_none();
    let (mut claimed, mut mended) = (Set::default(), Vec::new());
    for event in &mut events {
        match event {
            Event::Pod(pod) if stays(pod) => {
                (pod.declared, pod.bound_ungrouped) = (None, true);
                claimed.extend(pod.claims.iter().map(|claim| (pod.id.namespace.clone(), claim.clone())));
            }
            Event::Node(name, Some(node)) if node.taints.iter().any(trace::is_condition_taint) => {
                node.taints.retain(|taint| !trace::is_condition_taint(taint));
                mended.push(name.to_string());
            }
            _ => {}
        }
    }
    if !mended.is_empty() {
        notes.push(format!("Taken to be in service, though cordoned or unwell now: {}.", some_of(&mended)));
    }
    events.retain(|event| match event {
        Event::Pod(pod) => stays(pod),
        Event::Claim(namespace, claim, _) if claim.kind == ClaimKind::ResourceClaim => {
            claimed.contains(&(namespace.clone(), claim.clone()))
        }
        Event::Run(run, used) => {
            run.as_ref().map(|run| run.ended).or(used.as_ref().map(|used| used.to)).is_some_and(|end| end <= start)
        }
        Event::Group(_) | Event::DisruptionBudget(..) => false,
        _ => true,
    });
    events
}

impl Attempts<'_> {
    fn is_over(&self) -> bool {
        [SUCCEEDED, FAILED, DELETED].contains(&&*self.last.outcome)
    }

    /// An error is what the record has that rules it out.
    fn arrival(&self, name: &str, start: Time, pools: &mut Pools) -> Result<Job, &'static str> {
        let Self { first, last, .. } = self;
        let size = usize::try_from(last.members).ok().filter(|size| (1..=MEMBERS.most).contains(size));
        let size = size.ok_or("no usable size")?;
        if [&last.pod_group, &last.queue, &last.stem].iter().any(|name| name.len() > NAME.most) {
            return Err("too long a name");
        }
        let quorum = usize::try_from(last.min_member).unwrap_or(1).clamp(1, size);
        let declared = last.max_runtime.as_deref().map(duration::parse_delta).transpose();
        let spec = GangSpec {
            max_runtime: declared.map_err(|_| "a declared time that cannot be read")?.map(limits::runtime),
            queue: Some(last.queue.as_str().into()),
            queue_is_optional: true,
            ..GangSpec::quorum_of(quorum)
        };
        let named_after = last.workload.as_ref().map_or(&last.pod_group, |workload| &workload.name);
        let submitted = first.submit_time.max(start);
        let has_run = (start - last.start_time).max(TimeDelta::zero());
        let length = if self.is_over() { last.end_time - last.start_time } else { self.longest };
        let recorded = Recorded {
            spec,
            members: pools.members(last, size).ok_or("requests that cannot be read")?,
            priority: last.priority,
            stem: if last.stem.is_empty() { stem_of(named_after) } else { &last.stem }.into(),
            image: u64::from_str_radix(&last.image_hash, 16).unwrap_or(0),
            waited: (last.start_time - submitted).max(TimeDelta::zero()),
        };
        Ok(Job {
            key: trace::gang_key(&Text::from(self.namespace), name),
            submitted,
            runtime: Some(length - has_run),
            quorum,
            user: last.user.as_deref().map(Text::from),
            origin: Origin::Recorded(Box::new(recorded)),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decode::past_run;
    use crate::scheduling::model::{Labels, PODS};

    #[test]
    fn the_core_knows_a_replayed_job_as_its_record_does_and_no_run_that_is_yet_to_end() {
        let record = |day: u8| -> GangRunSpec {
            let time = |hour: u8| format!("2026-01-0{day}T0{hour}:00:00Z");
            let spec = json!({
                "podGroup": "group", "queue": "default", "user": "ada", "minMember": 2, "members": 2, "nodes": ["a"],
                "resources": {"cpu": "2"}, "memberResources": {"cpu": "1", "pods": "1"}, "outcome": SUCCEEDED,
                "submitTime": time(0), "startTime": time(1), "endTime": time(2), "stem": "train", "imageHash": "ff",
            });
            serde_json::from_value(spec).unwrap()
        };
        let (old, new) = (record(1), record(2));
        let [before, itself] = [&old, &new].map(|run| past_run(&"team".into(), &"id".into(), run).unwrap());
        let mut present = vec![trace::node("a", Resources::from_iter([("cpu", 4000), (PODS, 9)]), Labels::default())];
        present.extend([&before, &itself].map(|run| Event::Run(Some(Box::new(run.clone())), None)));
        let period = new.submit_time..limits::LAST_TIME;
        let (trace, _) = trace(present, Settings::default(), &[("team", &old), ("team", &new)], &period).unwrap();
        assert!(matches!(&trace.cluster[..], [Event::Node(..), Event::Run(Some(run), _)] if **run == before));

        let [job] = &trace.jobs[..] else { panic!("{} jobs", trace.jobs.len()) };
        let (mut core, (group, pods)) = (trace.core(), job.objects(0).unwrap());
        let pods = pods.into_iter().map(|pod| Event::Pod(Box::new(pod)));
        core.handle(pods.chain([Event::Group(Box::new(group))]), trace.start);
        assert_eq!(core.views().likeness(&job.key), Some(itself.likeness));

        let serving = GangRunSpec { end_time: new.end_time, ..old };
        let runs = [("team", &serving), ("team", &new)];
        let (both, notes) = super::trace(trace.cluster.clone(), Settings::default(), &runs, &period).unwrap();
        assert_eq!((both.jobs[0].submitted, both.jobs[0].runtime), (new.submit_time, Some(TimeDelta::hours(2))));
        assert!(notes[0].starts_with("From before the period"), "{notes:?}");
    }
}
