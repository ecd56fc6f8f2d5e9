//! Slim copies of the objects made for workloads, found by workload.
//!
//! What a pass creates is entered at once, ahead of the watch, so that the next pass does not ask quota for it again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::queue::Key;
use crate::api::names;

/// A Service, ConfigMap, Secret, Ingress or autoscaler.
#[derive(Debug, PartialEq)]
pub struct Stub {
    pub name: String,
    pub uid: String,
    pub owners: Box<[String]>,
    pub is_shared: bool,
    pub is_terminating: bool,
    pub digest: Option<String>,
}

impl Stub {
    pub fn new(meta: &ObjectMeta) -> Self {
        Self {
            name: meta.name.clone().unwrap_or_default(),
            uid: meta.uid.clone().unwrap_or_default(),
            owners: meta.owner_references.iter().flatten().map(|owner| owner.uid.clone()).collect(),
            is_shared: meta.labels.as_ref().is_none_or(|labels| !labels.contains_key(names::WORKLOAD)),
            is_terminating: meta.deletion_timestamp.is_some(),
            digest: meta.annotations.as_ref().and_then(|annotations| annotations.get(names::DIGEST)).cloned(),
        }
    }

    pub fn belongs_to(&self, uid: &str) -> bool {
        self.owners.iter().any(|owner| owner == uid)
    }
}

/// The methods that change it return the workloads that should take another look.
pub struct Cache<T> {
    /// By UID. `by_owner` is an index into it.
    entries: HashMap<Arc<str>, Entry<T>>,
    by_owner: HashMap<Key, HashSet<Arc<str>>>,
    /// How many lists have begun.
    list: u32,
    is_listing: bool,
    is_synced: bool,
}

struct Entry<T> {
    item: Arc<T>,
    owners: Box<[Key]>,
    version: u64,
    /// The last list during or after which it was seen.
    list: u32,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { entries: HashMap::new(), by_owner: HashMap::new(), list: 0, is_listing: false, is_synced: false }
    }
}

impl<T: PartialEq> Cache<T> {
    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    pub fn of(&self, key: &Key) -> Vec<Arc<T>> {
        self.by_owner.get(key).into_iter().flatten().map(|uid| self.entries[uid].item.clone()).collect()
    }

    pub fn get(&self, meta: &ObjectMeta) -> Option<&T> {
        self.entries.get(meta.uid.as_deref()?).map(|entry| &*entry.item)
    }

    pub fn version(&self, uid: &str) -> Option<String> {
        self.entries.get(uid).map(|entry| entry.version.to_string())
    }

    pub fn put(&mut self, meta: &ObjectMeta, item: T) -> Vec<Key> {
        let uid = meta.uid.as_deref().unwrap_or_default();
        let version = meta.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0);
        let shared = |key: Key| self.by_owner.get_key_value(&key).map_or(key, |(known, _)| known.clone());
        let owners: Box<[Key]> = Key::owners(meta).into_iter().map(shared).collect();
        if let Some(entry) = self.entries.get_mut(uid) {
            entry.list = self.list;
            if version < entry.version || (*entry.item == item && entry.owners == owners) {
                entry.version = entry.version.max(version);
                return Vec::new();
            }
        }
        let mut concerned = self.remove(uid);
        let uid: Arc<str> = uid.into();
        for owner in &owners {
            self.by_owner.entry(owner.clone()).or_default().insert(uid.clone());
            concerned.push(owner.clone());
        }
        self.entries.insert(uid, Entry { item: Arc::new(item), owners, version, list: self.list });
        concerned
    }

    pub fn remove(&mut self, uid: &str) -> Vec<Key> {
        let owners = self.entries.remove(uid).map(|entry| entry.owners.into_vec()).unwrap_or_default();
        for owner in &owners {
            if self.by_owner.get_mut(owner).is_some_and(|uids| uids.remove(uid) && uids.is_empty()) {
                self.by_owner.remove(owner);
            }
        }
        owners
    }

    pub fn begin_list(&mut self) {
        self.list += 1;
        self.is_listing = true;
    }

    /// What the list did not have has been deleted. The watch cannot say so of an object that only a pass has seen.
    pub fn end_list(&mut self) -> Vec<Key> {
        if !std::mem::take(&mut self.is_listing) {
            return Vec::new();
        }
        self.is_synced = true;
        let unseen = self.entries.iter().filter(|(_, entry)| entry.list != self.list);
        let gone: Vec<_> = unseen.map(|(uid, _)| uid.clone()).collect();
        gone.iter().flat_map(|uid| self.remove(uid)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn meta(uid: &str, version: u32) -> ObjectMeta {
        let labels = json!({names::WORKLOAD_KIND: "FLApp", names::WORKLOAD: "app"});
        serde_json::from_value(
            json!({"uid": uid, "namespace": "ns", "resourceVersion": version.to_string(), "labels": labels}),
        )
        .unwrap()
    }

    #[test]
    fn a_late_or_idle_update_concerns_nobody() {
        let mut cache = Cache::default();
        let key = cache.put(&meta("a", 5), "new").remove(0);
        assert_eq!(cache.put(&meta("a", 4), "old"), []);
        assert_eq!(cache.put(&meta("a", 6), "new"), []);
        assert_eq!((cache.of(&key), cache.version("a")), (vec![Arc::new("new")], Some("6".to_owned())));
    }

    #[test]
    fn what_a_new_list_lacks_is_gone() {
        let mut cache = Cache::default();
        let concerned = cache.put(&meta("a", 1), ());
        cache.begin_list();
        assert_eq!(cache.end_list(), concerned);
        assert!(cache.entries.is_empty() && cache.by_owner.is_empty());
    }
}
