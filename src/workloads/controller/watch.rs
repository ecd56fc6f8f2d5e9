//! The watches. Workloads are watched while their kind is ours to run; what is made for them is selected by our label.

use std::collections::HashMap;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ResourceQuota;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::cache::{Cache, Stub};
use super::queue::Key;
use super::{Context, State};
use crate::api::names;
use crate::api::resources::POD_GROUP;
use crate::k8s::watch::{Decoder, Need, Sink, Watch};
use crate::k8s::{Resource, name_selector};
use crate::workloads::KINDS;
use crate::workloads::adapter::{OBJECT_KINDS, WorkloadKind};
use crate::workloads::client::Head;
use crate::workloads::engine::member::{Member, PodView};
use crate::workloads::engine::quota::Headroom;

pub fn start(context: &Arc<Context>, tasks: &mut JoinSet<anyhow::Result<Infallible>>) {
    let ours = || format!("labelSelector={}", names::WORKLOAD_KIND);
    for resource in OBJECT_KINDS {
        // Passes wait for every cache that exists.
        context.state().objects(resource.kind);
        tasks.spawn(follow(context.clone(), resource, ours(), move |state, change| {
            apply(state.objects(resource.kind), change, |object: &Head, _| Stub::new(&object.metadata))
        }));
    }
    let pods = |state: &mut State, change| apply(&mut state.pods, change, Member::following);
    tasks.spawn(follow(context.clone(), Resource::POD, ours(), pods));
    tasks.spawn(follow(context.clone(), POD_GROUP, ours(), |_, change: Change<Head>| match change {
        Change::Put(group) => Key::owners(&group.metadata),
        Change::Gone(id) => id.owner.into_iter().collect(),
        Change::Listing | Change::Current => Vec::new(),
    }));
    tasks.spawn(follow(context.clone(), Resource::QUOTA, String::new(), quota));
    for kind in KINDS {
        tasks.spawn(while_ours(context.clone(), kind));
    }
}

fn apply<O: Watched, T: PartialEq>(cache: &mut Cache<T>, change: Change<O>, slim: fn(&O, Option<&T>) -> T) -> Vec<Key> {
    match change {
        Change::Listing => {
            cache.begin_list();
            Vec::new()
        }
        Change::Current => cache.end_list(),
        Change::Put(object) => cache.put(object.metadata(), slim(&object, cache.get(object.metadata()))),
        Change::Gone(id) => cache.remove(&id.uid),
    }
}

/// Wakes the workloads that wait for quota when there is more of it.
fn quota(state: &mut State, change: Change<ResourceQuota>) -> Vec<Key> {
    let freed_in = match change {
        Change::Listing => None,
        Change::Current => {
            state.knows_quotas = true;
            None
        }
        Change::Put(quota) => {
            let id = Id::of(&quota.metadata);
            let before = state.quotas.entry(id.namespace.clone()).or_default().insert(id.uid, Headroom::of(&quota));
            before.is_some_and(|before| Headroom::of(&quota).exceeds(&before)).then_some(id.namespace)
        }
        Change::Gone(id) => {
            let is_last = |quotas: &mut HashMap<_, _>| quotas.remove(&id.uid).is_some() && quotas.is_empty();
            if state.quotas.get_mut(&id.namespace).is_some_and(is_last) {
                state.quotas.remove(&id.namespace);
            }
            Some(id.namespace)
        }
    };
    freed_in.map(|namespace| state.queue.waiting_for_quota(&namespace)).unwrap_or_default()
}

