//! A list of selectors, and what it has been found to match.

use std::sync::Arc;

use super::selector::{DeviceSelector, Selection};
use crate::scheduling::ledger::Meter;
use crate::scheduling::model::{FilterId, Map, NodeDevices, Set, Text};

/// What one filter's evaluations may cost in all. Past that, it is taken to match any device of a new sort.
const MOST_WORK: usize = 400_000;
/// The work of reading one device's attributes, and of parsing one byte of a selector.
const DEVICE_WORK: usize = 6;
const BYTE_WORK: usize = 20;

pub struct Filter {
    pub id: FilterId,
    /// Absent until they are compiled. Each has its verdicts, by the devices' fingerprints.
    selectors: Option<Vec<(DeviceSelector, Map<u64, Selection>)>>,
    spent: usize,
    is_approximate: bool,
    /// The nodes where it matches a device, and those where it matches a consumable one.
    matched_on: Set<Text>,
    consumable_on: Set<Text>,
    /// The latest result, which the next node is likely to share.
    latest: Arc<[u16]>,
}

/// What shapes record of a filter. Pods are resolved again when it changes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct FilterFacts {
    pub is_ready: bool,
    pub is_approximate: bool,
    pub has_devices: bool,
    pub has_pooled: bool,
    pub has_consumable: bool,
}

impl Filter {
    pub fn new(id: u32) -> Self {
        Self {
            id: FilterId::new(id),
            selectors: None,
            spent: 0,
            is_approximate: false,
            matched_on: Set::default(),
            consumable_on: Set::default(),
            latest: Arc::default(),
        }
    }

    pub fn facts(&self) -> FilterFacts {
        FilterFacts {
            is_ready: self.selectors.is_some(),
            is_approximate: self.is_approximate,
            has_devices: !self.matched_on.is_empty(),
            has_pooled: self.matched_on.contains(super::POOLED),
            has_consumable: !self.consumable_on.is_empty(),
        }
    }

    pub fn compile(&mut self, sources: &[Text], meter: &Meter) {
        let affordable = sources.iter().take_while(|source| {
            self.spent += BYTE_WORK * source.len();
            self.spent <= MOST_WORK
        });
        let selectors: Vec<_> =
            affordable.filter_map(|it| Some((DeviceSelector::compile(it)?, Map::default()))).collect();
        meter.scan(self.spent.min(MOST_WORK));
        self.is_approximate = selectors.len() < sources.len();
        self.selectors = Some(selectors);
    }

    /// Records in `node` which of its devices match.
    pub fn apply(&mut self, name: &Text, node: &mut NodeDevices, meter: &Meter) {
        let Some(selectors) = &mut self.selectors else { return };
        let (mut matching, before) = (Vec::new(), self.spent);
        'devices: for (index, (slice, at)) in node.devices.iter().enumerate() {
            let device = &slice.devices[usize::from(*at)];
            for (selector, verdicts) in selectors.iter_mut() {
                meter.scan(DEVICE_WORK);
                let key = selector.fingerprint(&slice.driver, device);
                if !verdicts.contains_key(&key) && self.spent + selector.work() <= MOST_WORK {
                    self.spent += selector.work();
                    verdicts.insert(key, selector.evaluate(&slice.driver, device));
                }
                match verdicts.get(&key).unwrap_or(&Selection::Unknown) {
                    Selection::Matches => {}
                    Selection::Differs => continue 'devices,
                    Selection::Unknown => self.is_approximate = true,
                    // kube-scheduler gives up on the pod, on every node, if it comes across this device.
                    Selection::Fails => {
                        self.is_approximate = true;
                        matching.clear();
                        break 'devices;
                    }
                }
            }
            matching.push(index as u16);
        }
        meter.scan(self.spent - before);
        let has_consumable = matching.iter().any(|index| node.device(*index).is_consumable);
        for (nodes, is_listed) in
            [(&mut self.matched_on, !matching.is_empty()), (&mut self.consumable_on, has_consumable)]
        {
            if is_listed {
                nodes.insert(name.clone());
            } else {
                nodes.remove(name);
            }
        }
        if !matching.is_empty() {
            if *self.latest != *matching {
                self.latest = matching.into();
            }
            let at = node.matches.partition_point(|(id, _)| *id < *self.id);
            node.matches.insert(at, (*self.id, self.latest.clone()));
        }
    }
}
