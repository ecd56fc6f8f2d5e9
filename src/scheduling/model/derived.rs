//! Gangs that follow from a pod's owners. The rule of each kind is outside the core, in `owners`.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use super::{Directives, Extras, Owner, PodInfo, Text, Uid, Workload};
use crate::api::layout::Layout;
use crate::api::names::ROLE_TOPOLOGY;

/// How many owners are followed from a pod. The longest real chain has four, one of which is a pod.
pub const LONGEST_CHAIN: usize = 6;

/// Puts the pods below one workload in gangs.
pub trait GangRule: Any + Debug + Send + Sync {
    /// `lead` is the pod in its chain of owners, or else the pod itself. An error says what is wrong with the workload.
    fn gang_of(&self, pod: &PodInfo, lead: &Uid) -> Result<Option<DerivedGang>, Text>;

    /// Whether the workload, while it is active, replaces this pod.
    fn replaces(&self, _pod: &PodInfo) -> bool {
        true
    }

    fn equals(&self, other: &dyn Any) -> bool;
}

impl PartialEq for dyn GangRule {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DerivedGang {
    pub name: Text,
    /// The pod's. Absent where the kind has no roles.
    pub role: Option<Text>,
    pub min_member: u32,
    pub layout: Option<Arc<Layout>>,
    /// From the templates of all its roles.
    pub extras: Extras,
    /// Where each attempt or revision is a new gang, what those have in common. Such a PodGroup goes with its last pod.
    pub series: Option<Text>,
    /// Another project's group would count pods that do not exist yet, or that are of another attempt.
    pub overrules_forms: bool,
    /// Other members tell more about the gang than this one does.
    pub is_tentative: bool,
    /// Those of the owner's other gangs.
    pub other_roles: Arc<[Text]>,
}

impl DerivedGang {
    /// What one `muster.dev/min-member` means for this gang. It may be meant for a larger gang of the same owner, and a
    /// gang with later members could reach a lower quorum only by waiting for pods that do not exist yet.
    pub fn quorum_for(&self, stated: u32) -> u32 {
        let has_later_members = self.layout.as_ref().is_some_and(|layout| !layout.later_members.is_empty());
        let least = if has_later_members { self.min_member } else { 0 };
        let most = if self.other_roles.is_empty() { u32::MAX } else { self.min_member };
        stated.clamp(least, most)
    }

    /// One `muster.dev/role-topology` speaks for all the gangs of an owner, and each PodGroup gets its share.
    pub fn drop_other_roles(&self, extras: &mut Extras) {
        let Some(hint) = extras.hints.get(ROLE_TOPOLOGY).filter(|_| !self.other_roles.is_empty()) else { return };
        let is_others = |role: &str| self.other_roles.iter().any(|other| **other == *role.trim());
        let own = hint.split(',').filter(|entry| !entry.split_once('=').is_some_and(|(role, _)| is_others(role)));
        match Vec::from_iter(own).join(",") {
            own if own.is_empty() => extras.hints.remove(ROLE_TOPOLOGY),
            own => extras.hints.insert(ROLE_TOPOLOGY, own.into()),
        };
    }
}

impl Extras {
    /// Adds the queue and the hints that it does not have yet.
    pub fn fill_from(&mut self, directives: &Directives) {
        let named = directives.queue.as_ref().filter(|it| !it.is_optional);
        self.queue = self.queue.take().or_else(|| named.map(|it| it.name.clone()));
        for (key, text) in &directives.hints {
            self.hints.entry(key).or_insert_with(|| text.clone());
        }
    }
}

/// A pod's owners, from the nearest.
pub trait Chain<'a>: Iterator<Item = &'a Workload> + Clone {
    /// What the outermost owner with `muster.dev/gang` says.
    fn switch(self) -> Option<bool> {
        self.filter_map(|owner| owner.switch).last()
    }

    /// The gang by the outermost rule, and the owner that has the rule. It does not look at the switch.
    fn derive(self, pod: &PodInfo) -> Result<Option<(&'a Workload, DerivedGang)>, Text> {
        let rules = self.clone().filter_map(|owner| Some((owner, owner.rule.as_ref()?)));
        let Some((owner, rule)) = rules.last() else { return Ok(None) };
        let lead = self.into_iter().find(|owner| owner.id.is_pod()).map_or(&pod.id.uid, |lead| &lead.id.uid);
        Ok(rule.gang_of(pod, lead)?.map(|gang| (owner, gang)))
    }
}

impl<'a, T: Iterator<Item = &'a Workload> + Clone> Chain<'a> for T {}

/// Whether gangs are derived where no owner says. `annotated` is what the Namespace says.
pub fn derives_by_default(namespace: &str, annotated: Option<bool>, auto_gangs: bool) -> bool {
    // What a cluster needs in order to work must not wait for Muster.
    annotated.unwrap_or(auto_gangs && namespace != "kube-system")
}

impl Workload {
    /// A pod as a link in the chain of those that it owns.
    pub fn of_lead(pod: &PodInfo) -> Self {
        let (uid, name) = (pod.id.uid.clone(), pod.id.name.clone());
        Self {
            id: Owner { uid, api_version: "v1".into(), kind: "Pod".into(), name, controller: true },
            controller: pod.controller().cloned(),
            declared: None,
            width: None,
            deadline: None,
            directives: None,
            is_active: true,
            switch: None,
            rule: None,
            outcome: None,
            standstill: None,
        }
    }
}
