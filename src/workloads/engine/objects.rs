//! What to do about a workload's Services, ConfigMaps, Secrets and Ingresses.

use std::collections::{BTreeSet, HashMap};

use super::member::Member;
use super::record::Record;
use crate::workloads::adapter::{Blueprint, Clean, Life, Object};

/// An object's kind and name.
pub type Id = (&'static str, String);

#[derive(Debug, Default)]
pub struct Changes<'a> {
    pub create: Vec<&'a Object>,
    pub refresh: Vec<&'a Object>,
    pub delete: Vec<Id>,
}

impl Changes<'_> {
    pub fn unready(&self) -> BTreeSet<Id> {
        self.create.iter().chain(&self.refresh).copied().map(id).collect()
    }
}

fn id(object: &Object) -> Id {
    (object.resource.kind, object.name.clone())
}

/// `existing` has the digest of each object that the workload owns.
pub fn changes<'a>(
    wanted: &'a [Object],
    existing: &HashMap<Id, Option<&str>>,
    blueprint: &Blueprint,
    record: &Record,
    pods: &[&Member],
) -> Changes<'a> {
    let mut changes = Changes::default();
    let has_ended = record.outcome.is_some();
    let kept_pods = pods.iter().filter(|pod| has_ended && pod.deletion.is_none() && !blueprint.clean.removes(pod));
    let kept_slots: BTreeSet<_> = kept_pods.map(|pod| &pod.slot).collect();
    let stays = |object: &&Object| match &object.life {
        _ if !has_ended || blueprint.clean == Clean::None => true,
        Life::Shared => true,
        Life::WithPod(slot) => kept_slots.contains(slot),
        Life::Fixed | Life::Current => false,
    };
    let staying: BTreeSet<Id> = wanted.iter().filter(stays).map(id).collect();
    changes.delete = existing.keys().filter(|id| !staying.contains(id)).cloned().collect();
    for object in wanted.iter().filter(|_| !has_ended) {
        match existing.get(&id(object)) {
            None => changes.create.push(object),
            Some(digest) if object.life == Life::Current && object.digest().as_deref() != *digest => {
                changes.refresh.push(object);
            }
            Some(_) => {}
        }
    }
    changes
}
