//! Traces that people write: pools of nodes, queues and gangs, in YAML.

use std::collections::BTreeMap;

use anyhow::{anyhow, ensure};
use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::trace::{self, EPOCH, Job, LARGEST, Origin, Trace};
use crate::api::duration::{self, DurationError};
use crate::api::names::{self, MUSTER};
use crate::api::quantity::WrittenQuantity;
use crate::decode::{queue_spec, with_extras};
use crate::files;
use crate::scheduling::model::{Extras, GangSpec, Labels, PODS, Resources, Selector, Set, Shape, Shared, Text};
use crate::scheduling::{Event, Settings};

const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    nodes: Vec<Spanned<Pool>>,
    #[serde(default)]
    queues: Vec<Spanned<Map<String, Value>>>,
    gangs: Vec<Spanned<Gang>>,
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

#[derive(Deserialize)]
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
    require_topology: Option<String>,
    prefer_topology: Option<String>,
    count: Option<usize>,
    every: Option<String>,
}

/// `nodes` replaces the count of the file's one pool.
pub fn parse(name: &str, text: &str, nodes: Option<usize>) -> anyhow::Result<Trace> {
    let file: File = serde_saphyr::from_str_with_options(text, files::yaml_options(text))
        .map_err(|error| anyhow!("{name}: {}", error.render_with_formatter(&UserMessageFormatter)))?;
    ensure!(!file.nodes.is_empty(), "{name} has no nodes");
    ensure!(!file.gangs.is_empty(), "{name} has no gangs");
    ensure!(nodes.is_none() || file.nodes.len() == 1, "{name} has several pools of nodes, so --nodes cannot size it");
    let at = |line: u64| move |fault: String| anyhow!("{name}: line {line}: {fault}");
    let (mut cluster, mut jobs, mut taken) = (Vec::new(), Vec::new(), Set::default());
    for Spanned { value, referenced, .. } in file.nodes {
        cluster.extend(value.nodes(nodes, &mut taken).map_err(at(referenced.line()))?);
    }
    for Spanned { value, referenced, .. } in file.queues {
        cluster.push(queue(value, &mut taken).map_err(at(referenced.line()))?);
    }
    for Spanned { value, referenced, .. } in file.gangs {
        jobs.extend(value.jobs(&mut taken).map_err(at(referenced.line()))?);
    }
    jobs.sort_by_key(|job| job.submitted);
    Ok(Trace {
        start: EPOCH,
        settings: Settings::default(),
        cluster,
        departures: Vec::new(),
        jobs,
        skipped: Vec::new(),
    })
}

