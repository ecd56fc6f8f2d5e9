//! Creates a gang's objects and pods: all of them, or none.
//!
//! A dry run shows what each kind of pod takes. Then, one gang at a time in a namespace, the whole set is checked
//! against its quotas and created. If the API server refuses part of it all the same, the rest is taken back.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::ResourceQuota;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cache::Stub;
use super::memo::{Admitted, Memo, size};
use super::{Context, WRITES, events, gate};
use crate::api::names;
use crate::decode;
use crate::json::non_empty;
use crate::k8s::events::Level;
use crate::k8s::{ApiError, Resource};
use crate::workloads::adapter::{Adapter, Life, Note, Object, Record, Slot};
use crate::workloads::client::{Head, Objects};
use crate::workloads::engine::member::{Member, PodView};
use crate::workloads::engine::quota::{self, Usage};
use crate::workloads::engine::render::Owner;
use crate::workloads::template::put;
use crate::workloads::validate::shorten;

/// How long a dry run's answer is relied on. A LimitRange or a webhook can change it.
const USAGE_LIFE: Duration = Duration::from_secs(60);

pub const QUOTA_EXCEEDED: &str = "QuotaExceeded";

pub enum Obstacle {
    /// The set does not fit in a quota, and none of it was created.
    Quota(String),
    /// The API server finds a pod malformed.
    Invalid(String),
    /// The API server would not create something.
    Refused(Note),
    Api(ApiError),
}

impl From<ApiError> for Obstacle {
    fn from(error: ApiError) -> Self {
        let message = shorten(&error.to_string(), 1000);
        match error.code() {
            Some(403) if message.contains("exceeded quota") => Self::Refused(Note::new(QUOTA_EXCEEDED, message)),
            Some(400 | 403 | 404 | 413 | 422) => Self::Refused(Note::new("CreateRefused", message)),
            _ => Self::Api(error),
        }
    }
}

pub fn name_in_use(resource: Resource, name: &str) -> Note {
    Note::new("NameInUse", format!("{} {name} exists and belongs to something else", resource.kind))
}

/// What a set of pods is to its gang.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// None of the gang has a place. The pods are gated if they cannot start, and taken back if some are refused.
    WholeGang,
    /// Replacements or extras.
    More { gated: bool },
}

pub struct Provider<'a> {
    pub context: &'a Context,
    pub owner: Owner<'a>,
    pub adapter: &'a dyn Adapter,
    pub record: &'a Record,
    pub queue: Option<String>,
}

/// An object that was just created: its kind, name and UID.
type Made = (Resource, String, String);

