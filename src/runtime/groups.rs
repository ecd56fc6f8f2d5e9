//! Requests about one PodGroup: reading it afresh, and writing those that Muster makes from annotations.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::{Map, Value, json};

use crate::api::names;
use crate::decode::Dialect;
use crate::k8s::{Api, ApiError, Backoff};
use crate::scheduling::model::{GangKey, GroupDraft, GroupInfo, Uid};

/// A failed request that the core has not repeated for this long belongs to a gang that has gone.
const FORGET: Duration = Duration::from_secs(60);

/// The group as the API server has it now, or `None` if there is none.
pub async fn read(api: &Api, what: &'static str, key: &GangKey) -> anyhow::Result<Option<GroupInfo>> {
    for dialect in Dialect::versions(key.api) {
        if let Some(body) = api.get(what, &dialect.path(key)).await? {
            return Ok(Some(dialect.decode(body)?.0));
        }
    }
    Ok(None)
}

/// Writes the groups that Muster makes from annotations. The core repeats a request until the watch shows its result, so
/// one that has failed is held back here.
#[derive(Default)]
pub struct ImplicitGroups {
    /// Each with when the core last asked for it.
    failing: Mutex<HashMap<GangKey, (Backoff, Instant)>>,
}

impl ImplicitGroups {
    /// Creates the group, or brings the one with this UID into step.
    pub async fn declare(
        &self,
        api: &Api,
        key: &GangKey,
        existing: Option<&Uid>,
        draft: &GroupDraft,
    ) -> Result<(), ApiError> {
        let (dialect, patch) = (Dialect::of(key), patch(key, existing, draft));
        if existing.is_some() {
            return self.send(key, &patch, api.merge("podgroup", &dialect.path(key), &patch)).await;
        }
        // Merging into nothing drops the nulls.
        let mut group = Value::Null;
        json_patch::merge(&mut group, &patch);
        let collection = dialect.resource.collection(Some(&key.namespace));
        match self.send(key, &group, api.post("podgroup", &collection, &group)).await {
            Err(error) if error.is_conflict() => Ok(()),
            other => other,
        }
    }

    pub async fn retire(&self, api: &Api, key: &GangKey, uid: &Uid) -> Result<(), ApiError> {
        let options = json!({ "preconditions": { "uid": &*uid.0 } });
        self.send(key, &options, api.delete("podgroup", &Dialect::of(key).path(key), &options)).await
    }

    /// A request that is held back is no new failure.
    async fn send(
        &self,
        key: &GangKey,
        body: &Value,
        request: impl Future<Output = Result<Bytes, ApiError>>,
    ) -> Result<(), ApiError> {
        if let Some((backoff, asked)) = self.failing().get_mut(key) {
            *asked = Instant::now();
            if backoff.withholds(body).is_some() {
                return Ok(());
            }
        }
        let result = request.await.map(drop);
        let mut failing = self.failing();
        let (mut backoff, _) = failing.remove(key).unwrap_or((Backoff::default(), Instant::now()));
        backoff.record(body, &result);
        if backoff.has_failed() {
            failing.retain(|_, (_, asked)| asked.elapsed() < FORGET);
            failing.insert(key.clone(), (backoff, Instant::now()));
        }
        result
    }

    fn failing(&self) -> MutexGuard<'_, HashMap<GangKey, (Backoff, Instant)>> {
        self.failing.lock().expect("a panic ends the process")
    }
}

/// The group as a merge patch.
fn patch(key: &GangKey, existing: Option<&Uid>, draft: &GroupDraft) -> Value {
    let dialect = Dialect::of(key);
    let owners = draft.owners.iter().map(|owner| {
        json!({ "apiVersion": &*owner.api_version, "kind": &*owner.kind, "name": &*owner.name, "uid": &*owner.uid.0 })
    });
    let hints = names::HINTS.iter().map(|key| ((*key).to_owned(), json!(draft.extras.hints.get(key))));
    let mut spec = json!({ "minMember": draft.min_member, "parts": null, "minParts": null, "laterMembers": null });
    if let Some(layout) = &draft.layout {
        json_patch::merge(&mut spec, &json!(layout));
    }
    json!({
        "apiVersion": dialect.resource.api_version,
        "kind": dialect.resource.kind,
        "metadata": {
            "name": &*key.name,
            "uid": existing.map(|uid| &*uid.0),
            "labels": {
                names::IMPLICIT: "true",
                names::QUEUE: draft.extras.queue,
                names::KUEUE_QUEUE: draft.extras.hints.get(names::KUEUE_QUEUE),
            },
            "annotations": hints.collect::<Map<_, _>>(),
            "ownerReferences": owners.collect::<Vec<_>>(),
        },
        "spec": spec,
    })
}
