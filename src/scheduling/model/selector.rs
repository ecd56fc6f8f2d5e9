//! Labels and the selectors that match them.

use std::sync::Arc;

use super::{Pool, Pooled, Text};

/// Pairs sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Arc<[(Text, Text)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Text> {
        self.0.binary_search_by(|(known, _)| (**known).cmp(key)).ok().map(|index| &self.0[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Text, Text)> {
        self.0.iter()
    }

    pub fn with_shared_parts(&self, pool: &mut Pool<Text>) -> Self {
        let mut share = |text: &Text| {
            let mut text = text.clone();
            pool.share(&mut text);
            text
        };
        Self(self.iter().map(|(key, value)| (share(key), share(value))).collect())
    }
}

impl Pooled for Labels {
    fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }
}

impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        pairs.sort_unstable();
        Self(pairs.into())
    }
}

/// Sorted, so that a long list is no slower to match against than a short one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Values(Vec<Text>);

impl Values {
    pub fn contains(&self, value: &Text) -> bool {
        self.0.binary_search(value).is_ok()
    }
}

impl From<Vec<Text>> for Values {
    fn from(mut values: Vec<Text>) -> Self {
        values.sort_unstable();
        Self(values)
    }
}

impl FromIterator<Text> for Values {
    fn from_iter<I: IntoIterator<Item = Text>>(values: I) -> Self {
        Vec::from_iter(values).into()
    }
}

impl std::ops::Deref for Values {
    type Target = [Text];

    fn deref(&self) -> &[Text] {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    In(Values),
    NotIn(Values),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
    /// What Kubernetes makes of a requirement that it cannot parse.
    Never,
}

impl Test {
    pub fn passes(&self, value: Option<&Text>) -> bool {
        let number = || value.and_then(|text| text.parse::<i64>().ok());
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
            Self::Never => false,
        }
    }
}

/// Tests by label key, all of which must pass. With none, it matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(pub Vec<(Text, Test)>);

impl Selector {
    pub fn nothing() -> Self {
        Self(vec![("".into(), Test::Never)])
    }

    pub fn exactly(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| (key.clone(), Test::In(vec![value.clone()].into()))).collect())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, test)| test.passes(labels.get(key)))
    }
}
