//! Who submitted an object: the annotation that only this hook sets.
//!
//! It is the identity of whoever created the object. What Kubernetes' controllers or Muster create has its owner's
//! user, read from the owner itself. Neither a template nor anyone else's owner reference is believed.
//!
//! What an operator makes has the user of the operator's object, where gangs are derived from that.
//!
//! [`conditions`] and [`Users::concerns`] state one rule twice: an owner's annotation counts only if the hook guards it.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::hooks::declares;
use super::pods::DEFAULT_SCHEDULER;
use super::review::{Context, Decision, Request, UserInfo};
use crate::api::limits::{self, NESTING};
use crate::api::names::{GANG, GROUP, IMPLICIT, USER};
use crate::api::owners::{CRON_JOB, OWNER_KINDS, OwnerKind, operator_kinds};
use crate::decode::{self, Key, OWN_KEYS};
use crate::json::{items, non_empty, parse_to_depth, text};
use crate::k8s::syntax::is_object_name;
use crate::k8s::{Api, Resource};
use crate::workloads;

const CALL: &str = "user";
const SELF_REVIEW: Resource =
    Resource::cluster_scoped("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews");

/// Among the extras of a service account's identity: the pod that its token was made for.
const POD_UID: &str = "authentication.kubernetes.io/pod-uid";

/// For reading an owner. It is below the 3 s that the API server gives the hook.
const PATIENCE: Duration = Duration::from_secs(2);

/// How many owners' users are remembered.
const REMEMBERED: usize = 1024;

/// The service accounts, in `kube-system`, of the controllers that make one of these kinds from another.
const CONTROLLERS: [&str; 5] = [
    "cronjob-controller",
    "deployment-controller",
    "job-controller",
    "replicaset-controller",
    "statefulset-controller",
];

/// The built-in kinds that get the annotation.
pub fn built_in_kinds() -> impl Iterator<Item = Resource> {
    OWNER_KINDS.iter().map(|owner| owner.resource).chain([Resource::POD, CRON_JOB])
}

/// In CEL: for a request that writes a value of its own, and for any other that needs the hook.
/// They must not fail on any object.
pub fn conditions(schedulers: &[String]) -> [String; 2] {
    let value = |object: &str| {
        let all = format!("{object}.metadata.annotations");
        format!("(has({all}) && '{USER}' in {all} ? {all}['{USER}'] : '')")
    };
    let concerns = |object: &str| {
        let ours = json!(schedulers);
        let of_owner = |owner: &str| {
            let (template, scheduler) =
                (format!("{owner}.spec.template"), format!("{owner}.spec.template.spec.schedulerName"));
            let [own, of_pods] =
                [owner, &template].map(|it| format!("has({it}.metadata) && {}", declares(it, OWN_KEYS)));
            format!(
                "(has({owner}.spec) && has({template}) && has({template}.spec) && has({scheduler}) && \
                 ({scheduler} in {ours} || {scheduler} == '{DEFAULT_SCHEDULER}' && ({own} || {of_pods})))"
            )
        };
        format!(
            "(request.resource.group == '' ? {object}.spec.schedulerName in {ours} : \
             request.resource.resource == 'cronjobs' ? {} : request.resource.group in ['batch', 'apps'] ? {} : true)",
            of_owner(&format!("{object}.spec.jobTemplate")),
            of_owner(object),
        )
    };
    let (new, old) = (value("object"), value("oldObject"));
    // A write to the status may show any spec, since the API server puts the old one back afterwards.
    let is_due = format!(
        "(request.operation == 'UPDATE' && {} ? {new} != {old} : {})",
        concerns("oldObject"),
        concerns("object")
    );
    // A Deployment's annotations are copied to its ReplicaSets, and that one has been through this hook.
    let is_copied = "request.resource.resource == 'replicasets' && (request.userInfo.username in \
                     ['system:serviceaccount:kube-system:deployment-controller', 'system:kube-controller-manager'] || \
                     has(request.userInfo.groups) && 'system:masters' in request.userInfo.groups)";
    let is_own = format!("({new} != '' && !({is_copied}))");
    [format!("{is_own} && {is_due}"), format!("!{is_own} && {is_due}")]
}

