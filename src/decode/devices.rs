//! DeviceClasses, ResourceSlices, ResourceClaims and their templates, in `resource.k8s.io/v1`.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::claims::Decoded;
use super::constraints::{NodeSelector, RawToleration};
use super::meta::{Pairs, or_default};
use super::requests::Checked;
use super::volumes::Object;
use crate::api::names::EXTENDED_RESOURCE_CLAIM;
use crate::scheduling::model::{
    AllocatedDevice, Attribute, AttributeValue, ClaimAllocation, ClaimObject, ClaimSpec, Constraint, Device,
    DeviceClass, DeviceRequest, NodeTerm, Reach, ResourceClaim, ResourceSlice, Shared, Taint, Test, Text,
};

#[derive(Deserialize)]
struct RawSelector {
    cel: Option<Cel>,
}

#[derive(Deserialize)]
struct Cel {
    expression: Text,
}

/// One of a sort that is newer than Muster is empty, which does not compile and so is left to kube-scheduler.
fn expressions(selectors: &[RawSelector]) -> Vec<Text> {
    selectors.iter().map(|it| it.cel.as_ref().map(|cel| cel.expression.clone()).unwrap_or_default()).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassSpec {
    #[serde(deserialize_with = "or_default")]
    selectors: Vec<RawSelector>,
    extended_resource_name: Option<Text>,
}

pub fn class(json: &str) -> Decoded<'_> {
    let Object::<ClassSpec> { metadata, spec, .. } = serde_json::from_str(json)?;
    let class = DeviceClass {
        selectors: expressions(&spec.selectors),
        extended_resource: spec.extended_resource_name,
        created: metadata.creation_timestamp,
    };
    Ok((metadata, ClaimObject::DeviceClass(Box::new(class))))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpec<'a> {
    driver: Text,
    pool: RawPool,
    node_name: Option<Text>,
    #[serde(borrow, deserialize_with = "or_default")]
    devices: Vec<RawDevice<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawPool {
    name: Text,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawDevice<'a> {
    name: Text,
    node_name: Option<Text>,
    #[serde(borrow)]
    attributes: Pairs<'a, RawAttribute>,
    #[serde(borrow)]
    capacity: Pairs<'a, RawCapacity>,
    #[serde(deserialize_with = "or_default")]
    taints: Vec<RawTaint>,
    #[serde(deserialize_with = "or_default")]
    consumes_counters: Vec<IgnoredAny>,
    allow_multiple_allocations: Option<bool>,
}

#[derive(Deserialize)]
struct RawAttribute {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Text>,
    version: Option<Text>,
}

#[derive(Deserialize)]
struct RawCapacity {
    value: Checked,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawTaint {
    key: Text,
    value: Text,
    effect: Text,
}

pub fn slice(json: &str) -> Decoded<'_> {
    let Object::<SliceSpec> { metadata, spec, .. } = serde_json::from_str(json)?;
    let SliceSpec { driver, pool, node_name, devices } = spec;
    let attribute = |name: &str, value| {
        let name = if name.contains('/') { name.into() } else { format!("{driver}/{name}").into() };
        Shared::new(Attribute { name, value })
    };
    let device = |raw: RawDevice| {
        let attributes = raw.attributes.0.into_iter().filter_map(|(name, it)| {
            let value = it.int.map(AttributeValue::Int).or(it.bool.map(AttributeValue::Bool));
            Some(attribute(
                &name,
                value.or(it.string.map(AttributeValue::String)).or(it.version.map(AttributeValue::Version))?,
            ))
        });
        let capacity =
            raw.capacity.0.iter().map(|(name, it)| attribute(name, AttributeValue::Capacity(Box::new(it.value.0))));
        let taints = raw.taints.into_iter().filter(|taint| matches!(&*taint.effect, "NoSchedule" | "NoExecute"));
        Device {
            name: raw.name,
            node: raw.node_name.or_else(|| node_name.clone()).filter(|name| !name.is_empty()),
            attributes: attributes.chain(capacity).collect(),
            taints: taints.map(|RawTaint { key, value, effect }| Taint { key, value, effect }).collect(),
            is_consumable: raw.allow_multiple_allocations == Some(true),
            is_partition: !raw.consumes_counters.is_empty(),
        }
    };
    let devices = devices.into_iter().map(device).collect::<Box<[_]>>().into();
    let slice = ResourceSlice {
        driver,
        pool: pool.name,
        generation: pool.generation,
        pool_size: pool.resource_slice_count,
        devices,
    };
    Ok((metadata, ClaimObject::Slice(Box::new(slice))))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawClaimSpec<'a> {
    #[serde(borrow, deserialize_with = "or_default")]
    devices: RawRequests<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawRequests<'a> {
    #[serde(borrow, deserialize_with = "or_default")]
    requests: Vec<RawRequest<'a>>,
    #[serde(deserialize_with = "or_default")]
    constraints: Vec<RawConstraint>,
}

/// A request or one of its parts. In `v1beta1`, which a file may still have, a request has the fields of `exactly`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawRequest<'a> {
    #[serde(borrow)]
    exactly: Option<Box<RawRequest<'a>>>,
    #[serde(borrow, deserialize_with = "or_default")]
    first_available: Vec<RawRequest<'a>>,
    name: Text,
    device_class_name: Text,
    #[serde(deserialize_with = "or_default")]
    selectors: Vec<RawSelector>,
    allocation_mode: Option<String>,
    count: Option<u64>,
    admin_access: Option<bool>,
    #[serde(borrow, deserialize_with = "or_default")]
    tolerations: Vec<RawToleration<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawConstraint {
    #[serde(deserialize_with = "or_default")]
    requests: Vec<Text>,
    match_attribute: Option<Text>,
    distinct_attribute: Option<Text>,
}

impl RawRequest<'_> {
    fn request(&self, name: Text) -> DeviceRequest {
        let count = self.count.unwrap_or(1).clamp(1, u32::MAX.into()) as usize;
        DeviceRequest {
            name,
            class: self.device_class_name.clone(),
            selectors: expressions(&self.selectors),
            tolerations: self.tolerations.iter().map(RawToleration::toleration).collect(),
            count: (self.allocation_mode.as_deref() != Some("All")).then_some(count),
            is_admin: self.admin_access == Some(true),
        }
    }
}

