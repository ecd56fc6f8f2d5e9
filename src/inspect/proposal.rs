//! The user's manifests, turned into the objects that the API server and the controllers would make of them.

use anyhow::{Context, Error, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::derived::{Lineage, may_own};
use super::{admission, compute_domain, is_owned_by};
use crate::api::autoscalers::PROVISIONING_REQUEST;
use crate::api::limits::{self, COPIES, KEY, NAME, WHAT_IF_PODS};
use crate::api::names::USER;
use crate::api::owners::{CRON_JOB, OperatorKind, OwnerKind, is_owner_kind};
use crate::api::resources::{POD_GANG, is_group_kind};
use crate::decode::{self, RawCustom, RawPod, ReferentKind};
use crate::files::Document;
use crate::json::{self, items, text};
use crate::k8s::Resource;
use crate::k8s::syntax::is_object_name;
use crate::k8s::time::timestamp;
use crate::scheduling::Event;
use crate::scheduling::model::{Map, Time};
use crate::snapshot::{Object, Reader, Snapshot, kinds};
use crate::{owners, workloads};

/// Kinds that decide whether and how a pod is admitted. A dry run would not see those that are only in the files.
const ADMITTING: [&str; 5] = ["Namespace", "PriorityClass", "RuntimeClass", "LimitRange", "ServiceAccount"];

/// What one document adds.
#[derive(Default)]
pub struct Submission {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub events: Vec<Event>,
    /// In place of `events`, for each stage that follows the completion of another.
    pub followers: Vec<Vec<Event>>,
    /// The reason and message with which it would get no pods.
    pub held: Option<(&'static str, String)>,
}

pub struct Proposal<'a> {
    /// What the documents replace is taken out of it.
    pub snapshot: Snapshot,
    pub live: Option<&'a Reader>,
    pub namespace: &'a str,
    pub schedulers: Vec<String>,
    /// Who submits, where the command line says.
    pub user: Option<String>,
    /// Who the webhook would say submits, for pods that get no dry run.
    pub caller: Option<String>,
    pub now: Time,
    pub notes: Vec<String>,
}

/// A pod, and the names of all that are like it.
type Batch = (Value, Vec<String>);

#[derive(Default)]
pub struct PodsSoFar {
    /// By the pod's labels, annotations and spec.
    admitted: Map<String, Value>,
    /// By namespace, the pods so far and how many of each.
    charged: Map<String, Vec<(Value, usize)>>,
    pub count: usize,
    pub labels: usize,
}

fn makes_pods(object: &Value) -> bool {
    workload_kind(object).is_some() || kinds::of(object).is_some_and(|it| it == Resource::POD || is_owner(it))
}

fn is_owner(resource: Resource) -> bool {
    is_owner_kind(resource.api_version, resource.kind) || OperatorKind::of(resource).is_some()
}

/// Whether other projects or versions have a kind of that name, so that another `apiVersion` is no mistake.
fn has_namesakes(resource: Resource) -> bool {
    [CRON_JOB, POD_GANG, PROVISIONING_REQUEST].contains(&resource)
        || ReferentKind::of(resource).is_some()
        || kinds::is_operators(resource)
}

/// In Muster's own keys.
fn declares(object: &Value) -> bool {
    decode::pod(&json!({"metadata": object["metadata"]}).to_string())
        .is_ok_and(|it| it.1.declared.is_some_and(|it| !it.is_foreign))
}

fn workload_kind(object: &Value) -> Option<&'static workloads::adapter::WorkloadKind> {
    workloads::kind(text(&object["kind"])).filter(|kind| object["apiVersion"] == kind.resource.api_version)
}