#[derive(Default)]
pub struct Users {
    /// Whom Muster's own requests come from.
    own_name: OnceCell<String>,
    /// By the owner's UID, so that a Job's pods cost one read.
    of_owners: Mutex<HashMap<String, String>>,
}

impl Users {
    /// It refuses nothing. A user that cannot be told is left out.
    pub async fn stamp(&self, context: &Context, request: &Request<'_>, object: &str) -> Decision {
        let kind = request.kind.kind.as_str();
        let object = parse(object);
        let old = request.old_object.map(|old| parse(old.get()));
        let user = match old.filter(|old| request.kind.operators().is_some() || Self::concerns(context, kind, old)) {
            Some(old) => annotated(&old).map(str::to_owned),
            None => timeout(PATIENCE, self.submitter(context, request, &object)).await.ok().flatten(),
        };
        let path = format!("/metadata/annotations/{}", USER.replace('/', "~1"));
        let change = match user {
            user if user.as_deref() == annotated(&object) => None,
            None => Some(json!({ "op": "remove", "path": path })),
            Some(user) if object["metadata"]["annotations"].is_object() => {
                Some(json!({ "op": "add", "path": path, "value": user }))
            }
            Some(user) => Some(json!({ "op": "add", "path": "/metadata/annotations", "value": { USER: user } })),
        };
        Decision { change, ..Decision::default() }
    }

