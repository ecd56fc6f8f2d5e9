//! What a gang has in common with earlier runs.

use std::collections::BTreeSet;

use super::ClusterState;
use crate::scheduling::model::{GangKey, Likeness, Owner, PodInfo, Resources, Set, Text, stem_of, user_or_namespace};

impl ClusterState {
    /// From the members that have not ended. Absent if there are none.
    pub fn likeness(&self, key: &GangKey) -> Option<Likeness> {
        self.likeness_of(key, &Vec::from_iter(self.gang(key).live_members().map(|uid| &*self.pod(uid).info)))
    }

    /// From these members. Absent if there are none, or the gang has gone.
    pub fn likeness_of(&self, key: &GangKey, pods: &[&PodInfo]) -> Option<Likeness> {
        let (gang, members) = (self.find_gang(key)?, || pods.iter().copied());
        let first = members().min_by_key(|pod| (pod.created, &pod.id.name))?;
        let mut largest = Resources::default();
        let later = || gang.spec().into_iter().flat_map(|spec| &spec.later_members).map(|set| &*set.template);
        let shapes: Set<_> = members().chain(later()).map(|pod| &pod.shape).collect();
        shapes.into_iter().for_each(|shape| largest.raise_to(&shape.requests));
        let images: BTreeSet<u64> = members().chain(later()).map(|pod| pod.image).filter(|image| *image != 0).collect();
        Some(Likeness {
            namespace: key.namespace.clone(),
            user: self.user_of(first),
            stem: stem_of(self.workload_of(first).map_or(&key.name, |owner| &owner.name)).into(),
            image: images.into_iter().fold(0, u64::wrapping_add),
            queue: gang.effective.queue.clone(),
            quorum: gang.spec().map(|spec| spec.min_member).or(gang.admitted().map(|it| it.quorum)).unwrap_or(1),
            largest,
        })
    }

    /// The outermost of the pod's owners that Muster knows of.
    pub fn workload_of<'a>(&'a self, pod: &'a PodInfo) -> Option<&'a Owner> {
        let outermost = self.owners.chain_of(pod).ok().and_then(|chain| chain.first().copied());
        outermost.map(|workload| &workload.id).or(pod.controller())
    }

    /// The webhook does not see the pods of other schedulers.
    pub(super) fn charged_user(&self, pod: &PodInfo, ours: bool) -> Text {
        user_or_namespace(pod.user.as_deref().filter(|_| ours && self.believes_users), &pod.id.namespace)
    }

    /// Only the pod's own annotation counts, since anyone may write an owner reference. The webhook has checked that.
    pub fn user_of(&self, pod: &PodInfo) -> Option<Text> {
        pod.user.clone().filter(|_| self.believes_users)
    }
}
