//! One pass over one workload: read, decide, store the record, act, and report.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cache::Stub;
use super::group::Group;
use super::heartbeats::{self, Heartbeats};
use super::memo::{Memo, Refusal};
use super::provide::{Obstacle, Part, Provider, QUOTA_EXCEEDED, name_in_use};
use super::queue::{Key, Next};
use super::{Context, events, leftovers, suspension, write_all};
use crate::api::names;
use crate::api::resources::POD_GROUP;
use crate::k8s::events::Level;
use crate::k8s::time::from_api;
use crate::k8s::{ApiError, Resource};
use crate::workloads::adapter::{Adapter, Blueprint, Note, OBJECT_KINDS, Progress, Record, Workload};
use crate::workloads::client::Objects;
use crate::workloads::conditions::INVALID_SPEC;
use crate::workloads::engine::losses::Heard;
use crate::workloads::engine::member::{Member, State};
use crate::workloads::engine::objects::{self, Changes};
use crate::workloads::engine::render::{Owner, QUEUE_LABELS, group_name, queue_of};
use crate::workloads::engine::step::{Step, step};
use crate::workloads::engine::{after, doubled};
use crate::workloads::review;
use crate::workloads::validate::{self, MAX_PODS};

pub async fn pass(context: &Arc<Context>, key: &Key, memo: &mut Memo) -> Next {
    match read_and_run(context, key, memo).await {
        Ok(next) => {
            memo.errors = 0;
            next
        }
        Err(error) => {
            // A conflict only means that somebody else wrote first.
            if !error.is_conflict() && !error.is_not_found() || memo.errors > 4 {
                let (kind, namespace, name) = (key.kind().resource.kind, &key.namespace, &key.name);
                tracing::warn!(kind, %namespace, %name, %error, "reconciling");
            }
            memo.errors += 1;
            Next::After(doubled(Duration::from_millis(25), memo.errors, Duration::from_secs(30)))
        }
    }
}

async fn read_and_run(context: &Arc<Context>, key: &Key, memo: &mut Memo) -> Result<Next, ApiError> {
    let kind = key.kind();
    // Taken first: a pod seen here was created before the record that is read below.
    let pods = context.state().pods.of(key);
    let release_pods = |which: fn(&Member) -> bool| {
        leftovers::release(context, key, pods.iter().map(Arc::as_ref).filter(|pod| pod.held && which(pod)).collect())
    };
    if !context.serves(kind.resource.kind) {
        return release_pods(|pod| pod.deletion.is_some()).await.map(|()| Next::Forget);
    }
    let groups = Objects::within(&context.api, POD_GROUP, &key.namespace);
    let (workloads, name) =
        (Objects::within(&context.api, kind.resource, &key.namespace), group_name(kind.resource.kind, &key.name));
    let (workload, mut group) = tokio::try_join!(workloads.get::<Workload>(&key.name), groups.get::<Group>(&name))?;

    let suspended = workload.as_ref().filter(|it| it.metadata.deletion_timestamp.is_none() && (kind.is_suspended)(it));
    let is_suspended = suspended.is_some_and(|it| !(kind.is_managed_elsewhere)(it));
    if is_suspended || memo.is_suspended {
        suspension::report(context, kind.resource, key, suspended.filter(|_| is_suspended));
    }
    memo.is_suspended = is_suspended;

    let uid = workload.as_ref().map(Workload::uid);
    leftovers::sweep(context, key, uid).await?;
    let is_former = |(owner, its_uid): (&str, &str)| owner == kind.resource.kind && Some(its_uid) != uid;
    if let Some(old) = group.take_if(|group| group.controller().is_some_and(is_former)) {
        groups.delete(&name, old.metadata("uid"), Some(old.metadata("resourceVersion"))).await?;
    }
    let Some(workload) = workload.filter(|workload| workload.metadata.deletion_timestamp.is_none()) else {
        memo.close(context);
        return release_pods(|_| true).await.map(|()| Next::Forget);
    };
    if (kind.is_managed_elsewhere)(&workload) {
        return release_pods(|_| true).await.map(|()| Next::Forget);
    }
    if memo.uid != workload.uid() {
        memo.close(context);
    }
    if (memo.uid.as_str(), memo.generation) != (workload.uid(), workload.metadata.generation) {
        *memo = Memo {
            uid: workload.uid().to_owned(),
            generation: workload.metadata.generation,
            is_suspended,
            ..Memo::default()
        };
    }

    if memo.class.as_deref() != workload.label(names::PRIORITY_CLASS) {
        memo.class = workload.label(names::PRIORITY_CLASS).map(str::to_owned);
        memo.admitted.clear();
        memo.refusal = None;
    }

    let is_ours = |pod: &&Member| pod.owner.as_deref() == Some(workload.uid());
    let mut pass = Pass {
        context,
        key,
        memo,
        owner: Owner { resource: kind.resource, workload: &workload },
        pods: pods.iter().map(Arc::as_ref).filter(is_ours).collect(),
        has_predecessors: pods.iter().any(|pod| !is_ours(&pod.as_ref()) && pod.owner.is_some() && pod.is_placed()),
        now: Utc::now(),
    };
    match kind.read(&workload, &context.options) {
        Ok(adapter) => pass.run(adapter.as_ref(), group).await,
        Err(problems) => {
            if (kind.is_suspended)(&workload) {
                pass.suspend_invalid(group).await?;
            }
            pass.refuse(&validate::summary(&problems)).await
        }
    }
}

