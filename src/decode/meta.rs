//! Object metadata, and the small pieces that every decoder shares.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::limits;
use crate::json;
use crate::scheduling::model::{Labels, Owner, Text, Time};

/// A string that is borrowed from the input unless it has escapes.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl std::ops::Deref for Str<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A JSON object as a list, which is cheaper than a map for the few entries that it has.
pub struct Pairs<'a, V>(pub Vec<(Str<'a>, V)>);

impl<V> Default for Pairs<'_, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de: 'a, 'a, V: Deserialize<'de>> Deserialize<'de> for Pairs<'a, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<'a, V>(PhantomData<Pairs<'a, V>>);

        impl<'de: 'a, 'a, V: Deserialize<'de>> Visitor<'de> for Entries<'a, V> {
            type Value = Pairs<'a, V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(Pairs::default())
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Pairs)
            }
        }

        deserializer.deserialize_any(Entries(PhantomData))
    }
}

impl Pairs<'_, Str<'_>> {
    /// The value, unless it is absent or empty.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.find(key).filter(|value| !value.is_empty())
    }

    pub fn find(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| **known == *key).map(|(_, value)| &**value)
    }

    pub fn to_labels(&self) -> Labels {
        self.0.iter().map(|(key, value)| (&**key, &**value)).collect()
    }
}

/// Reads `null` as the default, since Go writes it for an empty list or an unset time.
pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A part of a custom resource that stays untyped. Its schema may let it nest deeper than a parser follows.
pub fn untyped<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    let raw = <&RawValue>::deserialize(deserializer)?;
    json::parse_to_depth(raw.get(), limits::NESTING.most).map_err(serde::de::Error::custom)
}

fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    optional_time(deserializer).map(Option::unwrap_or_default)
}

fn optional_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(limits::time))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta<'a> {
    pub name: Text,
    pub namespace: Text,
    pub uid: Text,
    pub resource_version: String,
    pub generation: i64,
    #[serde(deserialize_with = "time")]
    pub creation_timestamp: Time,
    #[serde(deserialize_with = "optional_time")]
    pub deletion_timestamp: Option<Time>,
    #[serde(borrow)]
    pub labels: Pairs<'a, Str<'a>>,
    #[serde(borrow)]
    pub annotations: Pairs<'a, Str<'a>>,
    #[serde(deserialize_with = "or_default")]
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: Text,
    kind: Text,
    name: Text,
    uid: Text,
    controller: Option<bool>,
}

impl Meta<'_> {
    pub fn owners(&self) -> impl Iterator<Item = Owner> {
        self.owner_references.iter().map(|reference| Owner {
            uid: reference.uid.clone().into(),
            api_version: reference.api_version.clone(),
            kind: reference.kind.clone(),
            name: reference.name.clone(),
            controller: reference.controller.unwrap_or(false),
        })
    }
}
