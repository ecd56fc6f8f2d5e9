//! Looking up the classes and selectors of a claim's spec. Thousands of claims have one spec, so that is done once.

use super::Fault;
use crate::scheduling::devices::Inventory;
use crate::scheduling::model::{
    Alternative, Amount, ClaimKind, ClaimRef, ClaimSpec, ClaimState, DEVICE_CLASS_PREFIX, DeviceRequest, Map,
    Resources, Shared, Text, Wanted,
};

/// What a claim asks for, and whether its selectors have been matched against the devices.
type Found = Result<(Shared<Wanted>, bool), Fault>;

/// It is emptied whenever the inventory's classes or filters change.
#[derive(Default)]
pub struct WantedCache(Map<(Shared<ClaimSpec>, bool), Found>);

impl WantedCache {
    /// Nothing of a shared claim goes into its pods' requests, where it would count once for each.
    pub fn of_claim(&mut self, inventory: &mut Inventory, spec: &Shared<ClaimSpec>, is_shared: bool) -> Found {
        let found = self.0.entry((spec.clone(), is_shared)).or_insert_with(|| {
            let mut is_matched = true;
            let mut alternative = |request: &DeviceRequest| {
                let missing =
                    || (ClaimRef { kind: ClaimKind::DeviceClass, name: request.class.clone() }, ClaimState::Missing);
                let (alternative, is_ready) = look_up(inventory, request).ok_or_else(missing)?;
                is_matched &= is_ready;
                Ok(alternative)
            };
            let requests = spec.requests.iter().map(|request| request.iter().map(&mut alternative).collect());
            let requests = requests.collect::<Result<_, Fault>>()?;
            let certain = if is_shared { Resources::default() } else { inventory.certain_part(spec) };
            let wanted = Wanted { requests, constraints: spec.constraints.clone(), certain, is_extended: false };
            Ok((Shared::new(wanted), is_matched))
        });
        found.clone()
    }

    /// The claim that kube-scheduler would make for a container's request.
    pub fn of_extended_resource(
        &mut self,
        inventory: &mut Inventory,
        name: &str,
        class: &Text,
        amount: Amount,
    ) -> Option<Shared<Wanted>> {
        let request = DeviceRequest { class: class.clone(), count: amount.try_into().ok(), ..DeviceRequest::default() };
        let (alternative, _) = look_up(inventory, &request)?;
        Some(Shared::new(Wanted {
            certain: Resources::from_iter([(&*alternative.resource, amount)]),
            requests: vec![vec![alternative]],
            constraints: Vec::new(),
            is_extended: !name.starts_with(DEVICE_CLASS_PREFIX),
        }))
    }
}

fn look_up(inventory: &mut Inventory, request: &DeviceRequest) -> Option<(Alternative, bool)> {
    let (filter, facts) = inventory.filter(&request.class, &request.selectors)?;
    let alternative = Alternative {
        name: request.name.clone(),
        resource: inventory.resource_of(&request.class),
        filter,
        tolerations: request.tolerations.clone(),
        count: request.count,
        is_admin: request.is_admin,
        is_pooled: facts.has_pooled,
        is_approximate: facts.is_approximate,
    };
    Some((alternative, facts.is_ready))
}