impl Provider<'_> {
    /// Has the API server admit, without storing, one pod of each size among `slots`.
    pub async fn dry_run(&self, memo: &mut Memo, slots: &[Slot]) -> Result<(), Obstacle> {
        memo.admitted.retain(|_, admitted| admitted.at.elapsed() < USAGE_LIFE);
        for slot in slots {
            if memo.admitted.contains_key(&size(slot)) {
                continue;
            }
            let pod = self.pod(slot);
            let admitted = match self.api(Resource::POD).create(&pod, true).await {
                Ok(admitted) => admitted,
                // A pod of this name exists. The real request will show whether it is ours.
                Err(error) if error.is_conflict() => pod,
                // Admission policies and webhooks use these codes too, but their refusal may pass, so it is retried.
                Err(error) if matches!(error.code(), Some(400 | 422)) && !error.to_string().contains("denied") => {
                    return Err(Obstacle::Invalid(format!(
                        "role {}: {}",
                        slot.role,
                        shorten(&error.to_string(), 1000)
                    )));
                }
                Err(error) => {
                    return Err(match error.into() {
                        Obstacle::Refused(why) if why.reason == QUOTA_EXCEEDED => Obstacle::Quota(why.message),
                        other => other,
                    });
                }
            };
            let is_ours =
                non_empty(&admitted["spec"]["schedulerName"]).is_some_and(|name| self.context.options.schedules(name));
            let ours = decode::pod_body(admitted.to_string().as_bytes()).filter(|_| is_ours);
            memo.admitted.insert(size(slot), Admitted { at: Instant::now(), usage: Usage::of_pod(&admitted), ours });
        }
        Ok(())
    }

    /// Returns whether the pods were gated.
    pub async fn provide(
        &self,
        memo: &mut Memo,
        objects: &[&Object],
        slots: &[Slot],
        part: Part,
    ) -> Result<bool, Obstacle> {
        if objects.is_empty() && slots.is_empty() {
            return Ok(false);
        }
        self.dry_run(memo, slots).await?;
        let namespace = self.owner.workload.namespace();
        let has_quota = self.has_quota();
        let _quota_lock = if has_quota { Some(self.context.lock_quota(namespace).await) } else { None };
        if has_quota {
            // Admission updates a quota before it answers, so this includes the gang that held the lock last.
            let quotas = self.api(Resource::QUOTA).list::<ResourceQuota>("").await.map_err(Obstacle::Api)?;
            let own = objects.iter().filter(|object| object.life != Life::Shared);
            let counts: Vec<_> = own.map(|object| Usage::of_object(object.resource)).collect();
            let pods = slots.iter().filter_map(|slot| memo.admitted.get(&size(slot)).map(|admitted| &admitted.usage));
            if let Some(why) = quota::shortage(&quotas, &pods.chain(&counts).collect::<Vec<_>>()) {
                return Err(Obstacle::Quota(why));
            }
        }
        let gated = match part {
            Part::WholeGang => gate::is_blocked(self.context, memo, slots, self.queue.as_deref()),
            Part::More { gated } => gated && gate::are_ours(memo, slots),
        };
        let made = Mutex::new(Vec::new());
        let result = self.create_all(objects, slots, gated, &made).await;
        if part == Part::WholeGang && matches!(result, Err(Obstacle::Refused(_))) {
            for (resource, name, uid) in made.into_inner().expect("nothing panics under this lock") {
                self.api(resource).delete(&name, &uid, None).await.map_err(Obstacle::Api)?;
            }
        }
        result.map(|()| gated)
    }

    pub fn has_quota(&self) -> bool {
        self.context.state().quotas.contains_key(self.owner.workload.namespace())
    }

    async fn create_all(
        &self,
        objects: &[&Object],
        slots: &[Slot],
        gated: bool,
        made: &Mutex<Vec<Made>>,
    ) -> Result<(), Obstacle> {
        let mut bodies = Vec::new();
        for object in objects {
            bodies.push((object.resource, self.owner.object(object)));
        }
        self.create_each(bodies.into_iter(), made).await?;
        let pod = |index: usize| {
            let mut pod = self.pod(&slots[index]);
            if gated {
                put(&mut pod["spec"]["schedulingGates"], json!({"name": names::GATE}));
            }
            (Resource::POD, pod)
        };
        self.create_each((0..slots.len()).map(pod), made).await?;
        let secrets: BTreeSet<_> = objects.iter().flat_map(|object| &object.uses_secrets).collect();
        for secret in secrets {
            if let Ok(None) = self.api(Resource::SECRET).get::<Head>(secret).await {
                let note = Note::new("SecretNotFound", format!("Secret {secret} does not exist yet"));
                events::emit(self.context, self.owner, Level::Warning, &note).await;
            }
        }
        Ok(())
    }

    /// After a refusal nothing more is sent, and what is in flight is waited for, so that `made` is complete.
    async fn create_each(
        &self,
        bodies: impl Iterator<Item = (Resource, Value)> + Send,
        made: &Mutex<Vec<Made>>,
    ) -> Result<(), Obstacle> {
        let first_obstacle = Mutex::new(None);
        let obstacle = || first_obstacle.lock().expect("nothing panics under this lock");
        let create = |(resource, body): (Resource, Value)| async move {
            match self.create(resource, &body).await {
                Ok(one) => made.lock().expect("nothing panics under this lock").extend(one),
                Err(found) => {
                    obstacle().get_or_insert(found);
                }
            }
        };
        let wanted = bodies.take_while(|_| obstacle().is_none());
        stream::iter(wanted).for_each_concurrent(WRITES, create).boxed().await;
        obstacle().take().map_or(Ok(()), Err)
    }

    async fn create(&self, resource: Resource, body: &Value) -> Result<Option<Made>, Obstacle> {
        let (api, name) = (self.api(resource), body["metadata"]["name"].as_str().unwrap_or_default());
        let is_shared = body["metadata"]["labels"][names::WORKLOAD].is_null();
        let refusal = match api.create(body, false).await {
            Ok(created) => {
                let uid = self.remember(resource, &created);
                return Ok((!is_shared).then(|| (resource, name.to_owned(), uid)));
            }
            // Quota is checked before the name is, so a full quota can hide a shared object that exists.
            Err(error) if error.is_conflict() || (is_shared && error.code() == Some(403)) => error,
            Err(error) => return Err(error.into()),
        };
        let Some(existing) = api.get::<Value>(name).await.map_err(Obstacle::Api)? else { return Err(refusal.into()) };
        let stub = Stub::new(&metadata(&existing));
        let kind = |object: &Value| object["metadata"]["labels"][names::WORKLOAD_KIND].clone();
        let can_join = is_shared && stub.is_shared && kind(&existing) == kind(body);
        if !stub.belongs_to(self.owner.workload.uid()) && !can_join {
            return Err(Obstacle::Refused(name_in_use(resource, name)));
        }
        // It is shared, or ours from a call whose answer was lost, or ours with its labels edited.
        let mut claim = json!({"uid": stub.uid});
        for key in ["labels", "ownerReferences"] {
            claim[key] = body["metadata"][key].clone();
        }
        let claimed = api.merge_by_key(name, &json!({ "metadata": claim })).await;
        self.remember(resource, &claimed.map_err(Obstacle::Api)?);
        Ok(None)
    }

    /// Rewrites an object's content and sets its annotations.
    pub async fn refresh(&self, object: &Object) -> Result<(), Obstacle> {
        let patched = self.api(object.resource).edit(&object.name, &self.owner.rewrite(object)).await?;
        self.remember(object.resource, &patched);
        Ok(())
    }

    /// Enters an answer of the API server into the cache, and returns the object's UID.
    fn remember(&self, resource: Resource, object: &Value) -> String {
        let meta = metadata(object);
        self.context.update(|state| match resource {
            Resource::POD => {
                PodView::deserialize(object).map(|pod| state.pods.put(&meta, Member::new(&pod))).unwrap_or_default()
            }
            _ => state.objects(resource.kind).put(&meta, Stub::new(&meta)),
        });
        meta.uid.unwrap_or_default()
    }

    fn pod(&self, slot: &Slot) -> Value {
        self.owner.pod(self.adapter, slot, self.record.attempt(slot), &self.context.options.schedulers[0])
    }

    fn api(&self, resource: Resource) -> Objects<'_> {
        Objects::within(&self.context.api, resource, self.owner.workload.namespace())
    }
}

fn metadata(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}
