//! DRA objects that mention only what a test is about: classes, slices, claims and claim templates.

use serde_json::{Value, json};

use super::builders::metadata;
use super::{Manifest, PodBuilder, is_before};

/// The driver of every [`slice`], and the class of every request unless another is given.
pub const GPU_CLASS: &str = "gpu.example.com";

/// Fails the test where it would otherwise wait for a kind that is not served, or pass without having run.
#[track_caller]
pub fn needs_dra() {
    assert!(!is_before(34), "this test needs Kubernetes 1.34 for DRA; on an older one, pass `--skip devices`");
}

fn object(kind: &str, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn selector(expression: &str) -> Value {
    json!({"cel": {"expression": expression.replace("$gpu", &format!("device.attributes['{GPU_CLASS}']"))}})
}

/// The driver's devices for which each expression holds. In one, `$gpu` stands for the driver's attributes.
pub fn device_class(name: &str, expressions: &[&str]) -> Value {
    let driver = selector(&format!("device.driver == '{GPU_CLASS}'"));
    let selectors: Vec<Value> = [driver].into_iter().chain(expressions.iter().map(|it| selector(it))).collect();
    object("DeviceClass", json!({"name": name}), json!({"selectors": selectors}))
}

#[derive(Clone)]
pub struct SliceBuilder(Value);

/// A node's whole pool, named after the node, with the devices `gpu-0` upward.
pub fn slice(node: &str, count: usize) -> SliceBuilder {
    let devices: Vec<Value> = (0..count).map(|index| json!({"name": format!("gpu-{index}")})).collect();
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": GPU_CLASS, "nodeName": node, "pool": pool, "devices": devices});
    SliceBuilder(object("ResourceSlice", json!({"name": node}), spec))
}

impl SliceBuilder {
    /// Gives every device the string attribute `model`.
    pub fn model(self, model: &str) -> Self {
        self.each(|_| json!({"attributes": {"model": {"string": model}}}))
    }

    /// Merges into each device, by its index.
    pub fn each(mut self, mut patch: impl FnMut(usize) -> Value) -> Self {
        for (index, device) in self.0["spec"]["devices"].as_array_mut().unwrap().iter_mut().enumerate() {
            json_patch::merge(device, &patch(index));
        }
        self
    }

    /// Merges into the spec.
    pub fn spec(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0["spec"], &patch);
        self
    }

    pub fn named(mut self, name: &str) -> Self {
        self.0["metadata"]["name"] = name.into();
        self
    }

    pub fn json(&self) -> Value {
        self.0.clone()
    }
}

impl Manifest for SliceBuilder {
    fn documents(&self) -> anyhow::Result<Vec<Value>> {
        Ok(vec![self.json()])
    }
}

/// What a claim asks for. Its methods change the alternative or request that was added last.
#[derive(Clone)]
pub struct Devices {
    /// Each is a list of alternatives.
    requests: Vec<Vec<Value>>,
    constraints: Vec<Value>,
}

/// So many devices of [`GPU_CLASS`].
pub fn devices(count: usize) -> Devices {
    Devices { requests: vec![vec![json!({"deviceClassName": GPU_CLASS, "count": count})]], constraints: Vec::new() }
}

impl Devices {
    pub fn class(self, name: &str) -> Self {
        self.merge(json!({"deviceClassName": name}))
    }

    /// Every matching device of a node, in place of the count.
    pub fn all(self) -> Self {
        self.merge(json!({"allocationMode": "All", "count": null}))
    }

    /// A CEL expression, in which `$gpu` stands for the driver's attributes.
    pub fn selector(self, expression: &str) -> Self {
        self.merge(json!({"selectors": [selector(expression)]}))
    }

    pub fn model(self, model: &str) -> Self {
        self.selector(&format!("$gpu.model == '{model}'"))
    }

    /// The devices of all requests must agree on this attribute of the driver's.
    pub fn matching(mut self, attribute: &str) -> Self {
        self.constraints.push(json!({"matchAttribute": format!("{GPU_CLASS}/{attribute}")}));
        self
    }

    /// A further alternative, which makes the request a `firstAvailable`.
    pub fn or(mut self, other: Self) -> Self {
        self.requests.last_mut().unwrap().extend(other.requests.concat());
        self
    }

    /// A further request.
    pub fn and(mut self, other: Self) -> Self {
        self.requests.extend(other.requests);
        self
    }

    pub fn merge(mut self, patch: Value) -> Self {
        json_patch::merge(self.requests.last_mut().unwrap().last_mut().unwrap(), &patch);
        self
    }

    pub fn claim(&self, name: &str) -> Value {
        object("ResourceClaim", metadata(name), self.spec())
    }

    pub fn template(&self, name: &str) -> Value {
        object("ResourceClaimTemplate", metadata(name), json!({"spec": self.spec()}))
    }

    /// The requests are `request-0` upward, and a request's alternatives `choice-0` upward.
    fn spec(&self) -> Value {
        let choice = |(index, choice): (usize, &Value)| {
            let mut choice = choice.clone();
            choice["name"] = format!("choice-{index}").into();
            choice
        };
        let request = |(index, choices): (usize, &Vec<Value>)| {
            let name = format!("request-{index}");
            match &choices[..] {
                [only] => json!({"name": name, "exactly": only}),
                _ => json!({"name": name, "firstAvailable": choices.iter().enumerate().map(choice).collect::<Value>()}),
            }
        };
        let requests: Value = self.requests.iter().enumerate().map(request).collect();
        json!({"devices": {"requests": requests, "constraints": self.constraints}})
    }
}

impl PodBuilder {
    /// Uses the ResourceClaim of this name.
    pub fn claims(self, claim: &str) -> Self {
        self.push("resourceClaims", json!({"name": claim, "resourceClaimName": claim}))
    }

    /// Gets a claim of its own from this ResourceClaimTemplate. The claim's name starts with the pod's.
    pub fn claims_from(self, template: &str) -> Self {
        self.push("resourceClaims", json!({"name": template, "resourceClaimTemplateName": template}))
    }
}
