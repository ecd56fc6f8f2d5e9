//! Values that thousands of pods have in common, stored once.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use super::Set;

pub type Text = Arc<str>;

/// An immutable value that is cheap to clone, hash and compare.
#[derive(Debug)]
pub struct Shared<T>(Arc<(u64, T)>);

impl<T: Hash> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new((rustc_hash::FxBuildHasher.hash_one(&value), value)))
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> std::ops::Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.1
    }
}

impl<T: Eq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl<T: Eq> Eq for Shared<T> {}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.0);
    }
}

/// A reference-counted value that a [`Pool`] can hold.
pub trait Pooled: Clone + Eq + Hash {
    fn holders(&self) -> usize;
}

impl Pooled for Text {
    fn holders(&self) -> usize {
        Arc::strong_count(self)
    }
}

impl<T: Eq> Pooled for Shared<T> {
    fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }
}

/// Makes equal values share one allocation.
pub struct Pool<T>(Set<T>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Set::default())
    }
}

impl<T: Pooled> Pool<T> {
    pub fn share(&mut self, value: &mut T) {
        self.share_or(value, T::clone);
    }

    /// The same, where a new value is first made again by `rebuild`, which can share its parts.
    pub fn share_or(&mut self, value: &mut T, rebuild: impl FnOnce(&T) -> T) {
        match self.0.get(value) {
            Some(known) => *value = known.clone(),
            None => {
                *value = rebuild(value);
                self.0.insert(value.clone());
            }
        }
    }

    /// Forgets the values that nothing else refers to.
    pub fn sweep(&mut self) {
        self.0.retain(|value| value.holders() > 1);
        self.0.shrink_to(2 * self.0.len());
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
