//! Muster's scheduler for the pods of gangs that follow from their owners, and the reading of those owners.
//!
//! The API server cannot tell from a pod whether that is switched on. So it sends every pod of those kinds, and lets it
//! through as it is if Muster does not answer. The owners are read afresh, since the watches may not have them yet.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::pods;
use super::review::{Context, Decision, Request};
use crate::api::limits::NESTING;
use crate::api::names::{GANG, USER};
use crate::api::owners::{JOB, OWNER_KINDS, leads_pods, operator_kinds, owner_resource};
use crate::json::{non_empty, parse_to_depth};
use crate::k8s::Resource;
use crate::k8s::syntax::is_object_name;
use crate::scheduling::Event;
use crate::scheduling::model::{Chain, LONGEST_CHAIN, Owner, PodInfo, Uid, Workload, derives_by_default};
use crate::{decode, owners};

const CALL: &str = "owners";

/// For all the reads. It is below the 3 s that the API server gives the hook.
const PATIENCE: Duration = Duration::from_millis(2500);

/// For those of the gate, which also has to ask the core.
const GATE_PATIENCE: Duration = Duration::from_millis(500);

/// How long what was read is believed, so that the pods of one gang cost few reads.
const FRESH: Duration = Duration::from_secs(2);

/// In CEL: whether an operator's object may be above the pod.
pub fn pod_condition() -> String {
    let keys = Vec::from_iter(operator_kinds().filter_map(|kind| kind.pod_label));
    format!(
        "has(object.metadata.ownerReferences) && \
         (has(object.metadata.labels) && {}.exists(key, key in object.metadata.labels) || {})",
        json!(keys),
        has_owner_among(operator_kinds().map(|kind| kind.resource))
    )
}

/// In CEL: whether an owner may put the pod in a gang. No key on the pod says so.
pub fn gate_condition() -> String {
    let built_in = has_owner_among(OWNER_KINDS.iter().map(|kind| kind.resource));
    format!("({} || has(object.metadata.ownerReferences) && {built_in})", pod_condition())
}

fn has_owner_among(resources: impl Iterator<Item = Resource>) -> String {
    let kinds = Vec::from_iter(resources.map(|it| format!("{}/{}", it.api_version, it.kind)));
    format!("object.metadata.ownerReferences.exists(owner, owner.apiVersion + '/' + owner.kind in {})", json!(kinds))
}

/// In CEL: for a Job that asks to be a gang, and for one that may be a gang without asking.
pub fn job_conditions() -> [String; 2] {
    let all = "object.metadata.annotations";
    let value = format!("(has({all}) && '{GANG}' in {all} ? {all}['{GANG}'] : '')");
    [format!("{value} == 'true'"), format!("{value} != 'true' && object.spec.parallelism > 1")]
}

/// One owner of an object.
pub struct Link {
    pub workload: Workload,
    /// Only an operator's object has one here, since the hook guards the annotation on every one of those.
    pub user: Option<String>,
}

pub struct Chains {
    auto_gangs: bool,
    links: Mutex<HashMap<Uid, (Instant, Arc<Link>)>>,
}

impl Chains {
    pub fn new(auto_gangs: bool) -> Self {
        Self { auto_gangs, links: Mutex::default() }
    }

    /// The owners from `controller` up, as far as they are of known kinds and can be read.
    pub async fn above(&self, context: &Context, namespace: &str, controller: Option<&Owner>) -> Vec<Arc<Link>> {
        let (mut chain, mut next) = (Vec::new(), controller.cloned());
        while let Some(owner) = next.take().filter(|_| chain.len() < LONGEST_CHAIN)
            && let Some(link) = self.link(context, namespace, &owner).await
        {
            next.clone_from(&link.workload.controller);
            chain.push(link);
        }
        chain
    }

