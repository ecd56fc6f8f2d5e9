//! kube-scheduler's extender messages. The names are Go's, which also accepts them in lower case.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::decode::{RawPod, Str};
use crate::scheduling::model::Text;

/// The arguments of filter and prioritize. Nodes come by name or, without `nodeCacheCapable`, whole.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Args<'a> {
    #[serde(borrow, alias = "pod")]
    pub pod: RawPod<'a>,
    #[serde(borrow, alias = "nodes")]
    pub nodes: Option<NodeList<'a>>,
    #[serde(borrow, alias = "nodenames", alias = "nodeNames")]
    pub node_names: Option<Vec<Str<'a>>>,
}

#[derive(Deserialize, Serialize)]
pub struct NodeList<'a> {
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

/// Enough of a node or a pod to identify it.
#[derive(Deserialize)]
pub struct Identified<'a> {
    #[serde(borrow)]
    pub metadata: Identity<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Identity<'a> {
    #[serde(borrow)]
    pub name: Str<'a>,
    pub uid: Text,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct FilterResult<'a> {
    pub nodes: Option<NodeList<'a>>,
    pub node_names: Option<Vec<&'a str>>,
    pub failed_nodes: BTreeMap<&'a str, &'a str>,
    /// Evicting pods does not help on these, so kube-scheduler does not try.
    pub failed_and_unresolvable_nodes: BTreeMap<&'a str, &'a str>,
    pub error: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct HostPriority<'a> {
    pub host: &'a str,
    pub score: u8,
}

#[derive(Deserialize)]
pub struct BindArgs {
    #[serde(rename = "PodUID", alias = "podUID")]
    pub pod_uid: Text,
    #[serde(rename = "Node", alias = "node")]
    pub node: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PreemptArgs<'a> {
    #[serde(borrow, alias = "pod")]
    pub pod: RawPod<'a>,
    #[serde(borrow, alias = "nodeNameToVictims")]
    pub node_name_to_victims: Option<BTreeMap<String, Victims<Identified<'a>>>>,
    #[serde(alias = "nodeNameToMetaVictims")]
    pub node_name_to_meta_victims: Option<BTreeMap<String, Victims<MetaPod>>>,
}

#[derive(Deserialize, Serialize)]
pub struct Victims<P> {
    #[serde(rename = "Pods", alias = "pods")]
    pub pods: Option<Vec<P>>,
    #[serde(default, rename = "NumPDBViolations", alias = "numPDBViolations")]
    pub budget_violations: i64,
}

#[derive(Deserialize, Serialize)]
pub struct MetaPod {
    #[serde(rename = "UID", alias = "uid")]
    pub uid: Text,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct PreemptResult {
    pub node_name_to_meta_victims: BTreeMap<String, Victims<MetaPod>>,
}
