//! Gangs that follow from owners, as the commands see them: what one is made of, and who is above or below an object.

use std::collections::BTreeMap;

use serde::Serialize;

use super::replay::Replay;
use crate::api::owners::{leads_pods, owner_resource};
use crate::json::{items, text};
use crate::k8s::Resource;
use crate::scheduling::Event;
use crate::scheduling::model::{Chain, GangKey, LONGEST_CHAIN, Map, Owner, PodInfo, Uid, Workload, derives_by_default};
use crate::snapshot::{Object, Snapshot};

/// The owner that a gang follows from, and what it needs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DerivedFrom {
    pub kind: String,
    pub name: String,
    pub min_member: usize,
    /// The members that each innermost part needs.
    pub parts: BTreeMap<String, usize>,
    /// The names of the sets of members that are created only once others are bound or ready.
    pub later_members: Vec<String>,
}

impl DerivedFrom {
    pub(super) fn of(replay: &Replay, key: &GangKey) -> Option<Self> {
        let views = replay.core().views();
        let (owner, group) = (views.derived_from(key)?, views.group_of(key)?);
        let spec = group.spec.as_ref().ok()?;
        let parts = spec.parts.iter().flat_map(|parts| {
            let innermost =
                parts.list().iter().enumerate().filter(|(index, _)| parts.children(Some(*index)).is_empty());
            innermost.map(|(index, part)| (part.name.to_string(), parts.size(index)))
        });
        let layout = group.implicit.as_ref().and_then(|draft| draft.layout.as_ref());
        Some(Self {
            kind: owner.kind.to_string(),
            name: owner.name.to_string(),
            min_member: spec.min_member,
            parts: parts.collect(),
            later_members: layout.iter().flat_map(|it| &it.later_members).map(|it| it.name.clone()).collect(),
        })
    }
}

/// Owners by their UIDs, for following a pod's chain without a core.
#[derive(Default)]
pub(super) struct Lineage(Map<Uid, Workload>);

impl Lineage {
    pub fn add(&mut self, event: &Event) {
        let workload = match event {
            Event::Workload(workload) => workload.clone(),
            Event::Pod(pod) if leads_pods(|key| pod.labels.get(key).map(|it| &**it)) => Workload::of_lead(pod),
            _ => return,
        };
        self.0.insert(workload.id.uid.clone(), workload);
    }

    fn of<'a>(&'a self, pod: &'a PodInfo) -> impl Chain<'a> {
        let find = move |owner: Option<&Owner>| self.0.get(&owner?.uid);
        std::iter::successors(find(pod.controller()), move |it| find(it.controller.as_ref())).take(LONGEST_CHAIN)
    }

    /// Whether gangs are derived for the pod. Absent if its owners imply none anyway.
    pub fn is_switched_on(&self, snapshot: &Snapshot, pod: &PodInfo) -> Option<bool> {
        let by_default = || {
            let namespace = snapshot.all(Resource::NAMESPACE).find(|it| *it.name == *pod.id.namespace);
            let annotated = match namespace.and_then(|it| it.event().ok()?) {
                Some(Event::Namespace(.., switch)) => switch,
                _ => None,
            };
            derives_by_default(&pod.id.namespace, annotated, snapshot.has_auto_gangs())
        };
        (!matches!(self.of(pod).derive(pod), Ok(None))).then(|| self.of(pod).switch().unwrap_or_else(by_default))
    }

    /// Whether an operator's object above the pod names its group in Muster's keys.
    pub fn names_a_group(&self, pod: &PodInfo) -> bool {
        let declared = self.of(pod).filter(|it| it.id.is_operators()).filter_map(|it| it.declared.as_ref());
        declared.into_iter().any(|it| !it.is_foreign && it.group.is_some())
    }

    /// The outermost owner of a pod that is in the derived gang of this name.
    pub fn top_of<'a>(&'a self, pod: &'a PodInfo, gang: &str) -> Option<&'a Owner> {
        self.of(pod).derive(pod).ok()?.filter(|(_, derived)| *derived.name == *gang)?;
        self.of(pod).filter(|it| it.id.can_declare()).last().map(|top| &top.id)
    }
}

/// Whether the object can own pods: as a workload, or as a pod that leads others.
pub(super) fn may_own(object: &Object) -> bool {
    let leads = || {
        let pod = object.value();
        leads_pods(|key| pod["metadata"]["labels"][key].as_str())
    };
    owner_resource(object.resource.api_version, object.resource.kind).is_some()
        || object.resource == Resource::POD && leads()
}

/// The kinds and names of the owners below this one, at any depth.
pub(super) fn owners_below(
    snapshot: &Snapshot,
    namespace: &str,
    kind: &str,
    name: &str,
) -> Vec<(&'static str, String)> {
    let mut children: BTreeMap<(String, String), Vec<&Object>> = BTreeMap::new();
    for object in snapshot.objects.iter().filter(|it| it.namespace == namespace && may_own(it)) {
        for owner in items(&object.value()["metadata"]["ownerReferences"]) {
            children.entry((text(&owner["kind"]).into(), text(&owner["name"]).into())).or_default().push(object);
        }
    }
    let (mut found, mut next) = (Vec::new(), vec![(kind.to_owned(), name.to_owned())]);
    while let Some(owner) = next.pop() {
        for child in children.remove(&owner).unwrap_or_default() {
            found.push((child.resource.kind, child.name.clone()));
            next.push((child.resource.kind.to_owned(), child.name.clone()));
        }
    }
    found
}