    /// `said` is what the owners say.
    pub async fn is_switched_on(&self, context: &Context, namespace: &str, said: Option<bool>) -> bool {
        let of_namespace = async || {
            let body = context.api.get(CALL, &Resource::NAMESPACE.object(None, namespace)).await.ok()??;
            let Event::Namespace(.., switch) = decode::namespace(str::from_utf8(&body).ok()?).ok()?.2 else {
                return None;
            };
            switch
        };
        match said {
            Some(is_on) => is_on,
            None => derives_by_default(namespace, of_namespace().await, self.auto_gangs),
        }
    }

    async fn link(&self, context: &Context, namespace: &str, owner: &Owner) -> Option<Arc<Link>> {
        let resource = owner_resource(&owner.api_version, &owner.kind).or(owner.is_pod().then_some(Resource::POD))?;
        // A UID from another namespace must not find what was read there.
        let key = Uid::from(format!("{namespace}/{}", owner.uid.0));
        if let Some((_, link)) = self.links.lock().get(&key).filter(|(read, _)| read.elapsed() < FRESH) {
            return Some(link.clone());
        }
        let path = is_object_name(&owner.name).then(|| resource.object(Some(namespace), &owner.name))?;
        let body = context.api.get(CALL, &path).await.ok()??;
        let workload = match owner.is_pod() {
            true => {
                let is_lead = |pod: &PodInfo| leads_pods(|key| pod.labels.get(key).map(|value| &**value));
                Workload::of_lead(&decode::pod_body(&body).filter(is_lead)?)
            }
            false => owners::workload(resource, &body).ok()?.1,
        };
        let object = parse_to_depth(str::from_utf8(&body).ok()?, 3).ok()?;
        let user = non_empty(&object["metadata"]["annotations"][USER]).filter(|_| owner.is_operators());
        let link = Arc::new(Link { user: user.map(str::to_owned), workload });
        let mut links = self.links.lock();
        links.retain(|_, (read, _)| read.elapsed() < FRESH);
        (link.workload.id.uid == owner.uid).then(|| {
            links.insert(key, (Instant::now(), link.clone()));
            link
        })
    }
}

/// For the gate. It is empty if they cannot be read in time.
pub async fn owners_of(context: &Context, pod: &PodInfo) -> Vec<Workload> {
    let above = timeout(GATE_PATIENCE, context.chains.above(context, &pod.id.namespace, pod.controller())).await;
    above.unwrap_or_default().iter().map(|link| link.workload.clone()).collect()
}

/// For a pod, or a Job that is a gang by itself.
pub async fn set_scheduler(context: &Context, request: &Request<'_>, object: &str) -> Decision {
    match timeout(PATIENCE, is_member(context, request, object)).await {
        Ok(Some(true)) => pods::set_scheduler(context, request),
        _ => Decision::default(),
    }
}

async fn is_member(context: &Context, request: &Request<'_>, object: &str) -> Option<bool> {
    let (job, pod) = match request.kind.kind == JOB.kind {
        true => {
            let template: Value = parse_to_depth(object, NESTING.most).ok()?["spec"]["template"].take();
            let pod = json!({"metadata": {"labels": template["metadata"]["labels"]}}).to_string();
            (Some(owners::workload(JOB, object).ok()?.1), decode::pod_body(pod.as_bytes())?)
        }
        false => (None, decode::pod_body(object.as_bytes())?),
    };
    let controller = job.as_ref().map_or(pod.controller(), |job| job.controller.as_ref());
    let above = context.chains.above(context, &request.namespace, controller).await;
    let (is_declared, would_derive, said) = {
        let chain = job.iter().chain(above.iter().map(|link| &link.workload));
        let names_a_group =
            |it: &Workload| it.declared.as_ref().is_some_and(|own| !own.is_foreign && own.group.is_some());
        let would_derive = match chain.clone().derive(&pod) {
            // A Job that an operator has made for a role stays as the operator wrote it.
            Ok(found) => found.is_some_and(|(owner, _)| owner.id.is_operators() == job.is_none()),
            Err(_) => job.is_none(),
        };
        let is_declared = job.is_none() && chain.clone().any(|it| it.id.is_operators() && names_a_group(it));
        (is_declared, would_derive, chain.switch())
    };
    Some(is_declared || would_derive && context.chains.is_switched_on(context, &request.namespace, said).await)
}