/// Watches a kind's CRD, and its workloads for as long as the CRD says that they are Muster's.
async fn while_ours(context: Arc<Context>, kind: &'static WorkloadKind) -> anyhow::Result<Infallible> {
    let (name, shared) = (kind.resource.kind, context.clone());
    let (verdict, mut is_ours) = watch::channel(false);
    let query = name_selector(&kind.resource.full_name());
    let crd = follow(context.clone(), Resource::CRD, query, move |state, change: Change<Head>| {
        let served = state.crds.entry(name);
        match change {
            Change::Listing => return Vec::new(),
            Change::Current => {
                served.or_default();
            }
            Change::Put(crd) => {
                *served.or_default() = crd.metadata.uid.clone().filter(|_| shared.options.runs(kind, &crd.metadata))
            }
            Change::Gone(id) => {
                served.or_default().take_if(|uid| *uid == id.uid);
            }
        }
        let is_served = state.crds[name].is_some();
        verdict.send_if_modified(|was_served| std::mem::replace(was_served, is_served) != is_served);
        Vec::new()
    });
    let keys = move |_: &mut State, change: Change<Head>| match change {
        Change::Put(workload) => vec![Id::of(&workload.metadata).key(kind)],
        Change::Gone(id) => vec![id.key(kind)],
        Change::Listing | Change::Current => Vec::new(),
    };
    let workloads = async {
        loop {
            is_ours.wait_for(|ours| *ours).await?;
            tracing::info!(kind = name, "running workloads");
            tokio::select! {
                ended = follow(context.clone(), kind.resource, String::new(), keys) => return ended,
                _ = is_ours.wait_for(|ours| !*ours) => tracing::info!(kind = name, "no longer running workloads"),
            }
        }
    };
    tokio::select! {
        ended = crd => ended,
        ended = workloads => ended,
    }
}

async fn follow<O: Watched>(
    context: Arc<Context>,
    resource: Resource,
    query: String,
    on_change: impl Fn(&mut State, Change<O>) -> Vec<Key> + Send + Sync,
) -> anyhow::Result<Infallible> {
    let (api, path) = (context.api.clone(), format!("{}?{query}", resource.collection(None)));
    let sink = Handler { context, on_change, of: PhantomData };
    Watch { decoder: Json, path, need: Need::Always, api, sink }.run().await;
    anyhow::bail!("the watch on {} ended", resource.plural)
}

enum Change<O> {
    Listing,
    Put(O),
    Gone(Id),
    Current,
}

/// What is still known of an object when it has gone.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Id {
    uid: String,
    namespace: String,
    name: String,
    /// The workload that it was made for, unless it is shared.
    owner: Option<Key>,
}

impl Id {
    fn of(meta: &ObjectMeta) -> Self {
        let [uid, namespace, name] = [&meta.uid, &meta.namespace, &meta.name].map(|it| it.clone().unwrap_or_default());
        Self { uid, namespace, name, owner: Key::labelled(meta) }
    }

    fn key(&self, kind: &WorkloadKind) -> Key {
        Key::new(kind, &self.namespace, &self.name)
    }
}

trait Watched: DeserializeOwned + Send {
    fn metadata(&self) -> &ObjectMeta;
}

impl Watched for Head {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }
}

impl Watched for PodView {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }
}

impl Watched for ResourceQuota {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }
}

struct Json;

impl<O: Watched> Decoder<Change<O>> for Json {
    type Key = Id;

    fn decode(&self, json: &str) -> serde_json::Result<(Id, String, Change<O>)> {
        let object: O = serde_json::from_str(json)?;
        let meta = object.metadata();
        Ok((Id::of(meta), meta.resource_version.clone().unwrap_or_default(), Change::Put(object)))
    }

    fn gone(&self, id: Id) -> Change<O> {
        Change::Gone(id)
    }
}

struct Handler<O, F> {
    context: Arc<Context>,
    on_change: F,
    of: PhantomData<fn(O)>,
}

impl<O: Watched, F: Fn(&mut State, Change<O>) -> Vec<Key> + Send + Sync> Sink for Handler<O, F> {
    type Event = Change<O>;

    fn submit(&self, changes: Vec<Change<O>>) {
        self.context.update(|state| changes.into_iter().flat_map(|change| (self.on_change)(state, change)).collect());
    }

    fn listing(&self) {
        self.submit(vec![Change::Listing]);
    }

    fn heard(&self) {
        self.submit(vec![Change::Current]);
    }
}