impl RawClaimSpec<'_> {
    fn spec(self) -> Shared<ClaimSpec> {
        let requests = self.devices.requests.iter().map(|request| {
            let alternatives =
                request.first_available.iter().map(|it| it.request(format!("{}/{}", request.name, it.name).into()));
            let exactly = request.exactly.as_deref().or((!request.device_class_name.is_empty()).then_some(request));
            exactly.iter().map(|it| it.request(request.name.clone())).chain(alternatives).collect::<Vec<_>>()
        });
        let constraints = self.devices.constraints.into_iter().filter_map(|raw| {
            let is_distinct = raw.match_attribute.is_none();
            Some(Constraint {
                requests: raw.requests,
                attribute: raw.match_attribute.or(raw.distinct_attribute)?,
                is_distinct,
            })
        });
        Shared::new(ClaimSpec {
            requests: requests.filter(|it| !it.is_empty()).collect(),
            constraints: constraints.collect(),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateSpec<'a> {
    #[serde(borrow, deserialize_with = "or_default")]
    spec: RawClaimSpec<'a>,
}

pub fn template(json: &str) -> Decoded<'_> {
    let Object::<TemplateSpec> { metadata, spec, .. } = serde_json::from_str(json)?;
    Ok((metadata, ClaimObject::Template(spec.spec.spec())))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimStatus {
    allocation: Option<RawAllocation>,
    #[serde(deserialize_with = "or_default")]
    reserved_for: Vec<Consumer>,
}

#[derive(Deserialize)]
struct Consumer {
    #[serde(default)]
    uid: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawAllocation {
    #[serde(deserialize_with = "or_default")]
    devices: Results,
    node_selector: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
struct Results {
    #[serde(default, deserialize_with = "or_default")]
    results: Vec<RawResult>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawResult {
    request: Text,
    driver: Text,
    pool: Text,
    device: Text,
}

pub fn claim(json: &str) -> Decoded<'_> {
    let Object::<RawClaimSpec, ClaimStatus> { metadata: meta, spec, status } = serde_json::from_str(json)?;
    let allocation = status.allocation.map(|raw| {
        let results = raw.devices.results.into_iter();
        ClaimAllocation {
            devices: results
                .map(|RawResult { request, driver, pool, device }| AllocatedDevice { request, driver, pool, device })
                .collect(),
            reach: raw.node_selector.map_or(Reach::Everywhere, |selector| reach(selector.terms())),
        }
    });
    let claim = ResourceClaim {
        uid: meta.uid.clone().into(),
        resource_version: meta.resource_version.as_str().into(),
        terminating: meta.deletion_timestamp.is_some(),
        owner: meta.owners().find(|owner| owner.controller && *owner.kind == *"Pod").map(|owner| owner.uid),
        is_for_extended_resources: meta.annotations.get(EXTENDED_RESOURCE_CLAIM) == Some("true"),
        spec: spec.spec(),
        allocation,
        reserved_for: status.reserved_for.into_iter().map(|consumer| consumer.uid.into()).collect(),
    };
    Ok((meta, ClaimObject::ResourceClaim(Box::new(claim))))
}

/// kube-scheduler names the node if any device is local to it.
fn reach(terms: Vec<NodeTerm>) -> Reach {
    if let [term] = &terms[..]
        && let [Test::In(names)] = &term.name[..]
        && let [name] = &names[..]
    {
        return Reach::Node(name.clone());
    }
    Reach::Terms(Shared::new(terms))
}
