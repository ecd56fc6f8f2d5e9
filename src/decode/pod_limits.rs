//! The limits on a pod.
//!
//! An unbound pod that is past one is refused. A bound one cannot be: it keeps its gang and all its requests, and loses
//! only what is past the limit. So no edit of a running pod frees its room or its queue.

use crate::api::limits::{
    self, CLAIMS, HOST_PORTS, KEY, LABELS, NAME, NODE_TERMS, OWNERS, POD_TERMS, REQUIREMENTS, TOLERATIONS, VALUES,
};
use crate::scheduling::model::{
    Declaration, NodeTerm, Owner, PODS, PodInfo, PodTerm, Selector, Shape, Shared, Test, Text,
};

pub fn enforce(mut pod: PodInfo) -> PodInfo {
    let Err(fault) = check(&pod) else { return pod };
    if pod.node.is_none() {
        pod.declared = Some(Box::new(Declaration { fault: Some(fault.into()), ..Declaration::default() }));
    }
    if check_owners(&pod.owners).is_err() {
        pod.owners = pod.controller().filter(|owner| check_owner(owner).is_ok()).cloned().into_iter().collect();
    }
    pod.role = pod.role.filter(|role| role.len() <= NAME.most);
    if check_claims(&pod).is_err() {
        pod.claims = Box::default();
    }
    if check_shape(&pod.shape).is_err() {
        pod.shape = Shared::new(as_others_see(&pod.shape));
    }
    pod
}

/// The first limit that the pod is past.
pub fn check(pod: &PodInfo) -> Result<(), String> {
    LABELS.check("metadata.labels", pod.labels.iter().count())?;
    NAME.check("the pod's role", pod.role.as_deref().map_or(0, str::len))?;
    check_owners(&pod.owners)?;
    check_claims(pod)?;
    check_shape(&pod.shape)
}

fn check_claims(pod: &PodInfo) -> Result<(), String> {
    CLAIMS.check("spec.volumes and spec.resourceClaims", pod.claims.len())?;
    pod.claims.iter().try_for_each(|claim| NAME.check("the name of a claim", claim.name.len()))
}

fn check_owners(owners: &[Owner]) -> Result<(), String> {
    OWNERS.check("metadata.ownerReferences", owners.len())?;
    owners.iter().try_for_each(check_owner)
}

pub fn check_owner(owner: &Owner) -> Result<(), String> {
    KEY.check("metadata.ownerReferences: apiVersion", owner.api_version.len())?;
    let texts = [("kind", &owner.kind), ("name", &owner.name), ("uid", &owner.uid.0)];
    texts.iter().try_for_each(|(key, text)| NAME.check(format_args!("metadata.ownerReferences: {key}"), text.len()))
}

fn check_shape(shape: &Shape) -> Result<(), String> {
    NAME.check("spec.schedulerName", shape.scheduler.len())?;
    let requested = shape.requests.iter().map(|(name, _)| name).filter(|name| ***name != *PODS);
    limits::check_resources("spec.containers[*].resources", requested)?;
    HOST_PORTS.check("spec.containers[*].ports", shape.ports.len())?;
    Rules::at("spec.containers[*].ports")
        .texts(shape.ports.iter().flat_map(|it| it.ip.iter().chain([&it.protocol])))?;
    TOLERATIONS.check("spec.tolerations", shape.tolerations.len())?;
    let tolerated = shape.tolerations.iter().flat_map(|it| [&it.key, &it.value, &it.effect]);
    Rules::at("spec.tolerations").texts(tolerated.flatten())?;
    Rules::at("spec.nodeSelector").selector(&shape.node_selector)?;

    Rules::at("spec.affinity.nodeAffinity").node_terms(shape.node_terms.as_deref().unwrap_or_default().iter())?;
    Rules::at("spec.affinity.nodeAffinity, preferred").node_terms(shape.preferred_nodes.iter().map(|it| &it.term))?;
    for (field, terms) in [("spec.affinity.podAffinity", &shape.affinity), (ANTI_AFFINITY, &shape.anti_affinity)] {
        let mut rules = Rules::at(field);
        POD_TERMS.check(field, terms.len())?;
        terms.iter().try_for_each(|term| rules.pod_term(term))?;
    }
    let mut rules = Rules::at("spec.topologySpreadConstraints");
    POD_TERMS.check(rules.field, shape.spread.len())?;
    shape.spread.iter().try_for_each(|it| rules.selector(&it.selector).and_then(|()| rules.texts([&it.topology_key])))
}

const ANTI_AFFINITY: &str = "spec.affinity.podAntiAffinity";

/// What matters to other pods: all its requests, and its host ports and anti-affinity as far as the limits go.
fn as_others_see(shape: &Shape) -> Shape {
    let mut rules = Rules::at(ANTI_AFFINITY);
    let terms = shape.anti_affinity.iter().take(POD_TERMS.most).filter(|term| rules.pod_term(term).is_ok());
    Shape {
        scheduler: shape.scheduler.clone(),
        requests: shape.requests.clone(),
        ports: shape.ports.iter().take(HOST_PORTS.most).cloned().collect(),
        anti_affinity: terms.cloned().collect(),
        unmodelled: Some("rules that are past Muster's limits".into()),
        ..Shape::default()
    }
}

/// One kind of rule. Its texts count together, since each may be compared for every node.
struct Rules {
    field: &'static str,
    texts: usize,
}

impl Rules {
    fn at(field: &'static str) -> Self {
        Self { field, texts: 0 }
    }

    fn texts<'a>(&mut self, texts: impl IntoIterator<Item = &'a Text>) -> Result<(), String> {
        for text in texts {
            KEY.check(format_args!("{}: a key or value", self.field), text.len())?;
            self.texts += 1;
        }
        VALUES.check(self.field, self.texts)
    }

    fn selector(&mut self, selector: &Selector) -> Result<(), String> {
        REQUIREMENTS.check(self.field, selector.0.len())?;
        self.texts(selector.0.iter().flat_map(|(key, test)| values(test).iter().chain([key])))
    }

    fn node_terms<'a>(&mut self, terms: impl ExactSizeIterator<Item = &'a NodeTerm>) -> Result<(), String> {
        NODE_TERMS.check(self.field, terms.len())?;
        for term in terms {
            self.selector(&term.labels)?;
            REQUIREMENTS.check(self.field, term.name.len())?;
            self.texts(term.name.iter().flat_map(values))?;
        }
        Ok(())
    }

    fn pod_term(&mut self, term: &PodTerm) -> Result<(), String> {
        term.namespace_selector.iter().chain([&term.selector]).try_for_each(|selector| self.selector(selector))?;
        self.texts(term.namespaces.iter().chain([&term.topology_key]))
    }
}

fn values(test: &Test) -> &[Text] {
    match test {
        Test::In(values) | Test::NotIn(values) => values,
        Test::Exists | Test::Absent | Test::Above(_) | Test::Below(_) | Test::Never => &[],
    }
}
