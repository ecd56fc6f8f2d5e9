//! What a name on the command line refers to, and what keeps a workload from having pods at all.

use anyhow::{Context, bail};
use serde_json::Value;

use super::derived::owners_below;
use super::is_owned_by;
use crate::api::gang_run::{FAILED, SUCCEEDED};
use crate::api::owners::{OWNER_KINDS, OperatorKind, OwnerKind, operator_kinds, owner_resource};
use crate::api::resources::{POD_GROUP, is_group_kind};
use crate::json::{items, text};
use crate::k8s::syntax::is_object_name;
use crate::k8s::{Resource, conditions};
use crate::scheduling::model::Text;
use crate::snapshot::{Reader, Snapshot};
use crate::{owners, workloads};

const KUEUE: &str = "kueue.x-k8s.io";

/// Of the many Jobs that an operator may make, only so many are asked for their warnings.
const MOST_MAKERS: usize = 16;

/// In the order in which a bare name is looked up: each kind, and its other spellings.
fn explainable_kinds() -> Vec<(&'static str, &'static [&'static str])> {
    let mut kinds: Vec<(&str, &[&str])> = vec![("PodGroup", &["pg", "pgs"]), ("PodGang", &[])];
    kinds.extend(["PyTorchJob", "TFJob", "FLApp", "Hyperqueue"].map(|kind| (kind, &[][..])));
    // What the user made comes before what a controller made from it.
    kinds.extend(operator_kinds().map(|owner| (owner.resource.kind, owner.short_names)));
    let mut owners: Vec<&OwnerKind> = OWNER_KINDS.iter().collect();
    owners.sort_by_key(|owner| owner.is_intermediate);
    kinds.extend(owners.iter().map(|owner| (owner.resource.kind, owner.short_names)));
    kinds.push(("Pod", &["po"]));
    kinds
}

/// Whether kubectl would take `spelled` for the kind: in any case, plural, short, or with its API group.
pub(super) fn is_spelling_of(spelled: &str, kind: &str) -> bool {
    let spelled = spelled.split('.').next().unwrap_or_default().to_lowercase();
    [&*spelled, spelled.trim_end_matches('s')].contains(&&*kind.to_lowercase())
        || explainable_kinds().iter().any(|(known, short)| *known == kind && short.contains(&&*spelled))
}

/// Whether the word is a kind, as in `job train`.
pub fn is_kind(word: &str) -> bool {
    !word.contains('/') && explainable_kinds().iter().any(|(kind, _)| is_spelling_of(word, kind))
}

pub struct Subject {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub object: Value,
}

/// `wanted` is `NAME` or `KIND/NAME`.
pub async fn find(
    snapshot: &Snapshot,
    live: Option<&Reader>,
    namespace: &str,
    wanted: &str,
) -> anyhow::Result<Subject> {
    let (spelled, name) = wanted.split_once('/').map_or((None, wanted), |(kind, name)| (Some(kind), name));
    let is_meant = |(kind, _): &(&str, &[&str])| spelled.is_none_or(|spelled| is_spelling_of(spelled, kind));
    let kinds = explainable_kinds();
    if !kinds.iter().any(is_meant) {
        let kinds = kinds.iter().map(|(kind, _)| kind.to_lowercase()).collect::<Vec<_>>().join(", ");
        bail!(
            "{:?} is no kind that Muster knows; the kinds are {kinds}. For a namespace, use -n",
            spelled.unwrap_or_default()
        );
    }
    anyhow::ensure!(is_object_name(name), "{name:?} is not the name of an object");
    let (mut found, mut unread) = (Vec::new(), snapshot.unread());
    for (kind, _) in kinds.into_iter().filter(is_meant) {
        let mut here = snapshot.objects.iter().filter(|object| object.namespace == namespace);
        let object = match (workloads::kind(kind), live) {
            (Some(ours), Some(reader)) => {
                let path = ours.resource.object(Some(namespace), name);
                match reader.api.get_json("explain", &path).await {
                    Err(error) if error.code() == Some(403) => {
                        unread.push(format!("could not read {}: that needs the verb get", ours.resource.full_name()));
                        None
                    }
                    other => other.with_context(|| format!("cannot read {kind} {name}"))?,
                }
            }
            _ => here.clone().find(|it| it.resource.kind == kind && it.name == name).map(|it| it.value()),
        };
        // A workload that cannot be read is still known by its PodGroup.
        let mut owns_a_group = || here.any(|it| it.resource == POD_GROUP && is_owned_by(&it.value(), kind, name));
        if object.is_some() || kind != "Pod" && owns_a_group() {
            let object = object.unwrap_or_default();
            found.push(Subject { kind, namespace: namespace.to_owned(), name: name.to_owned(), object });
        }
    }
    if found.is_empty() {
        let what = if spelled.is_some() { wanted.to_owned() } else { format!("PodGroup, workload or pod {name}") };
        let elsewhere =
            snapshot.objects.iter().find(|it| it.name == name && it.resource.namespaced && it.namespace != namespace);
        let hint = elsewhere.map(|it| format!("try -n {}", it.namespace));
        let more: String = hint.into_iter().chain(unread).map(|sentence| format!("; {sentence}")).collect();
        bail!("found no {what} in namespace {namespace}{more}");
    }
    Ok(found.swap_remove(found.iter().position(Subject::is_suspended).unwrap_or(0)))
}

impl Subject {
    pub fn is_suspended(&self) -> bool {
        owners::is_suspended(&self.object) && !self.has_ended()
    }

    pub fn has_ended(&self) -> bool {
        self.outcome().is_some()
    }

    /// `Succeeded` or `Failed`, once a workload's own status says so.
    pub fn outcome(&self) -> Option<&'static str> {
        owners::ending(&self.object).map(|state| if state.eq_ignore_ascii_case(FAILED) { FAILED } else { SUCCEEDED })
    }

    fn is_operators(&self) -> bool {
        OperatorKind::find(text(&self.object["apiVersion"]), self.kind).is_some()
    }

    /// The outcome with which Kubernetes or another project's operator has ended it.
    pub fn others_ending(&self) -> Option<&'static str> {
        self.outcome().filter(|_| workloads::kind(self.kind).is_none() && !is_group_kind(self.kind))
    }

    /// What is wrong with the gang that a workload declares, which keeps its pods from being created or placed.
    pub fn declaration_fault(&self) -> Option<Text> {
        let resource = owner_resource(text(&self.object["apiVersion"]), self.kind)?;
        owners::workload(resource, self.object.to_string()).ok()?.1.declared?.fault
    }

    /// Itself, and for a Deployment its ReplicaSets: whatever would be named as the owner of its pods.
    pub fn owners(&self, snapshot: &Snapshot) -> Vec<(&'static str, String)> {
        if self.is_operators() {
            let below = owners_below(snapshot, &self.namespace, self.kind, &self.name);
            return [(self.kind, self.name.clone())].into_iter().chain(below).collect();
        }
        let intermediate = OWNER_KINDS.iter().filter(|owner| owner.is_intermediate);
        let sets =
            intermediate.flat_map(|owner| snapshot.all(owner.resource)).filter(|set| set.namespace == self.namespace);
        let sets = sets.filter(|set| is_owned_by(&set.value(), self.kind, &self.name));
        sets.map(|set| (set.resource.kind, set.name.clone())).chain([(self.kind, self.name.clone())]).collect()
    }

    /// The reason and message with which a workload that Muster runs has ended or been refused.
    pub fn ending(&self) -> Option<(&str, &str)> {
        let is_final =
            |(kind, status): &(&str, &str)| conditions::find(&self.object["status"], kind)["status"] == *status;
        let (kind, _) = [("Accepted", "False"), ("Failed", "True"), ("Succeeded", "True"), ("Invalid", "True")]
            .into_iter()
            .find(is_final)?;
        let found = conditions::find(&self.object["status"], kind);
        Some((text(&found["reason"]), text(&found["message"])))
    }

    /// The name of the Kueue Workload that stands for it, and why Kueue has not admitted that. An error is for a note.
    pub async fn kueue_workload(&self, reader: &Reader) -> Result<Option<(String, String)>, String> {
        let Some(version) = reader.version_of(KUEUE) else { return Ok(None) };
        // The version comes from discovery, so no fixed `Resource` describes this kind.
        let path = format!("/apis/{version}/namespaces/{}/workloads", self.namespace);
        let list = reader.api.get_json("explain", &path).await.map_err(|error| match error.code() {
            Some(403) => format!("could not read workloads.{KUEUE}: that needs the verb list in a Role"),
            _ => format!("could not read workloads.{KUEUE}: {error}"),
        });
        let list = list?.unwrap_or_default();
        let owned = items(&list["items"]).iter().filter(|workload| is_owned_by(workload, self.kind, &self.name));
        Ok(owned.max_by_key(|workload| text(&workload["metadata"]["creationTimestamp"])).map(|workload| {
            let (name, queue) = (text(&workload["metadata"]["name"]), text(&workload["spec"]["queueName"]));
            let unmet = ["QuotaReserved", "Admitted"].map(|kind| conditions::find(&workload["status"], kind));
            let why = unmet.iter().find(|it| it["status"] == "False").map(|it| format!(": {}", text(&it["message"])));
            let message = format!("Kueue has not admitted Workload {name} from LocalQueue {queue}");
            (name.to_owned(), message + &why.unwrap_or_default())
        }))
    }

    /// The newest warning about what makes its pods, such as a quota that refuses them. `group` is its PodGroup.
    pub async fn last_warning(&self, snapshot: &Snapshot, reader: &Reader, group: &Value) -> Option<String> {
        let mut makers: Vec<(&str, String)> = self.owners(snapshot);
        let owners = items(&group["metadata"]["ownerReferences"]).iter();
        makers.extend(owners.map(|owner| (text(&owner["kind"]), text(&owner["name"]).to_owned())));
        let is_operators = |kind: &str| operator_kinds().any(|it| it.resource.kind == kind);
        makers.retain(|(kind, _)| {
            workloads::kind(kind).is_some() || OwnerKind::named(kind).is_some() || is_operators(kind)
        });
        if self.is_operators() {
            makers.truncate(MOST_MAKERS);
        }
        let mut warnings = Vec::new();
        for (kind, name) in makers.iter().filter(|(_, name)| is_object_name(name)) {
            let about = format!("type%3DWarning,involvedObject.kind%3D{kind},involvedObject.name%3D{name}");
            let path = format!("{}?fieldSelector={about}", Resource::EVENT.collection(Some(&self.namespace)));
            let events = reader.api.get_json("explain", &path).await.ok()??;
            warnings.extend(items(&events["items"]).iter().map(|event| {
                let time = event["lastTimestamp"].as_str().unwrap_or(text(&event["metadata"]["creationTimestamp"]));
                let (reason, message) = (text(&event["reason"]), text(&event["message"]));
                (time.to_owned(), format!("{kind} {name} last warned {reason}: {message}"))
            }));
        }
        warnings.into_iter().max().map(|(_, warning)| warning)
    }
}
