//! Claims: those that a pod names, and the objects that they name.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::meta::{Meta, or_default};
use crate::k8s::Resource;
use crate::scheduling::Event;
use crate::scheduling::model::{ClaimKind, ClaimRef, ClaimState, Set, Text};

/// Each kind of claim, and where the API server has it.
pub const CLAIM_KINDS: [(ClaimKind, Resource); 3] = [
    (ClaimKind::PersistentVolumeClaim, Resource::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims")),
    (ClaimKind::ResourceClaim, Resource::namespaced("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")),
    (
        ClaimKind::ResourceClaimTemplate,
        Resource::namespaced("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates"),
    ),
];

/// An entry of a pod's `spec.resourceClaims` or `status.resourceClaimStatuses`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodResourceClaim {
    name: Text,
    resource_claim_name: Option<Text>,
    resource_claim_template_name: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSource {
    claim_name: Text,
}

#[derive(Deserialize)]
struct Claim<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    #[serde(default, deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Status {
    phase: Option<Text>,
}

/// The claims that someone must make before a pod can start, each once. `volumes` are sources with their settings.
///
/// A claim that Kubernetes makes for the pod is not among them: that of an ephemeral volume, or one from a template.
/// The template is, until `made` shows that it has been used.
pub(super) fn of_pod<'a>(
    volumes: impl Iterator<Item = (&'a str, &'a str)>,
    wanted: &[PodResourceClaim],
    made: &[PodResourceClaim],
) -> Box<[ClaimRef]> {
    let volumes = volumes.filter(|(source, _)| *source == "persistentVolumeClaim").filter_map(|(_, settings)| {
        Some((ClaimKind::PersistentVolumeClaim, serde_json::from_str::<VolumeSource>(settings).ok()?.claim_name))
    });
    let made: Set<&Text> = made.iter().map(|entry| &entry.name).collect();
    let devices = wanted.iter().filter_map(|entry| match &entry.resource_claim_name {
        Some(name) => Some((ClaimKind::ResourceClaim, name.clone())),
        None if made.contains(&entry.name) => None,
        None => Some((ClaimKind::ResourceClaimTemplate, entry.resource_claim_template_name.clone()?)),
    });
    let named = volumes.chain(devices).filter(|(_, name)| !name.is_empty());
    let claims: BTreeSet<ClaimRef> = named.map(|(kind, name)| ClaimRef { kind, name }).collect();
    claims.into_iter().collect()
}

/// A claim of this kind, by namespace and name.
pub fn claim(kind: ClaimKind, json: &str) -> serde_json::Result<((Text, Text), String, Event)> {
    let Claim { metadata: meta, status } = serde_json::from_str(json)?;
    let state = match kind {
        // Kubernetes makes claims from a template for as long as it exists.
        ClaimKind::ResourceClaimTemplate => ClaimState::Usable,
        _ if meta.deletion_timestamp.is_some() => ClaimState::Terminating,
        _ if status.phase.as_deref() == Some("Lost") => ClaimState::Lost,
        _ => ClaimState::Usable,
    };
    let key = (meta.namespace.clone(), meta.name.clone());
    Ok((key, meta.resource_version, Event::Claim(meta.namespace, ClaimRef { kind, name: meta.name }, state)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decode::pod;

    fn named_by(object: &Value) -> Vec<String> {
        pod(&object.to_string()).unwrap().1.claims.iter().map(ClaimRef::to_string).collect()
    }

    #[test]
    fn an_unbound_pod_names_the_claims_that_nobody_makes_for_it() {
        let mut object = json!({"metadata": {}, "spec": {
            "volumes": [
                {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
                {"name": "b", "persistentVolumeClaim": {"claimName": "data", "readOnly": true}},
                {"name": "c", "ephemeral": {"volumeClaimTemplate": {}}},
                {"name": "d", "persistentVolumeClaim": null},
            ],
            "resourceClaims": [
                {"name": "shared", "resourceClaimName": "link"},
                {"name": "own", "resourceClaimTemplateName": "gpu"},
            ],
        }});
        let all = ["PersistentVolumeClaim data", "ResourceClaim link", "ResourceClaimTemplate gpu"];
        assert_eq!(named_by(&object), all);
        object["status"] = json!({"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "pod-own-x7"}]});
        assert_eq!(named_by(&object), all[..2]);
        object["spec"]["nodeName"] = "node".into();
        assert_eq!(named_by(&object), [""; 0]);
    }

    #[test]
    fn a_claim_is_usable_unless_it_is_being_deleted_or_has_lost_its_volume() {
        let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        let in_phase = |phase| json!({"metadata": {}, "status": {"phase": phase}});
        for (kind, object, expected) in [
            (ClaimKind::PersistentVolumeClaim, in_phase("Pending"), ClaimState::Usable),
            (ClaimKind::PersistentVolumeClaim, in_phase("Lost"), ClaimState::Lost),
            (ClaimKind::PersistentVolumeClaim, deleted.clone(), ClaimState::Terminating),
            (ClaimKind::ResourceClaim, deleted.clone(), ClaimState::Terminating),
            (ClaimKind::ResourceClaimTemplate, deleted, ClaimState::Usable),
        ] {
            let event = claim(kind, &object.to_string()).unwrap().2;
            assert!(matches!(event, Event::Claim(.., state) if state == expected), "{kind:?} {object}");
        }
    }
}