struct Pass<'a> {
    context: &'a Arc<Context>,
    key: &'a Key,
    memo: &'a mut Memo,
    owner: Owner<'a>,
    pods: Vec<&'a Member>,
    /// Whether an earlier workload of this name has pods that would count toward this one's quorum.
    has_predecessors: bool,
    now: DateTime<Utc>,
}

impl<'a> Pass<'a> {
    async fn run(&mut self, adapter: &dyn Adapter, mut group: Option<Group>) -> Result<Next, ApiError> {
        let (owner, blueprint) = (self.owner, self.owner.blueprint(adapter));
        let uid = owner.workload.uid();
        let foreign_group = group.take_if(|group| group.controller().is_none_or(|(_, its_uid)| its_uid != uid));
        let before = group.as_ref().map(Group::record).unwrap_or_default();
        let mut step = self.decide(adapter, &blueprint, &before).await?;
        self.memo.calls_on_delete = if step.record.outcome.is_none() { adapter.calls_on_delete() } else { Vec::new() };
        let mut blocked = foreign_group.map(|other| name_in_use(POD_GROUP, other.metadata("name")));

        let is_idle = step.record.outcome.is_some() || blueprint.suspended;
        if group.is_none() && blocked.is_none() && !is_idle {
            if let Err(Obstacle::Invalid(why)) =
                self.provider(adapter, &step.record).dry_run(self.memo, &step.create).await
            {
                return self.refuse(&why).await;
            }
            let wanted = self.wanted_group(&blueprint, &step.record, None);
            match Group::create(&self.api(POD_GROUP), &wanted).await.map_err(Obstacle::from) {
                Ok(created) => group = Some(created),
                Err(obstacle) => blocked = Some(self.explain(obstacle)?),
            }
            let ignored = review::ignored_settings(owner.workload);
            for warning in review::warnings(adapter, &self.context.options).into_iter().chain(ignored) {
                events::emit(self.context, owner, Level::Warning, &warning).await;
            }
        }
        if let Some(group) = &mut group {
            let wanted = self.wanted_group(&blueprint, &step.record, Some(group));
            group.update(&self.api(POD_GROUP), wanted).await?;
            self.announce(&before, &step).await;
        }

        let wanted = adapter.objects(&mut rand::rng());
        let existing = self.existing_objects();
        let digests = existing.iter().map(|(id, (_, stub))| (id.clone(), stub.digest.as_deref())).collect();
        let changes = objects::changes(&wanted, &digests, &blueprint, &step.record, &self.pods);
        if group.is_some() || is_idle {
            let to_delete = changes.delete.iter().map(|id| &existing[id]).filter(|(_, stub)| !stub.is_shared);
            self.remove(&step.delete, to_delete.collect()).await?;
            leftovers::release(self.context, self.key, step.release.clone()).await?;
            self.force_delete(&step.force).await?;
            blocked = self.create(adapter, &step, &changes).await?;
        } else {
            // Without a PodGroup nothing can be recorded, so nothing is done.
            step.wake_at(after(self.now, Duration::from_secs(10)));
        }

        // The record goes last: until then it says that the pods which are stopping have no result.
        let is_fully_suspended = blueprint.suspended && step.record.outcome.is_none() && self.pods.is_empty();
        if let Some(group) = group.take_if(|_| is_fully_suspended) {
            self.api(POD_GROUP).delete(group.metadata("name"), group.metadata("uid"), None).await?;
        }

        self.memo.outbox.collect();
        let report = adapter.report(&Progress {
            now: self.now,
            record: &step.record,
            pending: &step.pending,
            running: &step.running,
            unready: &changes.unready(),
            scheduled: blocked.clone().map(|why| (false, why)).or_else(|| group.as_ref()?.scheduled()),
            replies: &self.memo.outbox.replies,
        });
        if let Some(group) = group.as_mut().filter(|_| report.notes != step.record.notes) {
            step.record.notes = report.notes;
            let wanted = self.wanted_group(&blueprint, &step.record, Some(group));
            group.update(&self.api(POD_GROUP), wanted).await?;
        }
        self.set_status(&report.status).await?;
        self.warn_once(blocked.into_iter().chain(report.warning).collect()).await;
        self.memo.outbox.send(self.context, self.key, report.calls);

        match report.completed.zip(blueprint.ttl).map(|(completed, ttl)| after(completed, ttl)) {
            Some(expiry) if self.now >= expiry => {
                self.api(owner.resource).delete(&self.key.name, uid, None).await?;
            }
            Some(expiry) => step.wake_at(expiry),
            None => {}
        }
        let timer = step.wake.map(|wake| (wake - Utc::now()).to_std().unwrap_or_default());
        let retry =
            self.memo.refusal.as_ref().map(|refusal| (refusal.until - Instant::now()).max(Duration::from_secs(1)));
        Ok(timer.into_iter().chain(retry).min().map_or(Next::Rest, Next::After))
    }