/// The names in use, by kind.
type Taken = Set<(&'static str, String)>;

fn take(taken: &mut Taken, kind: &'static str, name: &str) -> Result<(), String> {
    taken.insert((kind, name.to_owned())).then_some(()).ok_or_else(|| format!("there is already a {kind} named {name}"))
}

fn bounded(field: &str, count: usize, most: usize) -> Result<usize, String> {
    (1..=most).contains(&count).then_some(count).ok_or_else(|| format!("{field}: {count} is not from 1 to {most}"))
}

fn resources(field: &str, written: &BTreeMap<String, WrittenQuantity>) -> Result<Resources, String> {
    let quantities = written.iter().map(|(name, written)| {
        written.parse().map(|amount| (name.as_str(), amount)).map_err(|error| format!("{field}[{name}]: {error}"))
    });
    Ok(Resources::from_quantities(quantities.collect::<Result<Vec<_>, _>>()?))
}

fn length(field: &str, text: &str) -> Result<TimeDelta, String> {
    let length = duration::parse(text).map_err(|error| format!("{field}: {error}"))?;
    Ok(TimeDelta::from_std(length).expect("a Go duration is at most 292 years"))
}

/// A length that may be zero, as it is when absent.
fn offset(field: &str, text: Option<&str>) -> Result<TimeDelta, String> {
    let is_zero =
        |text: &str| !text.starts_with('-') && matches!(duration::parse(text), Err(DurationError::NotPositive(_)));
    text.filter(|text| !is_zero(text)).map_or(Ok(TimeDelta::zero()), |text| length(field, text))
}

fn labels(written: &BTreeMap<String, String>) -> Labels {
    written.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}

fn queue(mut spec: Map<String, Value>, taken: &mut Taken) -> Result<Event, String> {
    const FIELDS: [&str; 6] = ["parent", "guaranteed", "limit", "weight", "namespaces", "maxPriority"];
    let Some(Value::String(name)) = spec.remove("name") else { return Err("a queue needs a name, as text".to_owned()) };
    take(taken, "queue", &name)?;
    if let Some(field) = spec.keys().find(|field| !FIELDS.contains(&field.as_str())) {
        return Err(format!("unknown field {field}; a queue has name, {}", FIELDS.join(", ")));
    }
    let config = queue_spec(&spec.into()).map_err(|fault| fault.trim_start_matches("spec.").to_owned())?;
    Ok(Event::Queue(name.into(), Some(Ok(config))))
}

impl Pool {
    fn nodes(&self, count: Option<usize>, taken: &mut Taken) -> Result<Vec<Event>, String> {
        take(taken, "pool", &self.name)?;
        let mut allocatable = resources("resources", &self.resources)?;
        allocatable.add_one(&PODS.into(), if self.resources.contains_key(PODS) { 0 } else { 110 });
        let node = |index| {
            let (name, mut all) = (format!("{}-{index}", self.name), self.labels.clone());
            all.insert(HOSTNAME.to_owned(), name.clone());
            trace::node(&name, allocatable.clone(), labels(&all))
        };
        Ok((0..bounded("count", count.or(self.count).unwrap_or(1), LARGEST)?).map(node).collect())
    }
}

impl Gang {
    fn spec(&self, quorum: usize) -> Result<GangSpec, String> {
        let hints =
            [(names::REQUIRE_TOPOLOGY, &self.require_topology), (names::PREFER_TOPOLOGY, &self.prefer_topology)];
        let hints = hints.into_iter().filter_map(|(key, text)| Some((key, text.as_deref()?.into()))).collect();
        let spec = GangSpec {
            max_runtime: self.max_runtime.as_ref().map(|text| length("maxRuntime", text)).transpose()?,
            runs_in_gaps: self.run_in_gaps,
            ..GangSpec::quorum_of(quorum)
        };
        with_extras(spec, &Extras { queue: self.queue.as_deref().map(Text::from), hints })
    }

    fn jobs(&self, taken: &mut Taken) -> Result<Vec<Job>, String> {
        let members = bounded("members", self.members, LARGEST)?;
        let quorum = bounded("minMember", self.min_member.unwrap_or(members), members)?;
        let spec = self.spec(quorum)?;
        let mut requests = resources("requests", &self.requests)?;
        requests.add_one(&PODS.into(), 1);
        let node_selector = Selector::exactly(&labels(&self.node_selector));
        let shape = Shared::new(Shape { scheduler: MUSTER.into(), requests, node_selector, ..Shape::default() });
        let (submit, every) = (offset("submit", self.submit.as_deref())?, offset("every", self.every.as_deref())?);
        let runtime = Some(length("runtime", &self.runtime)?);
        let count = bounded("count", self.count.unwrap_or(1), LARGEST)?;
        if every.as_seconds_f64() * count as f64 > 1e10 {
            return Err(format!("every: {count} gangs at that interval would take centuries"));
        }
        let namespace = Text::from(self.namespace.as_deref().unwrap_or("default"));
        let job = |copy: usize| {
            let name = if count == 1 { self.name.clone() } else { format!("{}-{copy}", self.name) };
            take(taken, "gang", &name)?;
            let (spec, shape) = (Box::new(spec.clone()), shape.clone());
            let origin = Origin::New { spec, members, shape, priority: self.priority };
            let submitted = EPOCH + submit + every * copy as i32;
            Ok(Job { key: trace::gang_key(&namespace, &name), submitted, runtime, quorum, origin })
        };
        (0..count).map(job).collect()
    }
}
