//! Supposing that the cluster had more nodes, or fewer.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, bail, ensure};

use super::LabelSelector;
use crate::api::limits::{self, COPIES, WHAT_IF_NODES};
use crate::api::quantity::Quantity;
use crate::human::some_of;
use crate::scheduling::ledger::Node;
use crate::scheduling::model::{
    CORDON, ClaimKind, ClaimObject, ClaimRef, Device, NodeInfo, PODS, PodInfo, PodPhase, PodRef, ResourceSlice,
    Resources, Taint, Text, Time, amount_of,
};
use crate::scheduling::{Core, Event};
pub(super) use crate::simulate::is_condition_taint;

const HOSTNAME: &str = "kubernetes.io/hostname";

const MOST_NODES: usize = WHAT_IF_NODES.most;

/// The value of `--add-nodes`.
#[derive(Clone, Debug)]
pub struct NewNodes {
    count: usize,
    model: Model,
}

#[derive(Clone, Debug)]
enum Model {
    /// The cluster's nodes, which must all be one size.
    Usual,
    Like(String),
    Sized(Resources),
}

impl FromStr for NewNodes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (count, model) = text.split_once(':').unwrap_or((text, ""));
        let count = count.parse().ok().filter(|count| (1..=MOST_NODES).contains(count));
        let count = count.ok_or_else(|| format!("begin with a count from 1 to {MOST_NODES}, as in 2:gpu-node-0"))?;
        if !model.contains('=') {
            return Ok(Self { count, model: if model.is_empty() { Model::Usual } else { Model::Like(model.into()) } });
        }
        let mut amounts = BTreeMap::from([(PODS, 110)]);
        for pair in model.split(',') {
            let (name, amount) = pair.split_once('=').ok_or_else(|| format!("{pair:?} is not RESOURCE=AMOUNT"))?;
            let amount: Quantity = amount.trim().parse().map_err(|error| format!("{name}: {error}"))?;
            amounts.insert(name.trim(), amount_of(name.trim(), amount.min(Quantity::LARGEST)));
        }
        limits::check_resources("the model", amounts.keys())?;
        Ok(Self { count, model: Model::Sized(amounts.into_iter().collect()) })
    }
}

impl NewNodes {
    /// The nodes of every `--add-nodes`, named `new-0` upward.
    pub fn all(wanted: &[Self], core: &Core) -> anyhow::Result<Vec<Event>> {
        let mut next = 0;
        let added = wanted.iter().map(|nodes| nodes.events(core, &mut next)).collect::<anyhow::Result<Vec<_>>>()?;
        Ok(added.into_iter().flatten().collect())
    }

    /// They are named `new-N`, from `next` on.
    fn events(&self, core: &Core, next: &mut usize) -> anyhow::Result<Vec<Event>> {
        let model = match &self.model {
            Model::Like(name) => node(core, name).context("--add-nodes")?,
            Model::Sized(allocatable) => NodeInfo {
                name: Text::default(),
                uid: Default::default(),
                soft_taints: Vec::new(),
                marks: Default::default(),
                labels: [("kubernetes.io/os", "linux")].into_iter().collect(),
                taints: Vec::new(),
                allocatable: allocatable.clone(),
            },
            Model::Usual => {
                let mut nodes = core.ledger().nodes().map(|(_, _, info)| info);
                let first = nodes.next().context("--add-nodes: the cluster has no node to copy; give a size")?;
                if let Some(other) = nodes.find(|other| other.allocatable != first.allocatable) {
                    let (count, one, other) = (self.count, &first.name, &other.name);
                    bail!(
                        "--add-nodes: the nodes differ in size; say which to copy, as in {count}:{one} or {count}:{other}"
                    );
                }
                first.clone()
            }
        };
        *next += self.count;
        WHAT_IF_NODES.check("--add-nodes", *next).map_err(anyhow::Error::msg)?;
        let entries = model.labels.iter().count() + model.allocatable.iter().count() + devices_of(core, &model.name);
        COPIES.check("--add-nodes", *next * entries).map_err(anyhow::Error::msg)?;
        Ok(copies_of(core, &model, *next - self.count..*next))
    }
}

fn node(core: &Core, name: &str) -> anyhow::Result<NodeInfo> {
    let ledger = core.ledger();
    ledger.find(name).and_then(|id| ledger.node(id).written_info()).with_context(|| {
        let names: Vec<String> = ledger.nodes().map(|(_, node, _)| node.name.to_string()).collect();
        format!(
            "there is no node {name}; the cluster has {}",
            if names.is_empty() { "none".into() } else { some_of(&names) }
        )
    })
}

fn devices_of(core: &Core, name: &str) -> usize {
    let devices = core.ledger().find(name).and_then(|id| core.ledger().node(id).claimable.devices.as_ref());
    devices.map_or(0, |node| node.devices.len())
}