    async fn submitter(&self, context: &Context, request: &Request<'_>, object: &Value) -> Option<String> {
        let (metadata, who) = (&object["metadata"], &request.user_info);
        let controller = items(&metadata["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        // Another project's operator acts for somebody, and only its object can say for whom.
        let is_operator = controller.is_some() && account(who).is_some_and(|(home, _)| home != request.namespace);
        if let Some(user) = self.of_operators_object(context, request, metadata, is_operator).await {
            return Some(user);
        }
        if request.kind.operators().is_some() && !is_derived_from(context, request, metadata).await {
            return None;
        }
        // A PodGroup that Muster makes from annotations has no user: its owners are whom its pods say.
        let is_implicit = request.kind.kind == "PodGroup" && metadata["labels"][IMPLICIT] == "true";
        if (controller.is_some() || is_implicit) && self.is_trusted(&context.api, who).await? {
            return self.of_owner(context, &request.namespace, controller?).await;
        }
        Some(who.username.clone()).filter(|name| !is_operator && (1..=limits::USER.most).contains(&name.len()))
    }

    /// The user of the outermost of an operator's objects above this one. A pod may speak for those that it owns.
    async fn of_operators_object(
        &self,
        context: &Context,
        request: &Request<'_>,
        metadata: &Value,
        is_operator: bool,
    ) -> Option<String> {
        let (who, child) =
            (&request.user_info, decode::pod_body(json!({"metadata": metadata}).to_string().as_bytes())?);
        let is_labelled = operator_kinds().filter_map(|kind| kind.pod_label).any(|key| child.labels.get(key).is_some());
        let controller = child.controller().filter(|owner| owner.is_operators() || is_labelled)?;
        let is_owner = who.extra[POD_UID][0] == *controller.uid.0;
        if !is_operator && !is_owner && !self.is_trusted(&context.api, who).await? {
            return None;
        }
        let chain = context.chains.above(context, &request.namespace, Some(controller)).await;
        chain.iter().rev().find_map(|link| link.user.clone())
    }

    /// Whether the owner references that it writes are true. `system:masters` may impersonate anyone as it is.
    async fn is_trusted(&self, api: &Api, who: &UserInfo) -> Option<bool> {
        if account(who).is_some_and(|(home, name)| home == "kube-system" && CONTROLLERS.contains(&name))
            || who.username == "system:kube-controller-manager"
            || who.groups.iter().any(|group| group == "system:masters")
        {
            return Some(true);
        }
        let read = async || {
            let review = json!({ "apiVersion": SELF_REVIEW.api_version, "kind": SELF_REVIEW.kind });
            let answer = api.post(CALL, &SELF_REVIEW.collection(None), &review).await.map_err(drop)?;
            let answer: Value = serde_json::from_slice(&answer).map_err(drop)?;
            Ok::<_, ()>(text(&answer["status"]["userInfo"]["username"]).to_owned())
        };
        Some(*self.own_name.get_or_try_init(read).await.ok()? == who.username)
    }

    async fn of_owner(&self, context: &Context, namespace: &str, reference: &Value) -> Option<String> {
        let [version, kind, name, uid] = ["apiVersion", "kind", "name", "uid"].map(|key| text(&reference[key]));
        if let Some(user) = self.of_owners.lock().get(uid) {
            return Some(user.clone());
        }
        let workloads = workloads::KINDS.iter().map(|it| it.resource);
        let resource = built_in_kinds().chain(workloads).find(|it| (it.api_version, it.kind) == (version, kind))?;
        let path = is_object_name(name).then(|| resource.object(Some(namespace), name))?;
        let owner =
            parse_to_depth(str::from_utf8(&context.api.get(CALL, &path).await.ok()??).ok()?, NESTING.most).ok()?;
        let is_it = owner["metadata"]["uid"] == uid && Self::concerns(context, kind, &owner);
        let user = annotated(&owner).filter(|_| is_it)?.to_owned();
        // A template can stop naming Muster and name it again, which gives its object another user.
        if OwnerKind::named(kind).map_or(resource != CRON_JOB, |it| it.has_fixed_template) {
            let mut known = self.of_owners.lock();
            if known.len() >= REMEMBERED {
                known.clear();
            }
            known.insert(uid.to_owned(), user.clone());
        }
        Some(user)
    }

    /// Whether the object is Muster's, or makes pods that will be.
    fn concerns(context: &Context, kind: &str, object: &Value) -> bool {
        let owner = match kind {
            "Pod" => return context.workloads.schedules(text(&object["spec"]["schedulerName"])),
            "CronJob" => &object["spec"]["jobTemplate"],
            _ if OwnerKind::named(kind).is_some() => object,
            _ => return true,
        };
        let template = &owner["spec"]["template"];
        let has = |object: &Value, key| match key {
            Key::Label(key) => non_empty(&object["metadata"]["labels"][key]).is_some(),
            Key::Annotation(key) => non_empty(&object["metadata"]["annotations"][key]).is_some(),
        };
        let scheduler = text(&template["spec"]["schedulerName"]);
        let is_declared = OWN_KEYS.into_iter().any(|key| has(owner, key) || has(template, key));
        context.workloads.schedules(scheduler) || scheduler == DEFAULT_SCHEDULER && is_declared
    }
}

/// Whether an operator's object will have gangs. Any other stays as it was written.
async fn is_derived_from(context: &Context, request: &Request<'_>, metadata: &Value) -> bool {
    let said = text(&metadata["annotations"][GANG]).trim().parse().ok();
    ["labels", "annotations"].iter().any(|map| non_empty(&metadata[map][GROUP]).is_some())
        || context.chains.is_switched_on(context, &request.namespace, said).await
}

fn parse(json: &str) -> Value {
    parse_to_depth(json, NESTING.most).unwrap_or_default()
}

fn annotated(object: &Value) -> Option<&str> {
    non_empty(&object["metadata"]["annotations"][USER])
}

/// The namespace and the name of a service account.
fn account(who: &UserInfo) -> Option<(&str, &str)> {
    who.username.strip_prefix("system:serviceaccount:")?.split_once(':')
}
