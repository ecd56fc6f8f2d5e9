//! Traces that people write: pools of nodes, flavors, queues, gangs and pods, in YAML.

use std::collections::BTreeMap;

use anyhow::{anyhow, ensure};
use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::trace::{self, EPOCH, Job, Origin, Trace};
use crate::api::duration::{self, DurationError};
use crate::api::layout::{self, Layout};
use crate::api::limits::{self, COPIES, FLAVORS, KEY, Limit, MEMBERS, NAME, REQUIREMENTS, USER};
use crate::api::limits::{SCENARIO_PODS, SIMULATED_GANGS, SIMULATED_NODES, SIMULATED_QUEUES};
use crate::api::names::{self, MUSTER};
use crate::api::quantity::{Quantity, WrittenQuantity};
use crate::decode::{RawCustom, queue_spec, read_parts, with_extras};
use crate::files;
use crate::k8s::syntax::is_object_name;
use crate::scheduling::model::{Extras, GangSpec, Labels, PODS, Parts, Resources, Selector, Set, Shape, Shared, Text};
use crate::scheduling::{Event, Settings};

const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    nodes: Vec<Spanned<Pool>>,
    #[serde(default)]
    flavors: Vec<Spanned<Flavor>>,
    #[serde(default)]
    queues: Vec<Spanned<Map<String, Value>>>,
    #[serde(default)]
    gangs: Vec<Spanned<Gang>>,
    #[serde(default)]
    pods: Vec<Spanned<Pod>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Flavor {
    name: String,
    node_labels: BTreeMap<String, String>,
}

/// In a queue and in no gang. Its fields mean what a gang's do.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Pod {
    name: String,
    namespace: Option<String>,
    requests: BTreeMap<String, WrittenQuantity>,
    #[serde(default)]
    node_selector: BTreeMap<String, String>,
    submit: Option<String>,
    runtime: String,
    #[serde(default)]
    priority: i32,
    queue: Option<String>,
    user: Option<String>,
    count: Option<usize>,
    every: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pool {
    name: String,
    count: Option<usize>,
    resources: BTreeMap<String, WrittenQuantity>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Gang {
    name: String,
    namespace: Option<String>,
    members: usize,
    min_member: Option<usize>,
    requests: BTreeMap<String, WrittenQuantity>,
    #[serde(default)]
    node_selector: BTreeMap<String, String>,
    submit: Option<String>,
    runtime: String,
    max_runtime: Option<String>,
    #[serde(default)]
    run_in_gaps: bool,
    #[serde(default)]
    priority: i32,
    queue: Option<String>,
    user: Option<String>,
    require_topology: Option<String>,
    prefer_topology: Option<String>,
    max_domains: Option<String>,
    replicas: Option<Replicas>,
    #[serde(skip)]
    is_pod: bool,
    count: Option<usize>,
    every: Option<String>,
}

/// A gang's members in replicas of one size. The other fields mean what a part's do.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Replicas {
    size: usize,
    require_topology: Option<String>,
    #[serde(default)]
    exclusive: bool,
    #[serde(default)]
    prefer_topology: Vec<String>,
}

