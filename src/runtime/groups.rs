//! Requests about one PodGroup: reading it afresh, and writing those that Muster makes from annotations.

use serde_json::{Map, Value, json};

use crate::api::names;
use crate::decode::Dialect;
use crate::k8s::{Api, ApiError};
use crate::scheduling::model::{GangKey, GroupDraft, GroupInfo, Uid};

/// The group as the API server has it now, or `None` if there is none.
pub async fn read(api: &Api, what: &'static str, key: &GangKey) -> anyhow::Result<Option<GroupInfo>> {
    let dialect = Dialect::of(key);
    let Some(body) = api.get(what, &dialect.path(key)).await? else { return Ok(None) };
    Ok(Some(dialect.decode(body)?.0))
}

/// Creates the group, or brings the one with this UID into step.
pub async fn declare(api: &Api, key: &GangKey, existing: Option<&Uid>, draft: &GroupDraft) -> Result<(), ApiError> {
    let dialect = Dialect::of(key);
    let owners = draft.owners.iter().map(|owner| {
        json!({ "apiVersion": &*owner.api_version, "kind": &*owner.kind, "name": &*owner.name, "uid": &*owner.uid.0 })
    });
    let hints = names::HINTS.iter().map(|key| ((*key).to_owned(), json!(draft.extras.hints.get(key))));
    let patch = json!({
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
        "spec": { "minMember": draft.min_member },
    });
    if existing.is_some() {
        return api.merge("podgroup", &dialect.path(key), &patch).await.map(drop);
    }
    // Merging into nothing drops the nulls.
    let mut group = Value::Null;
    json_patch::merge(&mut group, &patch);
    match api.post("podgroup", &dialect.resource.collection(Some(&key.namespace)), &group).await {
        Err(error) if error.code() != Some(409) => Err(error),
        _ => Ok(()),
    }
}

pub async fn retire(api: &Api, key: &GangKey, uid: &Uid) -> Result<(), ApiError> {
    api.delete("podgroup", &Dialect::of(key).path(key), &json!({ "preconditions": { "uid": &*uid.0 } })).await.map(drop)
}
