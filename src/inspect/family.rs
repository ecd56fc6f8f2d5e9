//! Pods, PodGroups and workloads as objects: what is written on each, and who owns it.

use serde_json::Value;

use super::replay::{Replay, Scenario};
use crate::api::owners::owner_resource;
use crate::api::resources::is_group_kind;
use crate::api::{limits, names};
use crate::json::{items, non_empty, text};
use crate::k8s::Resource;
use crate::scheduling::model::{GangKey, LONGEST_CHAIN, Labels, Map, Owner, PodInfo, Set, Time, Uid};
use crate::snapshot::{Object, Snapshot};
use crate::{owners, workloads};

pub struct Relative {
    pub id: Owner,
    pub resource: Resource,
    pub namespace: String,
    pub created: Option<Time>,
    pub labels: Labels,
    pub user: Option<String>,
    /// It has `muster.dev/hold`, set to true.
    pub holds: bool,
    pub is_suspended: bool,
    /// Its controller comes first.
    pub owners: Vec<Owner>,
}

pub struct Family<'a> {
    by_uid: Map<Uid, Relative>,
    /// As they are in the snapshot.
    members: Map<&'a GangKey, Vec<&'a PodInfo>>,
    replay: &'a Replay,
}

/// The resource of an owner whose kind Muster knows.
pub fn resource_of(owner: &Owner) -> Option<Resource> {
    let own = workloads::kind(&owner.kind).map(|kind| kind.resource).filter(|it| *it.api_version == *owner.api_version);
    own.or_else(|| owner_resource(&owner.api_version, &owner.kind)).or(owner.is_pod().then_some(Resource::POD))
}

/// Whether Muster itself runs workloads of this kind.
pub fn is_musters(owner: &Owner) -> bool {
    workloads::kind(&owner.kind).is_some_and(|kind| *kind.resource.api_version == *owner.api_version)
}

impl Relative {
    pub fn of(resource: Resource, object: &Value) -> Self {
        let (meta, field) = (&object["metadata"], |of: &Value, key: &str| text(&of[key]).into());
        let owner = |it: &Value| Owner {
            uid: text(&it["uid"]).into(),
            api_version: field(it, "apiVersion"),
            kind: field(it, "kind"),
            name: field(it, "name"),
            controller: it["controller"] == true,
        };
        let mut owners: Vec<Owner> = items(&meta["ownerReferences"]).iter().map(owner).collect();
        owners.sort_by_key(|owner| !owner.controller);
        let labels = meta["labels"].as_object().into_iter().flatten();
        Self {
            id: Owner { api_version: resource.api_version.into(), kind: resource.kind.into(), ..owner(meta) },
            resource,
            namespace: text(&meta["namespace"]).to_owned(),
            created: text(&meta["creationTimestamp"]).parse().ok().map(limits::time),
            labels: labels.map(|(key, value)| (&**key, text(value))).collect(),
            user: non_empty(&meta["annotations"][names::USER]).map(Into::into),
            holds: text(&meta["annotations"][names::HOLD]).trim() == "true",
            is_suspended: owners::is_suspended(object),
            owners,
        }
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.first().filter(|owner| owner.controller)
    }
}

impl<'a> Family<'a> {
    /// Of one namespace, or of all. `replay` is of `scenario`, and that of `snapshot`.
    pub fn of(snapshot: &Snapshot, scenario: &'a Scenario, replay: &'a Replay, namespace: Option<&str>) -> Self {
        let is_here = |own: &str| namespace.is_none_or(|name| own == name);
        let is_kin = |Object { resource, .. }: &Object| {
            *resource == Resource::POD
                || is_group_kind(resource.kind)
                || workloads::kind(resource.kind).is_some()
                || owner_resource(resource.api_version, resource.kind).is_some()
        };
        let kin = snapshot.objects.iter().filter(|object| is_here(&object.namespace) && is_kin(object));
        let by_uid = kin.map(|it| Relative::of(it.resource, &it.value())).map(|it| (it.id.uid.clone(), it)).collect();
        let mut members: Map<_, Vec<_>> = Map::default();
        for pod in scenario.pods().filter(|pod| is_here(&pod.id.namespace)) {
            if let Some(key) = replay.core().views().gang_of(&pod.id.uid) {
                members.entry(key).or_default().push(pod);
            }
        }
        Self { by_uid, members, replay }
    }

    pub fn add(&mut self, relative: Relative) {
        self.by_uid.insert(relative.id.uid.clone(), relative);
    }

    pub fn get(&self, uid: &Uid) -> Option<&Relative> {
        self.by_uid.get(uid)
    }

    pub fn all(&self) -> impl Iterator<Item = &Relative> {
        self.by_uid.values()
    }

    pub fn members(&self, key: &GangKey) -> &[&'a PodInfo] {
        self.members.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn group(&self, key: &GangKey) -> Option<&Relative> {
        self.get(&self.replay.core().views().group_of(key)?.uid)
    }

    /// The object and its controllers, from the nearest, as far as they could be read.
    pub fn line(&self, uid: &Uid) -> impl Iterator<Item = &Relative> {
        std::iter::successors(self.get(uid), |it| self.get(&it.controller()?.uid)).take(LONGEST_CHAIN + 1)
    }

    /// The gang's PodGroup, its members, and whatever owns those, each once.
    pub fn of_gang(&self, key: &GangKey) -> Vec<&Relative> {
        let group = self.group(key);
        let of_group = group.into_iter().flat_map(|group| [&group.id].into_iter().chain(&group.owners));
        let starts = of_group.map(|it| &it.uid).chain(self.members(key).iter().map(|pod| &pod.id.uid));
        let mut seen = Set::default();
        starts.flat_map(|uid| self.line(uid)).filter(|it| seen.insert(&it.id.uid)).collect()
    }

    /// Whether this is the gang's PodGroup, one of its members, or an owner of those.
    pub fn is_of_gang(&self, uid: &Uid, key: &GangKey) -> bool {
        self.of_gang(key).iter().any(|it| it.id.uid == *uid || it.owners.iter().any(|owner| owner.uid == *uid))
    }
}
