//! Taking bound pods off their nodes: the members of a commit that was cut short, and the victims of an eviction.
//!
//! A whole gang is evicted in two steps. Every member is marked, and only when the watch shows all the marks is any
//! deleted. Whoever finds a marked member finishes the job, so a crash cannot leave part of the gang running.

use super::pods::{REWRITE, Removal, Step};
use super::{Cause, Core, Effect, Timer};
use crate::scheduling::Reason;
use crate::scheduling::gang::{Gang, REPLACEMENT_GRACE, Standing};
use crate::scheduling::model::{GangKey, PodInfo, Text, Time, Uid};

impl Core {
    fn provisional<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a PodInfo> {
        let any = gang.run.newest_stamp > gang.run.history.committed;
        let bound = any.then(|| gang.bound_members()).into_iter().flatten();
        bound.map(|uid| &*self.pods[uid].info).filter(|pod| gang.is_provisional(pod))
    }

    /// When the members of a commit that was cut short are released, if the gang has any.
    pub(super) fn release_deadline(&self, gang: &Gang) -> Option<Time> {
        let began = self.provisional(gang).filter_map(|pod| gang.stamp_of(pod)).min()?;
        Some(Time::from_timestamp_millis(began)? + gang.spec()?.max_schedule_time)
    }

    /// For a gang that has just been found unable to go on.
    pub(super) fn release_if_overdue(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        if self.stale {
            return;
        }
        if self.release_deadline(gang).is_some_and(|deadline| deadline <= self.now) {
            let why = gang.reason.as_ref().map(Reason::to_string).unwrap_or_default();
            self.back_off(key);
            self.release_provisional(key, &why);
        } else if gang.spec().is_some_and(|spec| spec.release_when_broken)
            && gang.run.loss.as_ref().is_some_and(|loss| loss.since + REPLACEMENT_GRACE <= self.now)
        {
            let why: Text = format!("gang {key} lost members that could not be replaced").into();
            let survivors: Vec<Uid> = gang.bound_members().cloned().collect();
            survivors.iter().for_each(|uid| self.remove(uid, Step::Alone(Cause::Released), why.clone()));
        }
    }

    pub(super) fn release_provisional(&mut self, key: &GangKey, why: &str) {
        let gang = &self.gangs[key];
        if !self.has_quorum(gang) {
            let why: Text = format!("gang {key} could not start whole: {why}").into();
            let members: Vec<Uid> = self.provisional(gang).map(|pod| pod.id.uid.clone()).collect();
            members.iter().for_each(|uid| self.remove(uid, Step::Alone(Cause::Released), why.clone()));
        }
    }

    pub(super) fn evict_pod(&mut self, uid: &Uid, why: Text) {
        if self.pods[uid].releasing.is_none() {
            self.remove(uid, Step::Alone(Cause::Preempted), why);
        }
    }

    pub(super) fn evict_gang(&mut self, key: &GangKey, why: Text) {
        let gang = self.gang_mut(key);
        (gang.evicting, gang.run.evicted) = (Some(why.clone()), Some(why.clone()));
        let members: Vec<Uid> = gang.bound_members().cloned().collect();
        members.iter().for_each(|uid| self.remove(uid, Step::Mark, why.clone()));
    }

    /// Moves a gang's eviction on. Returns why it is being evicted, until every member has been deleted.
    pub(super) fn advance_eviction(&mut self, key: &GangKey) -> Option<Text> {
        let why = self.gangs[key].evicting.clone()?;
        self.evict_gang(key, why.clone());
        let gang = &self.gangs[key];
        let live = gang.members().keys().map(|uid| &self.pods[uid]).filter(|pod| pod.info.is_live());
        let going: Vec<_> = live.filter_map(|pod| Some((&pod.info, pod.releasing.as_ref()?.step))).collect();
        let settled = gang.count(Standing::Flying) == 0;
        if going.is_empty() && settled {
            self.gang_mut(key).evicting = None;
            return None;
        }
        let marking = going.iter().filter(|(_, step)| *step == Step::Mark);
        if settled && marking.clone().all(|(pod, _)| pod.evicted.is_some()) {
            let marked: Vec<Uid> = marking.map(|(pod, _)| pod.id.uid.clone()).collect();
            marked.iter().for_each(|uid| self.remove(uid, Step::Delete, why.clone()));
        }
        Some(why)
    }

    fn remove(&mut self, uid: &Uid, step: Step, why: Text) {
        let now = self.now;
        let pod = self.pod_mut(uid);
        let since = pod.releasing.as_ref().map_or(now, |removal| removal.since);
        pod.releasing = Some(Removal { step, why, since });
        self.write_removal(uid);
        self.sync(uid, None);
    }

    /// Sends the write for a pod's removal. Its timer sends it again until the watch shows it.
    pub(super) fn write_removal(&mut self, uid: &Uid) {
        let known = &self.pods[uid];
        let Some(Removal { step, why, .. }) = known.releasing.clone() else { return };
        let pod = known.info.id.clone();
        self.effects.extend(match step {
            Step::Alone(cause) => Some(Effect::Release { pod, cause, why }),
            Step::Mark => known.info.evicted.is_none().then_some(Effect::Mark { pod, why }),
            Step::Delete => Some(Effect::Delete { pod }),
        });
        self.timers.set(Timer::Pod(uid.clone()), Some(self.now + REWRITE));
    }
}
