//! Reading a snapshot from the API server, with whatever rights the user has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Context;
use chrono::Utc;
use futures::FutureExt;
use futures::future::{select_all, try_join_all};
use serde_json::Value;

use super::{Gap, Object, Snapshot, kinds, learn_kinds, server_flags};
use crate::api::limits::NESTING;
use crate::api::resources::{DAILY_USAGE, GANG_RUN, QUEUE};
use crate::json::{items, parse_to_depth};
use crate::k8s::{Api, ApiError, ClientConfig, Pages, Resource};
use crate::scheduling::model::DEFAULT_QUEUE;

/// How often the records are read while the server keeps folding them.
const MOST_READS: usize = 4;

/// A connection, and what the API server has said about itself.
pub struct Reader {
    pub api: Api,
    /// The preferred version of each API group that is served.
    groups: BTreeMap<String, String>,
    /// Every version of those groups.
    versions: BTreeSet<String>,
}

impl Reader {
    pub async fn connect(config: ClientConfig) -> anyhow::Result<Self> {
        let server = config.cluster_url.to_string();
        let api = Api::new(config)?;
        let served = api.get_json("discovery", "/apis").await;
        let served = served.with_context(|| format!("cannot use the API server at {server}"))?.unwrap_or_default();
        let version = |group: &Value| {
            Some((group["name"].as_str()?.to_owned(), group["preferredVersion"]["groupVersion"].as_str()?.to_owned()))
        };
        let groups: BTreeMap<_, _> = items(&served["groups"]).iter().filter_map(version).collect();
        let versions = items(&served["groups"]).iter().flat_map(|group| items(&group["versions"]));
        let versions = versions.filter_map(|it| Some(it["groupVersion"].as_str()?.to_owned())).collect();
        Ok(Self { api, groups, versions })
    }

    /// Reads which further kinds of owner the server has. A user who may not list Queues does without.
    pub async fn learn_owner_kinds(&self) -> anyhow::Result<()> {
        let path = format!("{}?fieldSelector=metadata.name%3D{DEFAULT_QUEUE}", QUEUE.collection(None));
        let list = self.api.get_json("discovery", &path).await.ok().flatten().unwrap_or_default();
        learn_kinds(&server_flags(&list["items"][0]).owner_kinds)
            .context("the default Queue's status.server.ownerKinds")
    }

    /// For a kind whose group may be served without it.
    async fn is_served(&self, kind: Resource) -> bool {
        let served = self.api.get_json("discovery", &kind.discovery_path()).await.map(Option::unwrap_or_default);
        served.ok().is_none_or(|served| items(&served["resources"]).iter().any(|it| it["name"] == kind.plural))
    }

    /// Such as `kueue.x-k8s.io/v1beta2`, if the group is served.
    pub fn version_of(&self, group: &str) -> Option<&str> {
        self.groups.get(group).map(String::as_str)
    }

    /// Reads `kinds` in `scope`, or in the whole cluster. Where the latter is forbidden, `home` is read instead.
    pub async fn capture(
        &self,
        kinds: impl Iterator<Item = Resource>,
        scope: Option<&str>,
        home: &str,
    ) -> anyhow::Result<Snapshot> {
        // Authorization comes before routing, so a kind that does not exist would look forbidden.
        let served = kinds.filter(|it| it.group().is_empty() || self.versions.contains(it.api_version));
        let (records, present): (Vec<_>, Vec<_>) = served.partition(|kind| kinds::RECORDS.contains(kind));
        let mut parts = try_join_all(present.into_iter().map(|kind| self.read_kind(kind, scope, home))).await?;
        // After the pods, so that a run which gets its record meanwhile is not missed.
        match records[..] {
            [] => {}
            // Recent use counts the runs that have been folded too.
            [kind] if kind != GANG_RUN || !parts.iter().any(has_half_life) => {
                parts.push(self.read_kind(kind, scope, home).await?)
            }
            _ => parts.extend(self.read_records(scope, home).await?),
        }
        let mut snapshot = Snapshot { taken: Utc::now(), ..Snapshot::default() };
        parts.into_iter().for_each(|part| snapshot.extend(part));
        Ok(snapshot)
    }

    /// The GangRuns and the daily totals of one moment. A run that was folded between the two lists could be missed or
    /// counted twice, so the totals must be the same before and after.
    async fn read_records(&self, scope: Option<&str>, home: &str) -> anyhow::Result<[Snapshot; 2]> {
        let (mut before, mut tries) = (self.read_kind(DAILY_USAGE, scope, home).await?, 1);
        loop {
            let runs = self.read_kind(GANG_RUN, scope, home).await?;
            let days = self.read_kind(DAILY_USAGE, scope, home).await?;
            let [old, new] = [&before, &days].map(|part| part.objects.iter().map(|object| object.json.get()));
            // On the last try, the totals' own lists of folded runs have to do.
            if old.eq(new) || tries == MOST_READS {
                return Ok([runs, days]);
            }
            (before, tries) = (days, tries + 1);
        }
    }

    async fn read_kind(&self, kind: Resource, scope: Option<&str>, home: &str) -> anyhow::Result<Snapshot> {
        let mut part = Snapshot::default();
        let scopes = match scope {
            _ if !kind.namespaced => vec![None],
            Some(namespace) => vec![Some(namespace)],
            None => vec![None, Some(home)],
        };
        for namespace in scopes {
            let Err(error) = self.list(kind, namespace, &mut part).await else { break };
            match error.downcast_ref().and_then(ApiError::code) {
                Some(403) if kinds::is_operators(kind) && !self.is_served(kind).await => break,
                Some(403) => part.gaps.push(Gap { resource: kind.full_name(), namespace: namespace.map(Into::into) }),
                Some(404) => break,
                _ => return Err(error.context(format!("cannot list {}", kind.full_name()))),
            }
        }
        Ok(part)
    }

    async fn list(&self, kind: Resource, namespace: Option<&str>, into: &mut Snapshot) -> anyhow::Result<()> {
        let path = kind.collection(namespace);
        let mut pages = Pages::new(&self.api, &path);
        while let Some(page) = pages.next_page().await? {
            for item in page {
                into.objects.push(Object::new(kind, &parse_to_depth(item.get(), NESTING.most)?));
            }
        }
        if namespace.is_none() && kinds::claim_kind(kind).is_some() {
            into.complete_claims.push(kind.full_name());
        }
        into.lists.push((kind, format!("{path}?watch=true&resourceVersion={}", pages.resource_version())));
        Ok(())
    }

    /// Returns once an object of these kinds differs from `snapshot`, a watch has failed, or `limit` has passed.
    pub async fn await_change(&self, snapshot: &Snapshot, watched: impl Fn(Resource) -> bool, limit: Duration) {
        let lists = snapshot.lists.iter().filter(|(kind, _)| watched(*kind));
        let watches = lists.map(|(_, path)| self.api.until_event(path).boxed_local());
        select_all(watches.chain([tokio::time::sleep(limit).boxed_local()])).await;
    }
}

fn has_half_life(part: &Snapshot) -> bool {
    part.all(QUEUE).any(|queue| !queue.value()["spec"]["usageHalfLife"].is_null())
}
