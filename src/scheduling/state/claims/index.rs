//! The claims and the objects behind them, and which pods name each claim.

use std::collections::BTreeSet;

use crate::scheduling::model::{
    ClaimKind, ClaimObject, ClaimRef, ClaimSpec, Map, PodInfo, ResourceClaim, Set, Shared, StorageClass, Text, Uid,
    Volume, VolumeAttachment, VolumeClaim,
};

/// A namespace, which is empty for a kind that has none, and an object in it.
pub type ClaimId = (Text, ClaimRef);

#[derive(Default)]
pub struct ClaimIndex {
    /// The kinds of which every object is known.
    listed: Set<ClaimKind>,
    /// The truth, with each pod's list of claims. The rest index them.
    objects: Map<ClaimId, ClaimObject>,
    users: Map<ClaimId, Users>,
    /// By pod: the claims that kube-scheduler has made for its extended resources. The pod does not name them.
    extended: BTreeSet<(Uid, ClaimId)>,
    /// The names of a volume, a node and the VolumeAttachment between them.
    attachments: BTreeSet<(Text, Text, Text)>,
    /// On how many nodes each driver has an attach limit.
    limited_drivers: Map<Text, usize>,
}

/// Most claims have one user, and a set costs several times its UID.
enum Users {
    One(Uid),
    Many(Box<Set<Uid>>),
}

macro_rules! getters {
    ($($name:ident: $variant:ident -> $type:ty;)*) => {
        $(pub fn $name(&self, id: &ClaimId) -> Option<&$type> {
            let ClaimObject::$variant(object) = self.objects.get(id)? else { return None };
            Some(object)
        })*
    };
}

pub fn cluster_wide(kind: ClaimKind, name: &Text) -> ClaimId {
    (Text::default(), ClaimRef { kind, name: name.clone() })
}

/// The object that a pod's claim refers to.
pub fn id_of(namespace: &Text, claim: &ClaimRef) -> ClaimId {
    let kind = if claim.kind == ClaimKind::EphemeralVolume { ClaimKind::PersistentVolumeClaim } else { claim.kind };
    (namespace.clone(), ClaimRef { kind, name: claim.name.clone() })
}

impl ClaimIndex {
    getters! {
        volume_claim: VolumeClaim -> VolumeClaim;
        volume: Volume -> Volume;
        storage_class: StorageClass -> StorageClass;
        attach_limits: AttachLimits -> [(Text, usize)];
        attachment: VolumeAttachment -> VolumeAttachment;
        resource_claim: ResourceClaim -> ResourceClaim;
        template: Template -> Shared<ClaimSpec>;
    }

    pub fn get(&self, id: &ClaimId) -> Option<&ClaimObject> {
        self.objects.get(id)
    }

    pub fn objects(&self) -> impl Iterator<Item = (&ClaimId, &ClaimObject)> {
        self.objects.iter()
    }

    /// Returns the object as it was.
    pub fn set(&mut self, id: &ClaimId, object: Option<ClaimObject>) -> Option<ClaimObject> {
        let old = self.objects.remove(id);
        for (object, is_added) in [(&old, false), (&object, true)] {
            object.iter().for_each(|object| self.index(id, object, is_added));
        }
        self.objects.extend(object.map(|object| (id.clone(), object)));
        old
    }

    pub fn set_version(&mut self, id: &ClaimId, version: Text) {
        if let Some(ClaimObject::ResourceClaim(claim)) = self.objects.get_mut(id) {
            claim.resource_version = version;
        }
    }

    /// Returns whether that is news.
    pub fn set_listed(&mut self, kind: ClaimKind, is_listed: bool) -> bool {
        if is_listed { self.listed.insert(kind) } else { self.listed.remove(&kind) }
    }

    pub fn are_listed(&self, kinds: &[ClaimKind]) -> bool {
        kinds.iter().all(|kind| self.listed.contains(kind))
    }

