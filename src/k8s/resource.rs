//! A kind of object in the API, and the URLs of its objects.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

/// The built-in kinds that are used by name.
impl Resource {
    pub(crate) const AUTOSCALER: Self =
        Self::namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
    pub(crate) const CONFIG_MAP: Self = Self::namespaced("v1", "ConfigMap", "configmaps");
    pub(crate) const CRD: Self =
        Self::cluster_scoped("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
    pub(crate) const DISRUPTION_BUDGET: Self =
        Self::namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
    pub(crate) const EVENT: Self = Self::namespaced("v1", "Event", "events");
    pub(crate) const INGRESS: Self = Self::namespaced("networking.k8s.io/v1", "Ingress", "ingresses");
    pub(crate) const LEASE: Self = Self::namespaced("coordination.k8s.io/v1", "Lease", "leases");
    pub(crate) const LIMIT_RANGE: Self = Self::namespaced("v1", "LimitRange", "limitranges");
    pub(crate) const MUTATING_WEBHOOKS: Self = Self::cluster_scoped(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    );
    pub(crate) const NAMESPACE: Self = Self::cluster_scoped("v1", "Namespace", "namespaces");
    pub(crate) const NODE: Self = Self::cluster_scoped("v1", "Node", "nodes");
    pub const POD: Self = Self::namespaced("v1", "Pod", "pods");
    pub(crate) const PRIORITY_CLASS: Self =
        Self::cluster_scoped("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");
    pub(crate) const QUOTA: Self = Self::namespaced("v1", "ResourceQuota", "resourcequotas");
    pub(crate) const RUNTIME_CLASS: Self = Self::cluster_scoped("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");
    pub(crate) const SECRET: Self = Self::namespaced("v1", "Secret", "secrets");
    pub(crate) const SELF_ACCESS_REVIEW: Self =
        Self::cluster_scoped("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
    pub(crate) const SERVICE: Self = Self::namespaced("v1", "Service", "services");
    pub(crate) const SUBJECT_ACCESS_REVIEW: Self =
        Self::cluster_scoped("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews");
    pub(crate) const VALIDATING_WEBHOOKS: Self = Self::cluster_scoped(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    );
}

impl Resource {
    pub(crate) const fn namespaced(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural, namespaced: true }
    }

    pub(crate) const fn cluster_scoped(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural, namespaced: false }
    }

    /// Empty for the core group.
    pub(crate) fn group(self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub(crate) fn version(self) -> &'static str {
        self.api_version.split_once('/').map_or(self.api_version, |(_, version)| version)
    }

    /// The plural, followed by the group if there is one. It names a CRD, a count in a quota, and a resource in
    /// `kubectl auth can-i`.
    pub(crate) fn full_name(self) -> String {
        match self.group() {
            "" => self.plural.to_owned(),
            group => format!("{}.{group}", self.plural),
        }
    }

    /// The path at which discovery lists the kinds of this group and version.
    pub(crate) fn discovery_path(self) -> String {
        format!("/{}/{}", if self.group().is_empty() { "api" } else { "apis" }, self.api_version)
    }

    /// The path of the objects in one namespace, or in all. A cluster-scoped kind ignores the namespace.
    pub(crate) fn collection(self, namespace: Option<&str>) -> String {
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => format!("{}/namespaces/{namespace}/{}", self.discovery_path(), self.plural),
            None => format!("{}/{}", self.discovery_path(), self.plural),
        }
    }

    /// The path of one object.
    pub(crate) fn object(self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{name}", self.collection(namespace))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_follows_the_group_and_the_scope() {
        assert_eq!(Resource::POD.collection(None), "/api/v1/pods");
        assert_eq!(Resource::POD.object(Some("team"), "a"), "/api/v1/namespaces/team/pods/a");
        assert_eq!(Resource::LEASE.collection(Some("team")), "/apis/coordination.k8s.io/v1/namespaces/team/leases");
        assert_eq!(Resource::RUNTIME_CLASS.object(Some("team"), "a"), "/apis/node.k8s.io/v1/runtimeclasses/a");
    }
}
