//! Rollouts that wait for a gang which waits for them.

use std::collections::{BTreeMap, BTreeSet};

use super::Views;
use crate::scheduling::model::{Owner, PodRef, Text};

/// Set by the controllers of StatefulSets and Deployments on each pod.
const REVISIONS: [&str; 2] = ["controller-revision-hash", "pod-template-hash"];

/// A StatefulSet or a Deployment whose members are of several revisions, in gangs that lack their quorum.
#[derive(Clone, Debug, PartialEq)]
pub struct MixedRevisions {
    pub workload: Owner,
    pub members: Vec<RevisedMember>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RevisedMember {
    pub pod: PodRef,
    pub revision: Text,
    /// The name of its StatefulSet or ReplicaSet.
    pub controller: Text,
    pub is_bound: bool,
}

impl Views<'_> {
    /// Those of which no gang is starting.
    pub fn mixed_revisions(self) -> Vec<MixedRevisions> {
        let (mut by_workload, mut starting) = (BTreeMap::<&Owner, Vec<RevisedMember>>::new(), BTreeSet::new());
        for (key, gang) in self.state.gangs().filter(|(key, _)| !key.is_stand_in() && !self.state.is_stale()) {
            let first = gang.pending().iter().next().map(|uid| &self.state.pod(uid).info);
            if !first.is_some_and(|pod| pod.is_long_running()) || self.state.quorum(key).is_met() {
                continue;
            }
            for pod in gang.live_members().map(|uid| self.state.pod(uid)).filter(|pod| pod.ours) {
                let info = &pod.info;
                let revision = REVISIONS.into_iter().find_map(|label| info.labels.get(label));
                let (Some(workload), Some(controller), Some(revision)) =
                    (self.state.workload_of(info), info.controller(), revision)
                else {
                    continue;
                };
                starting.extend(pod.assignment.as_ref().map(|_| workload));
                by_workload.entry(workload).or_default().push(RevisedMember {
                    pod: info.id.clone(),
                    revision: revision.clone(),
                    controller: controller.name.clone(),
                    is_bound: info.node.is_some(),
                });
            }
        }
        by_workload.retain(|workload, members| {
            !starting.contains(workload) && members.iter().any(|it| it.revision != members[0].revision)
        });
        by_workload.values_mut().for_each(|members| members.sort());
        by_workload
            .into_iter()
            .map(|(workload, members)| MixedRevisions { workload: workload.clone(), members })
            .collect()
    }
}
