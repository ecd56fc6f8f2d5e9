//! Results that stand for as long as what they were worked out from.

use super::model::Map;

/// A map that empties itself when it is asked for at a new version, so nobody has to remember to clear it.
pub struct Memo<K, V> {
    version: u64,
    entries: Map<K, V>,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { version: 0, entries: Map::default() }
    }
}

impl<K, V> Memo<K, V> {
    pub fn at(&mut self, version: u64) -> &mut Map<K, V> {
        if self.version != version {
            self.version = version;
            self.entries.clear();
        }
        &mut self.entries
    }
}