/// Healthy nodes like `model`, each with the pods that DaemonSets run there.
pub(super) fn copies_of(core: &Core, model: &NodeInfo, numbers: std::ops::Range<usize>) -> Vec<Event> {
    let ledger = core.ledger();
    let residents = ledger.find(&model.name).into_iter().flat_map(|id| ledger.allocations_on(id)).map(|it| &*it.pod);
    let daemons: Vec<&PodInfo> = residents.filter(|pod| is_daemon(pod)).collect();
    let like = ledger.find(&model.name).map(|id| ledger.node(id));
    let written = like.and_then(Node::written_info);
    let model = written.as_ref().unwrap_or(model);
    let mut events = Vec::new();
    for number in numbers {
        let mut name = Text::from(format!("new-{number}"));
        while ledger.find(&name).is_some() {
            name = format!("new-{name}").into();
        }
        for daemon in &daemons {
            let id = PodRef { uid: format!("{}/{name}", daemon.id.uid.0).into(), ..daemon.id.clone() };
            events.push(Event::Pod(Box::new(PodInfo {
                id,
                node: Some(name.clone()),
                claims: Box::default(),
                ..(*daemon).clone()
            })));
        }
        events.extend(like.into_iter().flat_map(|like| claimable_of(like, &name)));
        let labels = model.labels.iter().filter(|(key, _)| **key != *HOSTNAME).cloned();
        let info = NodeInfo {
            name: name.clone(),
            uid: name.clone().into(),
            labels: labels.chain([(HOSTNAME.into(), name.clone())]).collect(),
            taints: model.taints.iter().filter(|taint| !is_condition_taint(taint)).cloned().collect(),
            ..model.clone()
        };
        events.push(Event::Node(name, Some(info)));
    }
    events
}

/// The slices and attach limits that a node like this one would publish.
fn claimable_of(like: &Node, name: &Text) -> Vec<Event> {
    let mut slices: BTreeMap<&Text, ResourceSlice> = BTreeMap::new();
    for (slice, index) in like.claimable.devices.iter().flat_map(|node| &*node.devices) {
        let (driver, pool) = (slice.driver.clone(), name.clone());
        let new = || ResourceSlice { driver, pool, generation: 1, pool_size: 1, devices: Vec::new() };
        let device = Device { node: Some(name.clone()), ..slice.devices[usize::from(*index)].clone() };
        slices.entry(&slice.driver).or_insert_with(new).devices.push(device);
    }
    let event = |kind, name, object| Event::Claim(Text::default(), ClaimRef { kind, name }, Some(object));
    let slices = slices.into_iter().map(|(driver, slice)| {
        event(ClaimKind::ResourceSlice, format!("{name}/{driver}").into(), ClaimObject::Slice(Box::new(slice)))
    });
    let limits = Some(like.claimable.attach_limits.clone()).filter(|limits| !limits.is_empty());
    slices
        .chain(limits.map(|limits| event(ClaimKind::CsiNode, name.clone(), ClaimObject::AttachLimits(limits))))
        .collect()
}

fn is_daemon(pod: &PodInfo) -> bool {
    pod.controller().is_some_and(|owner| matches!(&*owner.kind, "DaemonSet" | "Node"))
}

/// The value of `--drain`.
#[derive(Clone, Debug)]
pub enum Drained {
    Named(Vec<String>),
    Labelled(String, LabelSelector),
}

impl FromStr for Drained {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.contains(['=', '/', '(', '!']) {
            true => Ok(Self::Labelled(text.to_owned(), text.parse()?)),
            false => Ok(Self::Named(text.split(',').map(String::from).collect())),
        }
    }
}

impl Drained {
    fn names(&self, core: &Core) -> anyhow::Result<Vec<String>> {
        let (text, selector) = match self {
            Self::Named(names) => return Ok(names.clone()),
            Self::Labelled(text, LabelSelector(selector)) => (text, selector),
        };
        let nodes = core.ledger().nodes().filter(|(_, _, info)| selector.matches(&info.labels));
        let names: Vec<String> = nodes.map(|(_, node, _)| node.name.to_string()).collect();
        ensure!(!names.is_empty(), "--drain: no node has the labels {text}");
        Ok(names)
    }
}

/// As `kubectl drain --force --ignore-daemonsets`. Returns the events, and the pods that had to leave.
///
/// A pod with a controller comes back under the same name.
pub(super) fn drain(core: &Core, wanted: &[Drained], now: Time) -> anyhow::Result<(Vec<Event>, Vec<PodInfo>)> {
    let (mut events, mut drained) = (Vec::new(), Vec::new());
    let names = wanted.iter().map(|it| it.names(core)).collect::<anyhow::Result<Vec<_>>>()?;
    for name in names.iter().flatten().collect::<std::collections::BTreeSet<_>>() {
        let mut info = node(core, name).context("--drain")?;
        info.taints.push(Taint { key: CORDON.into(), value: "".into(), effect: "NoSchedule".into() });
        events.push(Event::Node(info.name.clone(), Some(info)));
        let residents = core.views().known_pods().filter(|pod| pod.node.as_deref() == Some(name));
        drained.extend(residents.filter(|pod| pod.is_live() && !is_daemon(pod)).cloned());
    }
    drained.sort_by(|one: &PodInfo, other| one.id.cmp(&other.id));
    events.extend(drained.iter().map(|pod| Event::PodGone(pod.id.uid.clone())));
    for pod in drained.iter().filter(|pod| pod.controller().is_some()) {
        let id = PodRef { uid: format!("{}/again", pod.id.uid.0).into(), ..pod.id.clone() };
        let again = PodInfo {
            id,
            created: now,
            node: None,
            phase: PodPhase::Pending,
            stamp: None,
            bound_ungrouped: false,
            charged_to: None,
            ..pod.clone()
        };
        events.push(Event::Pod(Box::new(again)));
    }
    Ok((events, drained))
}