/// `nodes` replaces the count of the file's one pool.
pub fn parse(name: &str, text: &str, nodes: Option<usize>) -> anyhow::Result<Trace> {
    let file: File = serde_saphyr::from_str_with_options(text, files::yaml_options(text))
        .map_err(|error| anyhow!("{name}: {}", error.render_with_formatter(&UserMessageFormatter)))?;
    ensure!(!file.nodes.is_empty(), "{name} has no nodes");
    ensure!(!file.gangs.is_empty() || !file.pods.is_empty(), "{name} has no gangs and no pods");
    ensure!(nodes.is_none() || file.nodes.len() == 1, "{name} has several pools of nodes, so --nodes cannot size it");
    let at = |line: u64| move |fault: String| anyhow!("{name}: line {line}: {}", limits::brief(fault));
    SIMULATED_QUEUES.check(name, file.queues.len()).map_err(anyhow::Error::msg)?;
    let mut sizes = Sizes::default();
    let (mut cluster, mut jobs, mut taken) = (Vec::new(), Vec::new(), Set::default());
    for Spanned { value, referenced, .. } in file.nodes {
        cluster.extend(value.nodes(nodes, &mut taken, &mut sizes).map_err(at(referenced.line()))?);
    }
    FLAVORS.check(name, file.flavors.len()).map_err(anyhow::Error::msg)?;
    for Spanned { value, referenced, .. } in file.flavors {
        cluster.push(value.event(&mut taken).map_err(at(referenced.line()))?);
    }
    for Spanned { value, referenced, .. } in file.queues {
        cluster.push(queue(value, &mut taken).map_err(at(referenced.line()))?);
    }
    for Spanned { value, referenced, .. } in file.gangs {
        jobs.extend(value.jobs(&mut taken, &mut sizes).map_err(at(referenced.line()))?);
    }
    for Spanned { value, referenced, .. } in file.pods {
        jobs.extend(value.jobs(&mut taken, &mut sizes).map_err(at(referenced.line()))?);
    }
    jobs.sort_by_key(|job| job.submitted);
    Ok(Trace {
        dra_devices: Resources::default(),
        start: EPOCH,
        settings: Settings::default(),
        cluster,
        departures: Vec::new(),
        jobs,
        skipped: Vec::new(),
    })
}

/// What the file has asked for so far. Each is checked before anything is made.
#[derive(Default)]
struct Sizes {
    nodes: usize,
    copies: usize,
    gangs: usize,
    pods: usize,
}

fn grow(sum: &mut usize, more: usize, field: &str, limit: Limit) -> Result<(), String> {
    *sum += more;
    limit.check(format_args!("{field}, with those above"), *sum)
}

