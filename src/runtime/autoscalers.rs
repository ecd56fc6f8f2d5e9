//! The watches that autoscaling needs: ProvisioningRequests, and what the core does not keep of nodes.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use dashmap::DashMap;

use crate::decode;
use crate::decode::autoscalers::NodeFacts;
use crate::k8s::watch::Decoder;
use crate::scheduling::Event;
use crate::scheduling::model::{Mark, Text, Time};

/// How long a node that has joined is kept for a gang that waits for more. cluster-autoscaler gives a node as long to come.
const NEW: TimeDelta = TimeDelta::minutes(15);

#[derive(Clone, Default)]
pub struct AutoscalerFeeds {
    pub nodes: NodeCache,
    pub watches_requests: bool,
}

/// The nodes that are new, or that have marks of Muster's.
#[derive(Clone, Default)]
pub struct NodeCache(Arc<DashMap<Text, NodeFacts>>);

impl NodeCache {
    /// Each with the time when it joined, by name.
    pub fn new_nodes(&self, now: Time) -> Vec<(Text, Time)> {
        self.0.retain(|_, facts| is_new(facts, now) || is_marked(facts));
        let new = self.0.iter().filter(|it| is_new(it, now));
        let mut nodes: Vec<_> = new.map(|it| (it.key().clone(), it.created)).collect();
        nodes.sort();
        nodes
    }

    pub fn marked(&self) -> Vec<(Text, NodeFacts)> {
        self.0.iter().filter(|it| is_marked(it)).map(|it| (it.key().clone(), it.value().clone())).collect()
    }
}

fn is_new(facts: &NodeFacts, now: Time) -> bool {
    now < facts.created + NEW
}

fn is_marked(facts: &NodeFacts) -> bool {
    facts.kept_for.is_some() || facts.marks.iter().any(|mark| matches!(mark, Mark::Ours | Mark::Removed))
}

impl Decoder<Event> for NodeCache {
    type Key = Text;

    fn decode(&self, json: &str) -> serde_json::Result<(Text, String, Event)> {
        let (node, facts) = decode::node_with_facts(json)?;
        if is_new(&facts, Utc::now()) || is_marked(&facts) {
            self.0.insert(node.0.clone(), facts);
        } else {
            self.0.remove(&node.0);
        }
        Ok(node)
    }

    fn gone(&self, name: Text) -> Event {
        self.0.remove(&name);
        Event::Node(name, None)
    }
}

pub(super) struct Requests;

impl Decoder<Event> for Requests {
    type Key = (Text, Text);

    fn decode(&self, json: &str) -> serde_json::Result<(Self::Key, String, Event)> {
        decode::autoscalers::request(json)
    }

    fn gone(&self, (namespace, name): Self::Key) -> Event {
        Event::NodeRequest(namespace, name, None)
    }

    fn listed(&self, is_listed: bool) -> Option<Event> {
        Some(Event::NodeRequestsServed(is_listed))
    }
}
