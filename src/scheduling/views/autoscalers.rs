//! What autoscalers should be told, for the writers, the metrics and the dashboard.

use std::collections::BTreeMap;

use super::Views;
use crate::scheduling::model::{GangKey, PodEdit, RequestDraft, Text, Uid};

/// How the ProvisioningRequests differ from what the gangs need.
pub struct RequestChanges {
    /// By namespace and name, each with its UID.
    pub delete: Vec<((Text, Text), Uid)>,
    pub create: Vec<RequestDraft>,
    pub keep: Vec<(Text, Text)>,
}

impl<'a> Views<'a> {
    /// Absent while what the core knows may be out of date.
    pub fn request_changes(self) -> Option<RequestChanges> {
        let requests = || self.autoscaling.requests();
        (!self.state.is_stale()).then(|| RequestChanges {
            delete: requests().filter(|it| it.2).map(|(id, request, _)| (id.clone(), request.uid.clone())).collect(),
            create: self.autoscaling.drafts().cloned().collect(),
            keep: requests().filter(|it| !it.2).map(|(id, ..)| id.clone()).collect(),
        })
    }

    /// Takes a pass over the gangs and the pods that wait.
    pub fn edits_of_waiting_pods(self) -> Vec<PodEdit> {
        let pending = self.state.gangs().flat_map(|(key, gang)| gang.pending().iter().map(move |uid| (key, uid)));
        let pods = pending.map(|(key, uid)| (key, self.state.pod(uid)));
        // A member above the quorum is in its stand-in too.
        let once = pods.filter(|(key, pod)| key.is_stand_in() == pod.has_stand_in);
        once.filter_map(|(_, pod)| self.autoscaling.pod_edit(self.state, pod)).collect()
    }

    /// Takes a pass over every pod.
    pub fn edits_of_all_pods(self) -> Vec<PodEdit> {
        self.state.pods().filter_map(|pod| self.autoscaling.pod_edit(self.state, pod)).collect()
    }

    pub fn edit_of_pod(self, uid: &Uid) -> Option<PodEdit> {
        self.autoscaling.pod_edit(self.state, self.state.find_pod(uid)?)
    }

    pub fn hides_refusal(self, uid: &Uid) -> bool {
        self.autoscaling.hides_refusal(self.state, uid)
    }

    /// The nodes to keep from scale-down, each with a gang that it is kept for.
    pub fn kept_nodes(self) -> BTreeMap<&'a Text, &'a GangKey> {
        self.autoscaling.kept_nodes(self.state)
    }
}