    /// One step, with what has been heard of nodes if it turns on that.
    async fn decide(
        &mut self,
        adapter: &dyn Adapter,
        blueprint: &Blueprint,
        record: &Record,
    ) -> Result<Step<'a>, ApiError> {
        let mut heartbeats: Heartbeats = std::mem::take(&mut self.memo.heartbeats);
        let unheard = step(adapter, blueprint, record.clone(), &self.pods, &|_| Heard::Nothing, self.now);
        if unheard.in_doubt.is_empty() {
            return Ok(unheard);
        }
        heartbeats.listen(&self.context.api, &unheard.in_doubt).await?;
        let mut step = step(adapter, blueprint, record.clone(), &self.pods, &|node| heartbeats.heard(node), self.now);
        if !step.in_doubt.is_empty() {
            step.wake_at(after(Utc::now(), heartbeats::INTERVAL));
            self.memo.heartbeats = heartbeats;
        }
        Ok(step)
    }

    async fn force_delete(&self, pods: &[&Member]) -> Result<(), ApiError> {
        let api = self.api(Resource::POD);
        write_all(pods.iter().map(|pod| api.force_delete(&pod.name, &pod.uid)).collect()).await
    }

    /// Says why the workload cannot work. Pods from a time when it could are left as they are.
    async fn refuse(&mut self, why: &str) -> Result<Next, ApiError> {
        self.set_status(&(self.key.kind().refuse)(self.owner.workload, why, self.now)).await?;
        self.warn_once(vec![Note::new(INVALID_SPEC, why)]).await;
        let has_no_result = |pod: &&Member| pod.held && matches!(pod.state(""), State::Displaced(_));
        leftovers::release(self.context, self.key, self.pods.iter().copied().filter(has_no_result).collect()).await?;
        Ok(Next::Rest)
    }

    /// Suspends a workload that has no valid spec to go by. Whoever suspended it counts on having its room back.
    async fn suspend_invalid(&self, group: Option<Group>) -> Result<(), ApiError> {
        let groups = self.api(POD_GROUP);
        let is_ours = |group: &Group| group.controller().is_some_and(|(_, uid)| uid == self.owner.workload.uid());
        match group.filter(is_ours) {
            Some(group) if self.pods.is_empty() => {
                groups.delete(group.metadata("name"), group.metadata("uid"), None).await?;
            }
            Some(mut group) => {
                let mut record = group.record();
                record.start_over(self.pods.iter().copied().filter(|pod| i64::from(pod.slot.index) < MAX_PODS));
                let annotations = json!({names::RECORD: json!(record).to_string()});
                group.update(&groups, json!({"metadata": {"annotations": annotations}})).await?;
            }
            None => {}
        }
        let pods = |which: fn(&&Member) -> bool| self.pods.iter().copied().filter(which).collect::<Vec<_>>();
        let objects = self.existing_objects();
        let to_delete = objects.values().filter(|(_, stub)| !stub.is_shared).collect();
        self.remove(&pods(|pod| pod.deletion.is_none()), to_delete).await?;
        leftovers::release(self.context, self.key, pods(|pod| pod.held)).await
    }

    /// Creates what is missing, or says what is in the way.
    async fn create(
        &mut self,
        adapter: &dyn Adapter,
        step: &Step<'_>,
        changes: &Changes<'_>,
    ) -> Result<Option<Note>, ApiError> {
        match &self.memo.refusal {
            Some(refusal) if step.record.outcome.is_none() && Instant::now() < refusal.until => {
                return Ok(Some(refusal.why.clone()));
            }
            _ if self.has_predecessors => return Ok(None),
            _ => self.memo.waits_for_quota = None,
        }
        let provider = self.provider(adapter, &step.record);
        let part = if step.is_placed { Part::More { gated: false } } else { Part::WholeGang };
        let mut result = provider.provide(self.memo, &changes.create, &step.create, part).await;
        let gated = matches!(result, Ok(true));
        for object in &changes.refresh {
            result = result.and(provider.refresh(object).await.map(|()| gated));
        }
        let has_gang = result.is_ok();
        // One at a time where there is a quota, to get as many as it allows.
        for extras in step.extras.chunks(if provider.has_quota() { 1 } else { usize::MAX }) {
            if result.is_ok() {
                result = provider.provide(self.memo, &[], extras, Part::More { gated }).await;
            }
        }
        let Err(obstacle) = result else {
            self.memo.refusal = None;
            self.memo.admitted = HashMap::new();
            return Ok(None);
        };
        let why = self.explain(obstacle)?;
        if why.reason == QUOTA_EXCEEDED && !has_gang && !step.is_placed && !step.create.is_empty() {
            let waiting = self.pods.iter().copied().filter(|pod| step.pending.contains(&pod.slot) && !pod.is_bound());
            self.remove(&waiting.collect::<Vec<_>>(), Vec::new()).await?;
        }
        Ok(Some(why).filter(|_| !has_gang))
    }

    /// Words an obstacle for the user, and arranges the next try.
    fn explain(&mut self, obstacle: Obstacle) -> Result<Note, ApiError> {
        let times = self.memo.refusal.take().map_or(0, |refusal| refusal.times);
        match obstacle {
            Obstacle::Api(error) => Err(error),
            Obstacle::Invalid(why) => Ok(Note::new(INVALID_SPEC, why)),
            Obstacle::Quota(why) => {
                let created = self.owner.workload.metadata.creation_timestamp.as_ref().map(from_api);
                self.memo.waits_for_quota = Some(created.unwrap_or_default().timestamp());
                Ok(Note::new(QUOTA_EXCEEDED, why))
            }
            Obstacle::Refused(why) => {
                let until = Instant::now() + doubled(Duration::from_secs(1), times, Duration::from_secs(60));
                self.memo.refusal = Some(Refusal { why: why.clone(), times: times + 1, until });
                self.memo.admitted.clear();
                Ok(why)
            }
        }
    }

    async fn remove(&self, pods: &[&Member], objects: Vec<&(Resource, Arc<Stub>)>) -> Result<(), ApiError> {
        let mut to_delete: Vec<_> = pods.iter().map(|pod| (Resource::POD, &pod.name, &pod.uid)).collect();
        to_delete.extend(
            objects.iter().filter(|one| !one.1.is_terminating).map(|(kind, stub)| (*kind, &stub.name, &stub.uid)),
        );
        let mut deletions = Vec::new();
        for (resource, name, uid) in to_delete {
            deletions.push(async move {
                if !self.api(resource).delete(name, uid, None).await? {
                    self.context.update(|state| match resource {
                        Resource::POD => state.pods.remove(uid),
                        _ => state.objects(resource.kind).remove(uid),
                    });
                }
                Ok(())
            });
        }
        write_all(deletions).await
    }

    fn existing_objects(&self) -> HashMap<objects::Id, (Resource, Arc<Stub>)> {
        let mut state = self.context.state();
        let of_kind = |resource: Resource| {
            state.objects(resource.kind).of(self.key).into_iter().map(move |stub| (resource, stub))
        };
        let ours = OBJECT_KINDS.into_iter().flat_map(of_kind).filter(|one| one.1.belongs_to(self.owner.workload.uid()));
        ours.map(|(resource, stub)| ((resource.kind, stub.name.clone()), (resource, stub))).collect()
    }

    fn wanted_group(&self, blueprint: &Blueprint, record: &Record, group: Option<&Group>) -> Value {
        let counted = group.map(|group| group.successes(self.owner.workload.uid())).unwrap_or_default();
        let quorum = blueprint.quorum_now(record, &self.pods, &counted);
        let mut wanted = self.owner.group(record, &quorum, blueprint);
        if let Some(group) = group.filter(|_| self.pods.iter().any(|pod| pod.is_placed())) {
            // Room is charged to the queue that it was taken from, also when no webhook has refused the change.
            for key in QUEUE_LABELS {
                wanted["metadata"]["labels"][key] = group.label(key).clone();
            }
        }
        if record.outcome.is_some() {
            // The spec stays as the gang ran, while its pods are cleaned away.
            wanted.as_object_mut().expect("a group is an object").remove("spec");
        }
        wanted
    }

    /// A write that is held back fails as the last one did, since what follows it counts on the status being stored.
    async fn set_status(&mut self, status: &Value) -> Result<(), ApiError> {
        if *status == self.owner.workload.status {
            return Ok(());
        }
        if let Some(withheld) = self.memo.status_backoff.withholds(status) {
            return Err(withheld.error.clone());
        }
        let result = self.api(self.owner.resource).set_status(self.owner.workload, status).await;
        self.memo.status_backoff.record(status, &result);
        result
    }

    /// Events for what has just been recorded.
    async fn announce(&self, before: &Record, step: &Step<'_>) {
        const MOST_WARNINGS: usize = 5;
        let emit = |level, note| async move { events::emit(self.context, self.owner, level, &note).await };
        for warning in step.warnings.iter().rev().take(MOST_WARNINGS) {
            emit(Level::Warning, warning.clone()).await;
        }
        match &step.record.outcome {
            Some(outcome) if before.outcome.is_none() => {
                emit(if outcome.succeeded { Level::Normal } else { Level::Warning }, outcome.note()).await;
            }
            None if before.started.is_some() && step.record.started.is_none() => {
                emit(Level::Normal, Note::new("Suspended", "it is suspended, and its pods are deleted")).await;
            }
            None if before.running_since.is_none() && step.record.running_since.is_some() => {
                let message = format!("the gang is running (start {})", step.record.requeues + 1);
                emit(Level::Normal, Note::new("Started", message)).await;
            }
            _ => {}
        }
    }

    /// Warns once of each thing that is wrong, for as long as it stays wrong.
    async fn warn_once(&mut self, warnings: Vec<Note>) {
        let reasons: BTreeSet<_> = warnings.iter().map(|warning| warning.reason.clone()).collect();
        for warning in &warnings {
            if !self.memo.active_warnings.contains(&warning.reason) {
                events::emit(self.context, self.owner, Level::Warning, warning).await;
            }
        }
        self.memo.active_warnings = reasons;
    }

    fn provider<'b>(&self, adapter: &'b dyn Adapter, record: &'b Record) -> Provider<'b>
    where
        'a: 'b,
    {
        let queue = queue_of(self.owner.workload, &adapter.blueprint()).map(|(_, name)| name);
        Provider { context: self.context, owner: self.owner, adapter, record, queue }
    }

    fn api(&self, resource: Resource) -> Objects<'a> {
        Objects::within(&self.context.api, resource, &self.key.namespace)
    }
}