impl Proposal<'_> {
    pub async fn expand(&mut self, documents: Vec<Document>) -> anyhow::Result<Vec<Submission>> {
        if documents.iter().any(|it| ADMITTING.contains(&text(&it.value["kind"]))) {
            self.live = None;
        }
        let with_pods = documents.iter().any(|document| makes_pods(&document.value));
        let mut objects: Vec<(String, Value)> = Vec::new();
        let mut seen = Map::default();
        for (index, Document { origin, mut value }) in documents.into_iter().enumerate() {
            value = compute_domain::channel_template(&value).unwrap_or(value);
            let title = identify(&mut value, self.namespace, index, self.now).with_context(|| origin.clone())?;
            let id = [&value["apiVersion"], &value["metadata"]["namespace"]].map(|it| format!("{it}{title}"));
            let about = format!("{origin}: {title}");
            if let Some(first) = seen.insert(id, origin) {
                bail!("{about}: it is also at {first}");
            }
            // A snapshot has CronJobs only for what they pass on to their Jobs.
            if kinds::of(&value).is_none_or(|kind| kind == CRON_JOB) && workload_kind(&value).is_none() {
                let (kind, version) = (text(&value["kind"]), text(&value["apiVersion"]));
                let known = kinds::all().filter(|it| !has_namesakes(*it)).map(|it| (it.kind, it.api_version));
                let mut known =
                    known.chain(workloads::KINDS.iter().map(|it| (it.resource.kind, it.resource.api_version)));
                let is_others_queue = kind == "Queue" && version.starts_with("scheduling.");
                match known.find(|(known, _)| known.eq_ignore_ascii_case(kind)).filter(|_| !is_others_queue) {
                    Some((known, wanted)) => {
                        bail!("{about}: what-if reads {known} of {wanted}, not {kind} of {version}")
                    }
                    None => self.notes.push(format!("{about} is left out: what-if does not read that kind")),
                }
                continue;
            }
            ensure!(
                is_object_name(text(&value["metadata"]["name"])),
                "{about}: metadata.name must be lower case letters, digits, - and ."
            );
            self.quote(&mut value, "", &about).with_context(|| about.clone())?;
            if value["kind"] == "NodeBooking" {
                decode::booking_spec(&value["spec"]).map_err(|fault| anyhow!("{about}: {fault}"))?;
            }
            if value["kind"] == "Flavor" {
                let json = value.to_string();
                let flavor: RawCustom = serde_json::from_str(&json).with_context(|| about.clone())?;
                flavor.flavor().map_err(|fault| anyhow!("{about}: {fault}"))?;
            }
            self.replace_existing(&mut value, with_pods, &about);
            objects.push((about, value));
        }
        // Pods find their priority class wherever in the files it is.
        objects.sort_by_key(|(_, object)| makes_pods(object) || is_group_kind(text(&object["kind"])));
        let (mut submissions, mut so_far) = (Vec::new(), PodsSoFar::default());
        for (about, object) in objects {
            submissions.push(self.submit(object, &about, &mut so_far).await.context(about)?);
        }
        Ok(submissions)
    }

    /// Labels and annotations are text. A whole number can only have been meant as its digits.
    fn quote(&mut self, value: &mut Value, path: &str, about: &str) -> anyhow::Result<()> {
        let mut parents = path.rsplit('.').skip(1);
        let (parent, grandparent) = (parents.next(), parents.next());
        let is_text = matches!(parent, Some("labels" | "annotations" | "nodeSelector" | "matchLabels"))
            || matches!(parent, Some("args" | "command" | "values"))
            || path.ends_with(".value") && matches!(grandparent, Some("env" | "tolerations" | "taints"));
        let shown = || path[1..].replace('\0', ".");
        match value {
            Value::Object(fields) => {
                // An empty field is one that is absent.
                fields.retain(|_, field| !field.is_null());
                for (key, field) in fields {
                    let key = limits::cut(key.replace('.', "\0"), KEY.most);
                    self.quote(field, &format!("{path}.{key}"), about)?;
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.quote(item, &format!("{path}.{index}"), about)?;
                }
            }
            Value::Number(number) if is_text && !number.is_f64() => {
                self.notes.push(format!("{about}: kubectl needs quotes around {number} in {}", shown()));
                *value = number.to_string().into();
            }
            Value::Number(_) | Value::Bool(_) if is_text => {
                bail!("{}: put {value} in quotes, since it is text", shown())
            }
            // As kubectl reads it, 4.0 is 4.
            Value::Number(number) if number.is_f64() => {
                if let Some(whole) = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 1e15) {
                    *value = (whole as i64).into();
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes out what exists under the same name. A PodGroup that comes alone is edited, and keeps its turn.
    fn replace_existing(&mut self, object: &mut Value, with_pods: bool, about: &str) {
        let known = kinds::of(object);
        let (kind, name) = (text(&object["kind"]).to_owned(), text(&object["metadata"]["name"]).to_owned());
        let namespace = if known.is_none_or(|it| it.namespaced) { text(&object["metadata"]["namespace"]) } else { "" };
        let namespace = namespace.to_owned();
        let old = known.and_then(|known| self.snapshot.get(known, &namespace, &name));
        if !makes_pods(object) && (!is_group_kind(&kind) || !with_pods) {
            if let Some(old) = old {
                for key in ["uid", "creationTimestamp", "generation"] {
                    object["metadata"][key] = old["metadata"][key].clone();
                }
                object["status"] = object.get("status").unwrap_or(&old["status"]).clone();
                json::remove_nulls(object);
                json::remove_nulls(&mut object["metadata"]);
                self.notes.push(format!("{about} exists, and is taken as changed"));
            }
            return;
        }
        json::remove(object, "status");
        let before = self.snapshot.objects.len();
        self.snapshot.objects.retain(|it| Some(it.resource) != known || it.namespace != namespace || it.name != name);
        let mut owners = if kind == "Pod" { Vec::new() } else { vec![(kind, name)] };
        while let Some((kind, name)) = owners.pop() {
            self.snapshot.objects.retain(|it| {
                let owned = it.namespace == namespace && is_owned_by(&it.value(), &kind, &name);
                if owned && may_own(it) {
                    owners.push((it.resource.kind.to_owned(), it.name.clone()));
                }
                !owned
            });
        }
        if self.snapshot.objects.len() < before {
            self.notes.push(format!("{about} exists, and is taken as deleted and submitted again"));
        }
    }

    async fn submit(&mut self, mut object: Value, about: &str, so_far: &mut PodsSoFar) -> anyhow::Result<Submission> {
        let [namespace, name] = ["namespace", "name"].map(|key| text(&object["metadata"][key]).to_owned());
        let mut new = Submission { kind: text(&object["kind"]).to_owned(), namespace, name, ..Submission::default() };
        let mut suspended = object["kind"] == "Job" && object["spec"]["suspend"] == true;
        let is_operated = workload_kind(&object).is_none() && kinds::of(&object).and_then(OperatorKind::of).is_some();
        let (made, batches) = match (workload_kind(&object), kinds::of(&object)) {
            _ if is_operated => {
                suspended = owners::is_suspended(&object);
                Default::default()
            }
            (Some(kind), _) => {
                let preview = workloads::preview(kind, &object, self.schedulers.clone()).map_err(|it| anyhow!(it))?;
                self.notes.extend(preview.warnings.iter().map(|warning| format!("{about}: {warning}")));
                suspended = preview.suspended;
                let mut group = preview.group;
                group["metadata"]["uid"] = format!("{}-group", text(&object["metadata"]["uid"])).into();
                group["metadata"]["creationTimestamp"] = object["metadata"]["creationTimestamp"].clone();
                (vec![group], preview.pods)
            }
            (_, Some(kind)) if let Some(owner) = OwnerKind::of(kind) => {
                controlled(owner, self.admit_workload(kind, object.clone(), about).await?)?
            }
            _ if object["kind"] == "Pod" => (Vec::new(), vec![(object.clone(), vec![new.name.clone()])]),
            (_, kind) => {
                if let Some(kind) = kind.filter(|kind| !is_group_kind(kind.kind)) {
                    object["metadata"]["namespace"] = if kind.namespaced { &*new.namespace } else { "" }.into();
                    self.snapshot.objects.retain(|it| {
                        it.resource != kind || it.name != new.name || kind.namespaced && it.namespace != new.namespace
                    });
                    self.snapshot.objects.push(Object::new(kind, &object));
                }
                (vec![object.clone()], Vec::new())
            }
        };
        if suspended {
            new.held = Some(("Suspended", "it is suspended, and has no pods until it is resumed".to_owned()));
            return Ok(new);
        }
        if object["metadata"]["labels"]["kueue.x-k8s.io/queue-name"].is_string() {
            self.notes.push(format!("{about}: where Kueue runs, it must admit this first"));
        }
        for object in &made {
            if let Some(resource) = kinds::of(object)
                && let Some(event) = Object::new(resource, object).event()?
            {
                new.events.push(event);
            }
        }
        let mut charged = so_far.charged.remove(&new.namespace).unwrap_or_default();
        let before = charged.len();
        let mut lineage = Lineage::default();
        new.events.iter().for_each(|event| lineage.add(event));
        if is_operated {
            charged.extend(self.operate(&object, about, &mut new, so_far).await?);
        }
        for (mut pod, names) in batches {
            pod["metadata"]["creationTimestamp"] = object["metadata"]["creationTimestamp"].clone();
            let pod = self.admit(pod, so_far).await?;
            let mut info = decode::pod(&pod.to_string())?.1;
            self.move_if_derived(&lineage, &mut info);
            so_far.count += names.len();
            so_far.labels += names.len() * info.labels.iter().count();
            WHAT_IF_PODS.check("in all the files", so_far.count).map_err(Error::msg)?;
            COPIES.check("on all the pods", so_far.labels).map_err(Error::msg)?;
            for name in &names {
                let mut info = info.clone();
                info.id.name = name.as_str().into();
                info.id.uid = format!("{}-{name}", text(&object["metadata"]["uid"])).into();
                new.events.push(Event::Pod(Box::new(info)));
            }
            charged.push((pod, names.len()));
        }
        let quotas = self.snapshot.all(Resource::QUOTA).filter(|quota| quota.namespace == new.namespace);
        let quotas: Vec<Value> = quotas.map(Object::value).collect();
        let shortage = (!quotas.is_empty()).then(|| workloads::quota_shortage(&quotas, &charged)).flatten();
        if let Some(shortage) = shortage {
            new.held = Some(("ResourceQuotaExceeded", shortage));
            (new.events, new.followers) = Default::default();
            charged.truncate(before);
        }
        so_far.charged.insert(new.namespace.clone(), charged);
        Ok(new)
    }

    async fn admit_workload(&mut self, kind: Resource, mut workload: Value, about: &str) -> anyhow::Result<Value> {
        if let Some(reader) = self.live {
            match admission::template(&reader.api, kind, &workload).await? {
                Ok(template) => {
                    workload["spec"]["template"] = template;
                    return Ok(workload);
                }
                Err(why) => self.notes.push(format!("{about}: no dry run of it was possible ({why})")),
            }
        }
        if declares(&workload) {
            self.note_default_scheduler(&workload["spec"]["template"]["spec"]);
        }
        Ok(workload)
    }

    /// For members whose scheduler no dry run has confirmed.
    fn note_default_scheduler(&mut self, spec: &Value) {
        let is_attached = self.schedulers.iter().any(|name| name == "default-scheduler");
        if matches!(text(&spec["schedulerName"]), "" | "default-scheduler") && !is_attached {
            let note = "where Muster's webhooks run, they move a gang from default-scheduler to Muster; \
                set schedulerName in the file to see that answer";
            self.notes.push(note.to_owned());
        }
    }

    pub(super) async fn admit(&mut self, mut pod: Value, so_far: &mut PodsSoFar) -> anyhow::Result<Value> {
        json::remove_nulls(&mut pod["metadata"]);
        let json = pod.to_string();
        serde_path_to_error::deserialize::<_, RawPod>(&mut serde_json::Deserializer::from_str(&json)).map_err(
            |error| {
                let cause = error.inner().to_string();
                anyhow!("its pod's {}: {}", error.path(), cause.split(" at line ").next().unwrap_or_default())
            },
        )?;
        let containers = items(&pod["spec"]["containers"]);
        ensure!(!containers.is_empty(), "its pod has no spec.containers");
        let node = text(&pod["spec"]["nodeName"]);
        ensure!(
            node.is_empty(),
            "its pod's spec.nodeName bypasses scheduling, so only the kubelet of {node} decides; use a nodeSelector"
        );
        let all = containers.iter().chain(items(&pod["spec"]["initContainers"])).chain([&pod["spec"]]);
        for resources in all.map(|it| &it["resources"]).filter(|it| !it.is_null()) {
            let is_known = |(key, list): (&String, &Value)| {
                key == "claims" || ["requests", "limits"].contains(&&**key) && list.is_object()
            };
            let is_sound = resources.as_object().is_some_and(|fields| fields.iter().all(is_known));
            ensure!(is_sound, "its pod's resources must be maps under requests and limits, not {resources}");
        }
        let mut unnamed = pod.clone();
        unnamed["metadata"]["name"] = Value::Null;
        unnamed["metadata"]["uid"] = Value::Null;
        let equivalence_key = unnamed.to_string();
        if let Some(known) = so_far.admitted.get(&equivalence_key) {
            return Ok(known.clone());
        }
        let tried = match self.live {
            Some(reader) => admission::dry_run(&reader.api, &pod).await?.map_err(Some),
            None => Err(None),
        };
        let user = self.user.clone().or_else(|| self.caller.clone().filter(|_| tried.is_err()));
        let mut admitted = tried.or_else(|why| {
            if let Some(why) = why {
                self.notes.push(format!("no dry run was possible ({why}), so webhooks are not accounted for"));
                self.live = None;
            }
            if declares(&pod) {
                self.note_default_scheduler(&pod["spec"]);
            }
            admission::imitate(&self.snapshot, &pod)
        })?;
        if let Some(user) = user {
            admitted["metadata"]["annotations"][USER] = user.into();
        }
        so_far.admitted.insert(equivalence_key, admitted.clone());
        Ok(admitted)
    }
}

/// Gives an object what the API server would, and returns its kind and name.
fn identify(object: &mut Value, namespace: &str, index: usize, now: Time) -> anyhow::Result<String> {
    for key in ["apiVersion", "kind"] {
        ensure!(!text(&object[key]).is_empty(), "{key} is missing");
        NAME.check(key, text(&object[key]).len()).map_err(Error::msg)?;
    }
    let kind = text(&object["kind"]).to_owned();
    let metadata = &mut object["metadata"];
    ensure!(metadata.is_object() || metadata.is_null(), "{kind}: metadata must be a map");
    let name = match (&metadata["name"], metadata["generateName"].as_str()) {
        (Value::String(name), _) => name.clone(),
        (Value::Null, Some(stem)) => format!("{stem}{index}"),
        (Value::Null, None) => bail!("{kind}: metadata.name is missing"),
        (other, _) => bail!("{kind}: metadata.name: put {other} in quotes, since it is text"),
    };
    NAME.check(format_args!("{kind}: metadata.name"), name.len()).map_err(Error::msg)?;
    let namespace = match &metadata["namespace"] {
        Value::Null => namespace.to_owned(),
        Value::String(own) if own.is_empty() => namespace.to_owned(),
        Value::String(own) if is_object_name(own) => own.clone(),
        other => bail!("{kind} {name}: metadata.namespace: {other} is not the name of a namespace"),
    };
    *metadata = json!({
        "name": name, "namespace": namespace, "uid": format!("{index:08}-what-if"),
        "creationTimestamp": timestamp(now), "labels": metadata["labels"], "annotations": metadata["annotations"],
    });
    Ok(format!("{kind} {name}"))
}

/// An owner, such as a Job, with its defaults, and the pods that it would create at first.
fn controlled(owner_kind: &OwnerKind, mut object: Value) -> anyhow::Result<(Vec<Value>, Vec<Batch>)> {
    ensure!(object["spec"]["template"]["spec"].is_object(), "spec.template.spec is missing");
    let (kind, name) = (text(&object["kind"]).to_owned(), text(&object["metadata"]["name"]).to_owned());
    let count = |field: &str| match &object["spec"][field] {
        Value::Null => Ok(None),
        written => (written.as_u64().filter(|count| *count <= i32::MAX as u64).map(Some))
            .with_context(|| format!("spec.{field}: {written} is not a whole number")),
    };
    let field = owner_kind.size_field;
    let width = count(field)?.unwrap_or(1);
    let mut pods = width.min(count("completions")?.unwrap_or(width));
    let most = WHAT_IF_PODS.most as u64;
    ensure!(pods <= most, "spec.{field}: {pods} is more pods than a cluster holds; the limit is {most}");
    object["spec"][field] = width.into();
    let reference = |owner: &Value| {
        let (version, kind, metadata) = (&owner["apiVersion"], &owner["kind"], &owner["metadata"]);
        json!([{"apiVersion": version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true}])
    };
    let mut made = Vec::new();
    if kind == "Deployment" {
        let uid = format!("{}-set", text(&object["metadata"]["uid"]));
        let metadata = json!({"name": name, "uid": uid, "ownerReferences": reference(&object)});
        made.push(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata}));
    }
    let template = &object["spec"]["template"];
    let metadata = json!({
        "name": name, "namespace": object["metadata"]["namespace"], "ownerReferences": reference(made.first().unwrap_or(&object)),
        "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
    });
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
    if kind == "Job" && (pod["metadata"]["labels"].is_object() || pod["metadata"]["labels"].is_null()) {
        for label in ["job-name", "batch.kubernetes.io/job-name"] {
            pod["metadata"]["labels"][label] = name.as_str().into();
        }
    }
    if kind == "StatefulSet" {
        // Its controller makes each pod's claims. Those of the first pod stand for all.
        let mut volumes = items(&pod["spec"]["volumes"]).to_vec();
        for template in items(&object["spec"]["volumeClaimTemplates"]) {
            let volume = text(&template["metadata"]["name"]);
            let claim = format!("{volume}-{name}-0");
            volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim}}));
            let metadata = json!({"name": claim, "namespace": object["metadata"]["namespace"]});
            made.push(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata}));
        }
        pod["spec"]["volumes"] = volumes.into();
        if object["spec"]["podManagementPolicy"] != "Parallel" {
            object["spec"]["podManagementPolicy"] = "OrderedReady".into();
            // It makes its second pod only once the first runs, which the first of a gang never does alone.
            pods = if declares(&pod) || declares(&object) { pods.min(1) } else { pods };
        }
    }
    made.push(object);
    Ok((made, vec![(pod, (0..pods).map(|index| format!("{name}-{index}")).collect())]))
}
