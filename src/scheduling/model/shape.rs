//! What a pod asks of a node and of its neighbours.

use super::{
    ClaimTerms, Claimed, FlavorSet, Labels, NodeInfo, PreferredTerm, Resources, Selector, Shared, Test, Text, Uid,
    Values,
};

/// The taint that stands for `spec.unschedulable`.
pub const CORDON: &str = "node.kubernetes.io/unschedulable";

/// Everything in a pod's spec that decides where it may go. Replicas of one template have equal shapes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub scheduler: Text,
    /// Includes the pod's own slot, as one of `pods`.
    pub requests: Resources,
    pub node_selector: Selector,
    /// Required node affinity: any one term must match.
    pub node_terms: Option<Vec<NodeTerm>>,
    /// Preferred node affinity.
    pub preferred_nodes: Vec<PreferredTerm>,
    pub tolerations: Vec<Toleration>,
    pub ports: Vec<HostPort>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
    /// It has preferred affinity or a soft spread constraint, of any kind.
    pub prefers: bool,
    /// Something that only kube-scheduler can judge, such as "volumes".
    pub unmodelled: Option<Text>,
    /// Where its volumes and allocated devices can be reached from.
    pub claim_terms: Vec<ClaimTerms>,
    pub claimed: Option<Shared<Claimed>>,
    /// The shape that the spec alone gives, if claims have changed it.
    pub written: Option<Shared<Shape>>,
    /// The flavors of the nodes that its gang may use in one plan. No pod's own shape has any.
    pub flavors: Option<Vec<FlavorSet>>,
}

impl Shape {
    pub fn selects(&self, node: &NodeInfo) -> bool {
        self.node_selector.matches(&node.labels)
            && self.node_terms.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }

    pub fn untolerated<'a>(&self, node: &'a NodeInfo) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| !self.tolerations.iter().any(|toleration| toleration.covers(taint)))
    }

    /// Whether its own rules refer to other pods.
    pub fn has_peers(&self) -> bool {
        !(self.affinity.is_empty() && self.anti_affinity.is_empty() && self.spread.is_empty())
    }

    /// Whether the planner knows every rule by which kube-scheduler judges it.
    pub fn is_fully_modelled(&self) -> bool {
        self.unmodelled.is_none()
    }

    /// Whether the plan, with kube-scheduler's verdict on the node for a like pod, is enough to bind one.
    pub fn is_plain(&self) -> bool {
        self.is_fully_modelled() && !self.needs_own_bind_call()
    }

    /// Whether kube-scheduler must see the pod itself: to allocate or reserve its devices, or to be sure that it is the
    /// only user of a volume.
    pub fn needs_own_bind_call(&self) -> bool {
        self.claimed.as_ref().is_some_and(|claimed| claimed.is_exclusive || !claimed.devices.is_empty())
    }

    pub fn shares(&self, claim: &Uid) -> bool {
        self.claimed.iter().flat_map(|claimed| &claimed.devices).any(|it| it.shared.as_ref() == Some(claim))
    }

    /// The flavors that it is charged to wherever it goes.
    pub fn certain_flavors(&self) -> &[Text] {
        if let Some([only]) = self.flavors.as_deref() { only } else { &[] }
    }

    /// The shape without what its claims add.
    pub fn as_written(&self) -> &Self {
        self.written.as_deref().unwrap_or(self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    pub name: Vec<Test>,
}

impl NodeTerm {
    pub fn named(node: &Text) -> Self {
        Self { labels: Selector::default(), name: vec![Test::In(vec![node.clone()].into())] }
    }

    /// A label of which a matching node must have one of these values.
    pub fn named_values(&self) -> Option<(&Text, &[Text])> {
        self.labels
            .0
            .iter()
            .find_map(|(key, test)| if let Test::In(values) = test { Some((key, &**values)) } else { None })
    }

    pub fn matches(&self, node: &NodeInfo) -> bool {
        let empty = self.labels.0.is_empty() && self.name.is_empty();
        !empty && self.labels.matches(&node.labels) && self.name.iter().all(|test| test.passes(Some(&node.name)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Text,
}

/// A part that is absent matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<Text>,
    pub value: Option<Text>,
    pub effect: Option<Text>,
}

impl Toleration {
    pub fn covers(&self, taint: &Taint) -> bool {
        [(&self.key, &taint.key), (&self.value, &taint.value), (&self.effect, &taint.effect)]
            .into_iter()
            .all(|(wanted, found)| wanted.as_ref().is_none_or(|wanted| wanted == found))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// Absent for every address.
    pub ip: Option<Text>,
    pub protocol: Text,
    pub port: i32,
}

impl HostPort {
    pub fn clashes(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.ip.is_none() || other.ip.is_none() || self.ip == other.ip)
    }
}

/// One required term of pod affinity or anti-affinity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub selector: Selector,
    pub namespaces: Values,
    pub namespace_selector: Option<Selector>,
    pub topology_key: Text,
}

impl PodTerm {
    /// Whether it could match a pod in this namespace, whatever the labels of either.
    pub fn may_reach(&self, namespace: &Text) -> bool {
        self.namespace_selector.is_some() || self.namespaces.contains(namespace)
    }

    pub fn matches(&self, labels: &Labels, namespace: &Text, namespace_labels: &Labels) -> bool {
        (self.namespaces.contains(namespace)
            || self.namespace_selector.as_ref().is_some_and(|selector| selector.matches(namespace_labels)))
            && self.selector.matches(labels)
    }
}

/// A topology spread constraint with `DoNotSchedule`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub selector: Selector,
    pub topology_key: Text,
    pub max_skew: i64,
    pub min_domains: usize,
    pub honours_selector: bool,
    pub honours_taints: bool,
}
