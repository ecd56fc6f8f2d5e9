//! Claims and the objects behind them, as JSON made from a fuzzer's bytes.

use muster::api::limits;
use muster::scheduling::model::ClaimKind;
use serde_json::{Value, json};

use super::written::{NODES, Writer};

/// The names of every kind but the CSINodes, so that objects meet.
pub const NAMES: [&str; 3] = ["c0", "c1", "c2"];
const SELECTORS: [&str; 6] = [
    "device.driver == 'd.io'",
    "device.attributes['d.io'].model == 'a'",
    "device.attributes['d.io'].index < 2",
    "device.capacity['d.io'].memory.isGreaterThan(quantity('1Gi'))",
    "cel.bind(d, device.attributes['d.io'], ['a', 'b'].exists(it, d.model.matches(it)))",
    "device.attributes['d.io'].absent",
];

impl Writer<'_> {
    pub fn pod_volumes(&mut self) -> Value {
        self.list(limits::CLAIMS, |it| match it.below(8) {
            7 => json!({"name": "v", "ephemeral": {}}),
            _ => json!({"name": "v", "persistentVolumeClaim": {"claimName": it.text(&NAMES)}}),
        })
    }

    pub fn pod_resource_claims(&mut self) -> Value {
        let source = ["resourceClaimName", "resourceClaimTemplateName"];
        self.list(limits::CLAIMS, |it| json!({"name": "r", it.pick(&source): it.text(&NAMES)}))
    }

    /// `version` rises with each object.
    pub fn claim_object(&mut self, kind: ClaimKind, version: u64) -> Value {
        let name = if kind == ClaimKind::CsiNode { self.pick(&NODES) } else { self.pick(&NAMES) };
        let is_namespaced = matches!(
            kind,
            ClaimKind::PersistentVolumeClaim | ClaimKind::ResourceClaim | ClaimKind::ResourceClaimTemplate
        );
        let mut object = match kind {
            ClaimKind::PersistentVolumeClaim | ClaimKind::EphemeralVolume => json!({
                "spec": {
                    "accessModes": [self.pick(&["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"])],
                    "volumeName": self.maybe(2, |it| it.pick(&NAMES).into()), "storageClassName": self.pick(&NAMES),
                },
                "status": {"phase": self.pick(&["Bound", "Pending", "Lost"])},
            }),
            ClaimKind::PersistentVolume => json!({"spec": {
                "claimRef": {"namespace": "team", "name": self.pick(&NAMES)}, "storageClassName": self.pick(&NAMES),
                "csi": {"driver": "d.io", "volumeHandle": self.pick(&NAMES)},
                "nodeAffinity": self.maybe(2, |it| json!({"required": {"nodeSelectorTerms": [{"matchExpressions": it.expressions(&["zone"])}]}})),
            }}),
            ClaimKind::StorageClass => json!({
                "provisioner": self.pick(&["d.io", "kubernetes.io/no-provisioner"]),
                "volumeBindingMode": self.pick(&["WaitForFirstConsumer", "Immediate"]),
            }),
            ClaimKind::CsiNode => {
                json!({"spec": {"drivers": [{"name": "d.io", "allocatable": {"count": self.number(&[1, 2])}}]}})
            }
            ClaimKind::VolumeAttachment => json!({"spec": {
                "attacher": "d.io", "nodeName": self.pick(&NODES), "source": {"persistentVolumeName": self.pick(&NAMES)},
            }}),
            ClaimKind::ResourceClaim => json!({"spec": self.claim_spec(), "status": self.maybe(2, Self::allocation)}),
            ClaimKind::ResourceClaimTemplate => json!({"spec": {"spec": self.claim_spec()}}),
            ClaimKind::DeviceClass => json!({"spec": {
                "selectors": self.maybe(2, Self::selectors), "extendedResourceName": self.maybe(3, |_| "nvidia.com/gpu".into()),
            }}),
            ClaimKind::ResourceSlice => self.slice(),
        };
        let is_new = self.one_in(8);
        object["metadata"] = json!({
            "name": name, "namespace": is_namespaced.then_some("team"), "resourceVersion": version.to_string(),
            "uid": format!("{kind:?}-{name}-{}", version * u64::from(is_new)),
            "deletionTimestamp": self.maybe(16, Self::time), "annotations": {"pv.kubernetes.io/bind-completed": "yes"},
        });
        object
    }

    fn selectors(&mut self) -> Value {
        json!([{"cel": {"expression": self.text(&SELECTORS)}}])
    }

    fn device_request(&mut self) -> Value {
        json!({
            "name": "r", "deviceClassName": self.pick(&NAMES), "count": self.number(&[1, 2, 40]).max(1),
            "allocationMode": self.maybe(6, |_| "All".into()), "adminAccess": self.one_in(16),
            "selectors": self.maybe(3, Self::selectors),
        })
    }

    fn claim_spec(&mut self) -> Value {
        let requests = self.list(limits::DEVICE_REQUESTS, |it| match it.one_in(4) {
            true => json!({"name": "r", "firstAvailable": [it.device_request(), it.device_request()]}),
            false => json!({"name": "r", "exactly": it.device_request()}),
        });
        let constraints =
            self.maybe(4, |it| json!([{it.pick(&["matchAttribute", "distinctAttribute"]): "d.io/model"}]));
        json!({"devices": {"requests": requests, "constraints": constraints}})
    }

    fn allocation(&mut self) -> Value {
        let node = self.pick(&NODES);
        let result = json!({"request": "r", "driver": "d.io", "pool": node, "device": format!("g{}", self.below(4))});
        let named = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]});
        json!({
            "allocation": {"devices": {"results": [result]}, "nodeSelector": (!self.one_in(8)).then_some(named)},
            "reservedFor": self.maybe(2, |it| json!([{"uid": format!("p{}-0", it.below(8))}])),
        })
    }

    fn slice(&mut self) -> Value {
        let node = self.pick(&NODES);
        let devices = (0..self.pick(&[4, 1, 0, 128])).map(|index| {
            json!({
                "name": format!("g{index}"), "allowMultipleAllocations": self.one_in(32),
                "attributes": {"model": {"string": self.pick(&["a", "b"])}, "index": {"int": index}},
                "capacity": {"memory": {"value": "2Gi"}},
            })
        });
        let devices: Vec<Value> = devices.collect();
        let pool =
            json!({"name": node, "generation": self.number(&[1]), "resourceSliceCount": self.number(&[1, 1, 2])});
        json!({"spec": {"driver": "d.io", "pool": pool, "nodeName": (!self.one_in(8)).then_some(node), "devices": devices}})
    }
}
