//! Creating and deleting ProvisioningRequests and their PodTemplates.
//!
//! Templates are made before their request and deleted after it, so an autoscaler never finds one missing. Both are
//! owned by the PodGroup, and so go with it also while Muster is down.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep_until;
use tracing::{info, warn};

use super::{CONCURRENCY, Failures, ask, templates, unless_gone};
use crate::api::autoscalers::{POD_TEMPLATE, PROVISIONING_REQUEST};
use crate::api::{limits, names};
use crate::decode::Dialect;
use crate::json::text;
use crate::k8s::{Api, ApiError, Pages, Resource};
use crate::runtime::CoreHandle;
use crate::scheduling::Event;
use crate::scheduling::model::{PodSet, RequestDraft, Set, Text};

const PAUSE: Duration = Duration::from_millis(250);
const WHAT: &str = "provisioning";

/// A namespace and a name.
type Id = (Text, Text);

struct Writer<'a> {
    api: &'a Api,
    core: &'a CoreHandle,
    class: &'a str,
    parameters: &'a BTreeMap<String, String>,
}

/// Runs until it is dropped.
pub async fn run(api: &Api, core: &CoreHandle, class: &str, parameters: &BTreeMap<String, String>) {
    let writer = &Writer { api, core, class, parameters };
    let (mut failures, mut sweeps) = (Failures::<Id>::new(), Failures::new());
    // The requests that may have templates. Absent until the templates have been listed.
    let mut in_use: Option<Set<Id>> = None;
    loop {
        let (changes, next) = ask(core, PAUSE, |core| core.views().request_changes());
        if let Some(changes) = changes {
            let drafts: Vec<(Id, RequestDraft)> =
                changes.create.into_iter().map(|it| ((it.gang.namespace.clone(), it.name.clone()), it)).collect();
            failures.keep_only(changes.delete.iter().map(|(id, _)| id).chain(drafts.iter().map(|(id, _)| id)));
            let mut wanted: Set<Id> = changes.keep.into_iter().chain(drafts.iter().map(|(id, _)| id.clone())).collect();
            // Deletions come first, since they give up the quota that a new request counts on.
            for (id, uid) in changes.delete {
                if failures.is_due(&id) {
                    failures.record(id.clone(), &writer.delete(&id, &uid.0).await);
                }
                wanted.insert(id);
            }
            let due: Vec<_> = drafts.into_iter().filter(|(id, _)| failures.is_due(id)).collect();
            let created = stream::iter(due).map(|(id, draft)| async move { (id, writer.create(draft).await) });
            for (id, result) in created.buffered(CONCURRENCY).collect::<Vec<_>>().await {
                failures.record(id, &result);
            }
            if in_use.as_ref().is_some_and(|old| old.is_subset(&wanted)) {
                in_use = Some(wanted);
            } else if sweeps.is_due(&()) {
                let swept = writer.sweep(&wanted).await;
                if let Err(error) = &swept {
                    warn!(%error, "cannot delete the PodTemplates of ProvisioningRequests that have gone");
                }
                in_use = swept.is_ok().then_some(wanted);
                sweeps.record((), &swept);
            }
        }
        sleep_until(next).await;
    }
}

impl Writer<'_> {
    async fn create(&self, draft: RequestDraft) -> Result<(), ApiError> {
        let result = self.try_create(&draft).await;
        if let Err(error) = &result {
            warn!(gang = %draft.gang, request = %draft.name, %error, "cannot create a ProvisioningRequest");
            if !error.is_transient() {
                let why = limits::brief(error.to_string()).into();
                self.core.submit(vec![Event::NodeRequestRefused(draft.gang, why)]);
            }
        }
        result
    }

    async fn try_create(&self, draft: &RequestDraft) -> Result<(), ApiError> {
        let namespace = Some(&*draft.gang.namespace);
        // The watch may be behind, and the templates of a request that exists must stay as they are.
        if let Some(found) = self.api.get_json(WHAT, &PROVISIONING_REQUEST.object(namespace, &draft.name)).await? {
            let is_ours = found["metadata"]["labels"][names::REQUEST] == *draft.name;
            let taken = ApiError::Status { code: 403, message: "one of that name is not Muster's".to_owned() };
            return if is_ours { Ok(()) } else { Err(taken) };
        }
        for (index, set) in draft.pod_sets.iter().enumerate() {
            // The core will soon have another draft, or none.
            let Some(source) = self.source_of(draft, set).await? else { return Ok(()) };
            let (template, path) = (templates::pod_template(draft, index, &source), POD_TEMPLATE.collection(namespace));
            match self.api.post(WHAT, &path, &template).await {
                Err(error) if error.is_conflict() => {
                    let old = POD_TEMPLATE.object(namespace, text(&template["metadata"]["name"]));
                    unless_gone(self.api.delete(WHAT, &old, &json!({})).await)?;
                    self.api.post(WHAT, &path, &template).await?
                }
                other => other?,
            };
        }
        let request = templates::request(draft, self.class, self.parameters);
        self.api.post(WHAT, &PROVISIONING_REQUEST.collection(namespace), &request).await?;
        info!(gang = %draft.gang, request = %draft.name, "asked for nodes");
        Ok(())
    }

    /// The pod that a set's template is made from, or for members that come later their own template.
    async fn source_of(&self, draft: &RequestDraft, set: &PodSet) -> Result<Option<Value>, ApiError> {
        if set.sample.is_placeholder() {
            let group = self.api.get_json(WHAT, &Dialect::of(&draft.gang).path(&draft.gang)).await?;
            return Ok(group.and_then(|group| templates::later_member(&group, &set.sample)));
        }
        let id = &set.sample.id;
        let pod = self.api.get_json(WHAT, &Resource::POD.object(Some(&id.namespace), &id.name)).await?;
        Ok(pod.filter(|pod| pod["metadata"]["uid"] == *id.uid.0))
    }

    async fn delete(&self, (namespace, name): &Id, uid: &str) -> Result<(), ApiError> {
        let path = PROVISIONING_REQUEST.object(Some(namespace), name);
        let result = unless_gone(self.api.delete(WHAT, &path, &json!({ "preconditions": { "uid": uid } })).await);
        result.inspect_err(|error| warn!(%namespace, request = %name, %error, "cannot delete a ProvisioningRequest"))
    }

    /// Deletes Muster's templates, but for those of these requests.
    async fn sweep(&self, in_use: &Set<Id>) -> Result<(), ApiError> {
        for (namespace, name, request) in labelled(self.api, POD_TEMPLATE, None).await? {
            if !in_use.contains(&(namespace.clone(), request)) {
                unless_gone(self.api.delete(WHAT, &POD_TEMPLATE.object(Some(&namespace), &name), &json!({})).await)?;
            }
        }
        Ok(())
    }
}

/// The objects of a kind that Muster has made for requests: the namespace, the name and the request's name of each.
pub async fn labelled(api: &Api, kind: Resource, namespace: Option<&str>) -> Result<Vec<(Text, Text, Text)>, ApiError> {
    let path = format!("{}?labelSelector={}", kind.collection(namespace), names::REQUEST);
    let (mut pages, mut found) = (Pages::new(api, &path), Vec::new());
    while let Some(page) = pages.next_page().await? {
        for item in page {
            let object: Value = serde_json::from_str(item.get()).map_err(ApiError::unreadable)?;
            let meta = &object["metadata"];
            found.push(
                [&meta["namespace"], &meta["name"], &meta["labels"][names::REQUEST]].map(|it| text(it).into()).into(),
            );
        }
    }
    Ok(found)
}
