//! A snapshot as a trace: the cluster goes on from where it was, and nothing new is submitted.

use chrono::TimeDelta;

use super::trace::{Job, Origin, Trace, dra_devices, pod_key};
use crate::api::limits;
use crate::scheduling::model::{Declaration, GangKey, GangSpec, Map, PodInfo, PodRef, Time, Uid};
use crate::scheduling::{Core, Event, Settings};

/// Work runs for its declared time, or else for `assumed`. What a ReplicaSet or the like owns runs for good.
pub fn trace(mut cluster: Vec<Event>, settings: Settings, taken: Time, assumed: TimeDelta) -> Trace {
    cluster.extend(later_members(&cluster, &settings, taken));
    let mut pods: Map<Uid, &PodInfo> = Map::default();
    let mut specs: Map<&Uid, &GangSpec> = Map::default();
    for event in &cluster {
        match event {
            Event::Pod(pod) if pod.is_live() => {
                pods.insert(pod.id.uid.clone(), pod);
            }
            Event::Group(group) => {
                if let Ok(spec) = &group.spec {
                    specs.insert(&group.uid, spec);
                }
            }
            _ => {}
        }
    }
    // Only the core can say which gang a pod is in.
    let mut core = Core::new(Settings { simulates_claims: true, ..settings.clone() });
    core.handle(cluster.iter().cloned().chain([Event::Synced]), taken);
    let mut jobs = Vec::new();
    for (key, mut members) in core.views().memberships() {
        let Some(view) = core.views().gang(key) else { continue };
        let Some((group, _)) = view.group else { continue };
        members.sort();
        // The core's copies have the shapes that their claims give them.
        members.retain(|uid| pods.remove(uid).is_some());
        let members: Vec<PodInfo> = members.iter().filter_map(|uid| core.views().known_pod(uid).cloned()).collect();
        if members.is_empty() {
            continue;
        }
        let declared = specs.get(&group).and_then(|spec| spec.max_runtime);
        let began = members.iter().filter_map(|pod| Time::from_timestamp_millis(pod.stamp.as_ref()?.attempt)).min();
        let succeeded: usize = view.history.successes.values().sum();
        let quorum = view.min_member.saturating_sub(succeeded).max(1);
        let bound = members.iter().filter(|pod| pod.node.is_some()).count();
        let since = (bound >= quorum).then(|| began.filter(|_| declared.is_some()).unwrap_or(taken));
        let runtime = (!members.iter().all(PodInfo::is_long_running)).then(|| declared.unwrap_or(assumed));
        let user = members[0].user.clone();
        let origin = Origin::Present { group, pods: members, since, queue: view.queue };
        jobs.push(Job { key: key.clone(), submitted: taken, runtime, quorum, user, origin });
    }
    let is_ours = |pod: &&PodInfo| settings.schedulers.contains(&pod.shape.scheduler);
    for pod in core.views().known_pods().filter(is_ours) {
        let Some(queue) = core.views().queue_of_pod(&pod.id.uid) else { continue };
        if pods.remove(&pod.id.uid).is_some() {
            let (group, since) = (pod.id.uid.clone(), pod.node.as_ref().map(|_| taken));
            jobs.push(Job {
                key: pod_key(&pod.id.namespace, &pod.id.name),
                submitted: taken,
                runtime: (!pod.is_long_running()).then_some(assumed),
                quorum: 1,
                user: pod.user.clone(),
                origin: Origin::Present { group, pods: vec![pod.clone()], since, queue: queue.clone() },
            });
        }
    }
    jobs.sort_by(|one, other| one.key.cmp(&other.key));
    let finite = pods.into_values().filter(|pod| !pod.is_long_running());
    let departures = finite.map(|pod| (limits::after(taken, assumed), pod.id.uid.clone())).collect();
    Trace { dra_devices: dra_devices(&core), start: taken, settings, cluster, departures, jobs, skipped: Vec::new() }
}

/// The members that gangs have yet to create, as pods that exist. Their room is taken with the first stage either way.
fn later_members(cluster: &[Event], settings: &Settings, taken: Time) -> Vec<Event> {
    let is_staged = |spec: &GangSpec| !spec.later_members.is_empty();
    if !cluster.iter().any(|event| matches!(event, Event::Group(group) if group.spec.as_ref().is_ok_and(is_staged))) {
        return Vec::new();
    }
    let mut core = Core::new(Settings { simulates_claims: true, ..settings.clone() });
    core.handle(cluster.iter().cloned().chain([Event::Synced]), taken);
    let mut keys: Vec<&GangKey> = core.views().known_gangs().collect();
    keys.sort();
    let later =
        keys.into_iter().flat_map(|key| core.views().later_members(key).into_iter().map(move |it| (key, it.pod)));
    let created = later.map(|(key, placeholder)| {
        let name = format!("{}-{}", key.name, placeholder.id.name);
        let uid = format!("later-{}-{name}", key.namespace).into();
        let declared = Declaration { group: Some((key.api, key.name.clone())), ..Declaration::default() };
        Event::Pod(Box::new(PodInfo {
            id: PodRef { namespace: key.namespace.clone(), name: name.into(), uid },
            created: taken,
            declared: Some(Box::new(declared)),
            ..placeholder.clone()
        }))
    });
    created.collect()
}