    /// What the pod names, unless it has ended, and what kube-scheduler has made for it.
    pub fn claims_of<'a>(&'a self, pod: &'a PodInfo) -> impl Iterator<Item = ClaimId> {
        named_by(pod).chain(self.extended_claims_of(&pod.id.uid).cloned())
    }

    pub fn extended_claims_of<'a>(&'a self, pod: &'a Uid) -> impl Iterator<Item = &'a ClaimId> {
        let first = || (pod.clone(), cluster_wide(ClaimKind::PersistentVolumeClaim, &Text::default()));
        let from = (!self.extended.is_empty()).then(|| self.extended.range(first()..));
        from.into_iter().flatten().take_while(move |(owner, _)| owner == pod).map(|(_, id)| id)
    }

    /// The owner of a claim for extended resources is among them, whether or not that pod exists.
    pub fn users(&self, id: &ClaimId) -> impl Iterator<Item = &Uid> + use<'_> {
        let (one, many) = match self.users.get(id) {
            Some(Users::One(uid)) => (Some(uid), None),
            Some(Users::Many(uids)) => (None, Some(uids.iter())),
            None => (None, None),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub fn is_user(&self, id: &ClaimId, pod: &Uid) -> bool {
        self.users.get(id).is_some_and(|users| match users {
            Users::One(uid) => uid == pod,
            Users::Many(uids) => uids.contains(pod),
        })
    }

    pub fn is_shared(&self, id: &ClaimId) -> bool {
        matches!(self.users.get(id), Some(Users::Many(_)))
    }

    pub fn add_user(&mut self, id: ClaimId, pod: &Uid) {
        match self.users.entry(id).or_insert_with(|| Users::One(pod.clone())) {
            Users::One(only) if only == pod => {}
            Users::Many(uids) => drop(uids.insert(pod.clone())),
            users => {
                let Users::One(first) = users else { return };
                *users = Users::Many(Box::new(Set::from_iter([first.clone(), pod.clone()])));
            }
        }
    }

    pub fn remove_user(&mut self, id: &ClaimId, pod: &Uid) {
        match self.users.get_mut(id) {
            Some(Users::One(only)) if only == pod => drop(self.users.remove(id)),
            Some(Users::Many(uids)) => {
                uids.remove(pod);
                if uids.len() == 1 {
                    let last = uids.drain().next().map(Users::One);
                    self.users.extend(last.map(|last| (id.clone(), last)));
                }
            }
            _ => {}
        }
    }

    /// The VolumeAttachments of a volume, on one node or on all.
    pub fn attachments_of<'a>(&'a self, volume: &'a Text, node: Option<&'a Text>) -> impl Iterator<Item = ClaimId> {
        let from = self.attachments.range((volume.clone(), node.cloned().unwrap_or_default(), Text::default())..);
        from.take_while(move |(other, at, _)| other == volume && node.is_none_or(|node| node == at))
            .map(|(.., name)| cluster_wide(ClaimKind::VolumeAttachment, name))
    }

    pub fn is_limited(&self, driver: &str) -> bool {
        self.limited_drivers.contains_key(driver)
    }

    pub fn has_limits(&self) -> bool {
        !self.limited_drivers.is_empty()
    }

    pub fn limited_drivers(&self) -> BTreeSet<Text> {
        self.limited_drivers.keys().cloned().collect()
    }

    pub fn shrink(&mut self) {
        self.objects.shrink_to(2 * self.objects.len());
        self.users.shrink_to(2 * self.users.len());
    }

    /// Entries in memory.
    pub fn count(&self) -> usize {
        self.objects.len() + self.users.len()
    }

    fn index(&mut self, id: &ClaimId, object: &ClaimObject, is_added: bool) {
        match object {
            ClaimObject::ResourceClaim(claim) if claim.is_for_extended_resources => {
                let Some(owner) = &claim.owner else { return };
                toggle(&mut self.extended, (owner.clone(), id.clone()), is_added);
                if is_added { self.add_user(id.clone(), owner) } else { self.remove_user(id, owner) }
            }
            ClaimObject::VolumeAttachment(it) => {
                let entry = (it.volume.clone().unwrap_or_default(), it.node.clone(), id.1.name.clone());
                toggle(&mut self.attachments, entry, is_added);
            }
            ClaimObject::AttachLimits(limits) => {
                for (driver, _) in limits {
                    let nodes = self.limited_drivers.entry(driver.clone()).or_default();
                    *nodes = if is_added { *nodes + 1 } else { *nodes - 1 };
                    if *nodes == 0 {
                        self.limited_drivers.remove(driver);
                    }
                }
            }
            _ => {}
        }
    }
}

pub fn named_by(pod: &PodInfo) -> impl Iterator<Item = ClaimId> {
    pod.claims.iter().filter(|_| !pod.has_ended()).map(|claim| id_of(&pod.id.namespace, claim))
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, entry: T, is_added: bool) {
    if is_added {
        set.insert(entry);
    } else {
        set.remove(&entry);
    }
}
