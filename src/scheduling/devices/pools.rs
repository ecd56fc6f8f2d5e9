//! ResourceSlices, gathered into pools and by node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::POOLED;
use crate::scheduling::model::{Attribute, Map, Pool, ResourceSlice, Shared, Text};

/// A driver, and the name of one of its pools.
type PoolKey = (Text, Text);

#[derive(Default)]
pub struct Pools {
    /// By name. The truth; the others index it.
    slices: Map<Text, Arc<ResourceSlice>>,
    by_pool: BTreeSet<(PoolKey, Text)>,
    /// The slices that list a device of each node.
    by_node: BTreeSet<(Text, Text)>,
    attributes: Pool<Shared<Attribute>>,
}

impl Pools {
    /// Returns the nodes whose devices may have changed.
    pub fn set(&mut self, name: Text, mut slice: Option<ResourceSlice>, texts: &mut Pool<Text>) -> BTreeSet<Text> {
        if self.slices.get(&name).map(|known| &**known) == slice.as_ref() {
            return BTreeSet::new();
        }
        let (mut nodes, mut pools) = (BTreeSet::new(), Vec::new());
        if let Some(old) = self.slices.remove(&name) {
            self.by_pool.remove(&(pool_of(&old), name.clone()));
            for node in nodes_of(&old) {
                self.by_node.remove(&(node.clone(), name.clone()));
                nodes.insert(node);
            }
            pools.push(pool_of(&old));
        }
        if let Some(mut slice) = slice.take() {
            self.share_parts(&mut slice, texts);
            self.by_pool.insert((pool_of(&slice), name.clone()));
            self.by_node.extend(nodes_of(&slice).into_iter().map(|node| (node, name.clone())));
            pools.push(pool_of(&slice));
            self.slices.insert(name, Arc::new(slice));
        }
        // One slice decides whether its whole pool counts.
        nodes.extend(pools.iter().flat_map(|pool| self.slices_of(pool)).flat_map(|slice| nodes_of(slice)));
        nodes
    }

    /// A node's devices in the pools' newest generations, where those are complete.
    pub fn devices_of(&self, node: &Text) -> Vec<(Arc<ResourceSlice>, u16)> {
        let names = self.by_node.range((node.clone(), Text::default())..).take_while(|(other, _)| other == node);
        let mut current: BTreeMap<PoolKey, Option<i64>> = BTreeMap::new();
        let mut devices = Vec::new();
        for slice in names.map(|(_, name)| &self.slices[name]) {
            if *current.entry(pool_of(slice)).or_insert_with_key(|pool| self.generation_of(pool))
                == Some(slice.generation)
            {
                let own = slice
                    .devices
                    .iter()
                    .zip(0..=u16::MAX)
                    .filter(|(it, _)| it.node.as_deref().unwrap_or(POOLED) == &**node);
                devices.extend(own.map(|(_, index)| (slice.clone(), index)));
            }
        }
        devices.truncate(usize::from(u16::MAX));
        devices
    }

    pub fn count(&self) -> usize {
        self.slices.len() + self.attributes.count()
    }

    pub fn sweep(&mut self) {
        self.attributes.sweep();
    }

    fn slices_of<'a>(&'a self, pool: &'a PoolKey) -> impl Iterator<Item = &'a Arc<ResourceSlice>> {
        let names = self.by_pool.range((pool.clone(), Text::default())..).take_while(move |(other, _)| other == pool);
        names.map(|(_, name)| &self.slices[name])
    }

    fn generation_of(&self, pool: &PoolKey) -> Option<i64> {
        let newest = self.slices_of(pool).max_by_key(|slice| slice.generation)?;
        let present = self.slices_of(pool).filter(|slice| slice.generation == newest.generation).count();
        (present == newest.pool_size).then_some(newest.generation)
    }

    fn share_parts(&mut self, slice: &mut ResourceSlice, texts: &mut Pool<Text>) {
        texts.share(&mut slice.driver);
        texts.share(&mut slice.pool);
        for device in &mut slice.devices {
            texts.share(&mut device.name);
            device.node.iter_mut().for_each(|node| texts.share(node));
            for attribute in &mut device.attributes {
                self.attributes.share_or(attribute, |new| {
                    let mut name = new.name.clone();
                    texts.share(&mut name);
                    Shared::new(Attribute { name, value: new.value.clone() })
                });
            }
        }
    }
}

fn pool_of(slice: &ResourceSlice) -> PoolKey {
    (slice.driver.clone(), slice.pool.clone())
}

fn nodes_of(slice: &ResourceSlice) -> BTreeSet<Text> {
    slice.devices.iter().map(|device| device.node.clone().unwrap_or_else(|| POOLED.into())).collect()
}