/// The names in use, by kind.
type Taken = Set<(&'static str, String)>;

fn take(taken: &mut Taken, kind: &'static str, name: &str) -> Result<(), String> {
    NAME.check("name", name.len())?;
    taken.insert((kind, name.to_owned())).then_some(()).ok_or_else(|| format!("there is already a {kind} named {name}"))
}

fn bounded(field: &str, count: usize, most: usize) -> Result<usize, String> {
    (1..=most).contains(&count).then_some(count).ok_or_else(|| format!("{field}: {count} is not from 1 to {most}"))
}

fn resources(
    field: &str,
    written: &BTreeMap<String, WrittenQuantity>,
    cap: fn(Quantity) -> Quantity,
) -> Result<Resources, String> {
    limits::check_resources(field, written.keys())?;
    let quantities = written.iter().map(|(name, written)| {
        written.parse().map(|amount| (name.as_str(), cap(amount))).map_err(|error| format!("{field}[{name}]: {error}"))
    });
    Ok(Resources::from_quantities(quantities.collect::<Result<Vec<_>, _>>()?))
}

fn length(field: &str, text: &str) -> Result<TimeDelta, String> {
    duration::parse_delta(text).map_err(|error| format!("{field}: {error}"))
}

/// A length that may be zero, as it is when absent.
fn offset(field: &str, text: Option<&str>) -> Result<TimeDelta, String> {
    let is_zero =
        |text: &str| !text.starts_with('-') && matches!(duration::parse(text), Err(DurationError::NotPositive(_)));
    text.filter(|text| !is_zero(text)).map_or(Ok(TimeDelta::zero()), |text| length(field, text))
}

fn labels(field: &str, written: &BTreeMap<String, String>) -> Result<Labels, String> {
    let longest = written.keys().chain(written.values()).map(String::len).max();
    KEY.check(format_args!("{field}: a key or value"), longest.unwrap_or(0))?;
    Ok(written.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect())
}

fn queue(mut spec: Map<String, Value>, taken: &mut Taken) -> Result<Event, String> {
    const FIELDS: [&str; 11] = [
        "parent",
        "guaranteed",
        "limit",
        "weight",
        "namespaces",
        "maxPriority",
        "maxRuntime",
        "order",
        "flavors",
        "perUserLimit",
        "usageHalfLife",
    ];
    let Some(Value::String(name)) = spec.remove("name") else { return Err("a queue needs a name, as text".to_owned()) };
    take(taken, "queue", &name)?;
    if let Some(field) = spec.keys().find(|field| !FIELDS.contains(&field.as_str())) {
        return Err(format!("unknown field {field}; a queue has name, {}", FIELDS.join(", ")));
    }
    let config = queue_spec(&spec.into()).map_err(|fault| fault.trim_start_matches("spec.").to_owned())?;
    if let Some(flavor) = config.flavors.keys().find(|flavor| !taken.contains(&("flavor", flavor.to_string()))) {
        return Err(format!("flavors.{flavor}: the file has no flavor of that name"));
    }
    Ok(Event::Queue(name.into(), Some(Ok(config))))
}

fn check_name(name: &str) -> Result<(), String> {
    is_object_name(name)
        .then_some(())
        .ok_or_else(|| format!("name: {name:?} must be lower case letters, digits, - and ."))
}

impl Flavor {
    fn event(self, taken: &mut Taken) -> Result<Event, String> {
        take(taken, "flavor", &self.name)?;
        check_name(&self.name)?;
        let object = json!({"metadata": {}, "spec": {"nodeLabels": self.node_labels}}).to_string();
        let flavor: RawCustom = serde_json::from_str(&object).map_err(|error| error.to_string())?;
        let selector = flavor.flavor().map_err(|fault| fault.trim_start_matches("spec.").to_owned())?;
        Ok(Event::Flavor(self.name.into(), Some(selector)))
    }
}

impl Pod {
    fn jobs(self, taken: &mut Taken, sizes: &mut Sizes) -> Result<Vec<Job>, String> {
        let Self { name, namespace, requests, node_selector, submit, runtime, priority, queue, user, count, every } =
            self;
        NAME.check("name", name.len())?;
        check_name(&name)?;
        let alone = Gang {
            name,
            namespace,
            requests,
            node_selector,
            submit,
            runtime,
            priority,
            queue,
            user,
            count,
            every,
            ..Gang::default()
        };
        Gang { members: 1, is_pod: true, ..alone }.jobs(taken, sizes)
    }
}

impl Pool {
    fn nodes(&self, count: Option<usize>, taken: &mut Taken, sizes: &mut Sizes) -> Result<Vec<Event>, String> {
        take(taken, "pool", &self.name)?;
        let mut allocatable = resources("resources", &self.resources, |amount| amount.min(Quantity::LARGEST))?;
        allocatable.add_one(&PODS.into(), if self.resources.contains_key(PODS) { 0 } else { 110 });
        let count = bounded("count", count.or(self.count).unwrap_or(1), SIMULATED_NODES.most)?;
        grow(&mut sizes.nodes, count, "count", SIMULATED_NODES)?;
        grow(&mut sizes.copies, count * (self.labels.len() + self.resources.len()), "on all the nodes", COPIES)?;
        let shared = labels("labels", &self.labels)?;
        let node = |index| {
            let name = Text::from(format!("{}-{index}", self.name));
            let others = shared.iter().filter(|(key, _)| **key != *HOSTNAME).cloned();
            trace::node(&name, allocatable.clone(), others.chain([(HOSTNAME.into(), name.clone())]).collect())
        };
        Ok((0..count).map(node).collect())
    }
}

impl Replicas {
    fn parts(&self, members: usize, quorum: usize) -> Result<Option<Shared<Parts>>, String> {
        let size = bounded("replicas.size", self.size, members)?;
        if let Some((field, count)) = [("members", members), ("minMember", quorum)].iter().find(|it| it.1 % size > 0) {
            return Err(format!("{field}: {count} is not a multiple of replicas.size, which is {size}"));
        }
        let part = layout::Part {
            name: trace::REPLICAS.to_owned(),
            replica_keys: vec![trace::REPLICAS.to_owned()],
            min_member: i32::try_from(size).ok(),
            min_replicas: i32::try_from(quorum / size).ok(),
            require_topology: self.require_topology.clone(),
            exclusive: self.exclusive,
            prefer_topology: self.prefer_topology.clone(),
            ..layout::Part::default()
        };
        read_parts(&Layout { parts: vec![part], ..Layout::default() })
            .map_err(|it| it.replacen("spec.parts[0]", "replicas", 1))
    }
}

impl Gang {
    fn spec(&self, quorum: usize) -> Result<GangSpec, String> {
        let hints = [
            (names::REQUIRE_TOPOLOGY, &self.require_topology),
            (names::PREFER_TOPOLOGY, &self.prefer_topology),
            (names::MAX_DOMAINS, &self.max_domains),
        ];
        let hints = hints.into_iter().filter_map(|(key, text)| Some((key, text.as_deref()?.into()))).collect();
        let spec = GangSpec {
            max_runtime: self
                .max_runtime
                .as_ref()
                .map(|text| length("maxRuntime", text))
                .transpose()?
                .map(limits::runtime),
            runs_in_gaps: self.run_in_gaps,
            parts: self.replicas.as_ref().map_or(Ok(None), |replicas| replicas.parts(self.members, quorum))?,
            ..GangSpec::quorum_of(quorum)
        };
        with_extras(spec, &Extras { queue: self.queue.as_deref().map(Text::from), hints })
    }

    fn jobs(&self, taken: &mut Taken, sizes: &mut Sizes) -> Result<Vec<Job>, String> {
        let members = bounded("members", self.members, MEMBERS.most)?;
        let quorum = bounded("minMember", self.min_member.unwrap_or(members), members)?;
        let spec = self.spec(quorum)?;
        let mut requests = resources("requests", &self.requests, |amount| amount)?;
        requests.add_one(&PODS.into(), 1);
        REQUIREMENTS.check("nodeSelector", self.node_selector.len())?;
        let node_selector = Selector::exactly(&labels("nodeSelector", &self.node_selector)?);
        let shape = Shared::new(Shape { scheduler: MUSTER.into(), requests, node_selector, ..Shape::default() });
        let (submit, every) = (offset("submit", self.submit.as_deref())?, offset("every", self.every.as_deref())?);
        let runtime = Some(length("runtime", &self.runtime)?);
        let count = bounded("count", self.count.unwrap_or(1), SIMULATED_GANGS.most)?;
        grow(&mut sizes.gangs, count, "count", SIMULATED_GANGS)?;
        grow(&mut sizes.pods, members * count, "members times count", SCENARIO_PODS)?;
        if every.as_seconds_f64() * count as f64 > 1e10 {
            return Err(format!("every: {count} gangs at that interval would take centuries"));
        }
        let namespace = Text::from(self.namespace.as_deref().unwrap_or("default"));
        NAME.check("namespace", namespace.len())?;
        let user = self.user.as_deref().map(Text::from);
        USER.check("user", user.as_deref().map_or(0, str::len))?;
        let job = |copy: usize| {
            let name = if count == 1 { self.name.clone() } else { format!("{}-{copy}", self.name) };
            take(taken, if self.is_pod { "pod" } else { "gang" }, &name)?;
            let key = if self.is_pod { trace::pod_key(&namespace, &name) } else { trace::gang_key(&namespace, &name) };
            let (spec, shape) = (Box::new(spec.clone()), shape.clone());
            let origin = Origin::New { spec, members, shape, priority: self.priority };
            let submitted = EPOCH + submit + every * copy as i32;
            Ok(Job { key, submitted, runtime, quorum, user: user.clone(), origin })
        };
        (0..count).map(job).collect()
    }
}
