//! What Kubernetes adds to CEL for device selectors: quantities, versions, and domains that are never missing.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use cel::extractors::This;
use cel::objects::{Key, Opaque};
use cel::{Context, DeclarationError, ExecutionError, ResolveResult, Value};

use crate::api::quantity::Quantity;

/// Stands in for `device.attributes[DOMAIN]`, which is an empty map for a domain that the device lacks.
pub const DOMAIN: &str = "attributesOfDomain";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ordered {
    Quantity(Quantity),
    Version(semver::Version),
}

impl Opaque for Ordered {
    fn runtime_type_name(&self) -> &str {
        match self {
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Version(_) => "kubernetes.Semver",
        }
    }
}

impl From<Ordered> for Value {
    fn from(ordered: Ordered) -> Self {
        Self::Opaque(Arc::new(ordered))
    }
}

impl Ordered {
    pub fn version(text: &str) -> Option<Self> {
        let version = semver::Version::parse(text).ok()?;
        Some(Self::Version(semver::Version { build: semver::BuildMetadata::EMPTY, ..version }))
    }

    fn quantity(text: &str) -> Option<Self> {
        text.parse().ok().map(Self::Quantity)
    }

    fn of(value: &Value) -> Option<&Self> {
        let Value::Opaque(opaque) = value else { return None };
        opaque.downcast_ref()
    }
}

pub fn declare(context: &mut Context) -> Result<(), DeclarationError> {
    context.add_function(DOMAIN, |domains: Value, domain: Arc<String>| {
        let Value::Map(domains) = domains else { return or_error(None) };
        Ok(domains.map.get(&Key::String(domain)).cloned().unwrap_or_else(|| HashMap::<Key, Value>::new().into()))
    })?;
    context.add_function("quantity", |text: Arc<String>| or_error(Ordered::quantity(&text).map(Value::from)))?;
    context.add_function("semver", |text: Arc<String>| or_error(Ordered::version(&text).map(Value::from)))?;
    context.add_function("isQuantity", |text: Arc<String>| Ordered::quantity(&text).is_some())?;
    context.add_function("isSemver", |text: Arc<String>| Ordered::version(&text).is_some())?;
    type Comparison = fn(Ordering) -> Value;
    let comparisons: [(&str, Comparison); 3] = [
        ("compareTo", |order| Value::Int(order as i64)),
        ("isGreaterThan", |order| order.is_gt().into()),
        ("isLessThan", |order| order.is_lt().into()),
    ];
    for (name, result) in comparisons {
        context.add_function(name, move |This(one): This<Value>, other: Value| {
            or_error(compare(&one, &other).map(result))
        })?;
    }
    for name in ["asInteger", "major", "minor", "patch"] {
        context.add_function(name, move |This(value): This<Value>| or_error(part(&value, name).map(Value::Int)))?;
    }
    Ok(())
}

fn compare(one: &Value, other: &Value) -> Option<Ordering> {
    match (Ordered::of(one)?, Ordered::of(other)?) {
        (Ordered::Quantity(one), Ordered::Quantity(other)) => Some(one.cmp(other)),
        (Ordered::Version(one), Ordered::Version(other)) => Some(one.cmp(other)),
        _ => None,
    }
}

fn part(value: &Value, name: &str) -> Option<i64> {
    match (Ordered::of(value)?, name) {
        (Ordered::Quantity(amount), "asInteger") => amount.units().try_into().ok(),
        (Ordered::Version(version), "major") => version.major.try_into().ok(),
        (Ordered::Version(version), "minor") => version.minor.try_into().ok(),
        (Ordered::Version(version), "patch") => version.patch.try_into().ok(),
        _ => None,
    }
}

fn or_error(value: Option<Value>) -> ResolveResult {
    value.ok_or_else(|| ExecutionError::function_error("selector", "an argument has the wrong type or form"))
}
