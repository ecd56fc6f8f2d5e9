//! Amounts of named resources, counted as kube-scheduler counts them.

use std::collections::BTreeMap;

use super::Text;
use crate::api::quantity::Quantity;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";

/// Thousandths of a CPU, or whole units of anything else. Wide enough that no sum of requests overflows.
pub type Amount = i128;

/// Up to this many names, a scan is fastest. A bound pod may list tens of thousands.
const FEW: usize = 32;

/// Amounts by name, sorted, with no zeros.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Text, Amount)>);

impl Resources {
    pub const NONE: &Self = &Self(Vec::new());

    pub fn from_quantities<'a>(quantities: impl IntoIterator<Item = (&'a str, Quantity)>) -> Self {
        quantities.into_iter().map(|(name, quantity)| (name, amount_of(name, quantity))).collect()
    }

    pub fn get(&self, name: &str) -> Amount {
        if self.0.len() > FEW {
            return self.0.binary_search_by(|(known, _)| (**known).cmp(name)).map_or(0, |index| self.0[index].1);
        }
        self.0.iter().find(|(known, _)| **known == *name).map_or(0, |(_, amount)| *amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, Amount)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds `times` copies of `other`. A negative number takes them away.
    pub fn add(&mut self, other: &Self, times: Amount) {
        if other.0.len() > FEW {
            let mut sums: BTreeMap<Text, Amount> = self.0.drain(..).collect();
            other.iter().for_each(|(name, amount)| *sums.entry(name.clone()).or_default() += amount * times);
            return self.0.extend(sums.into_iter().filter(|(_, amount)| *amount != 0));
        }
        for (name, amount) in other.iter() {
            self.add_one(name, amount * times);
        }
    }

    pub fn add_one(&mut self, name: &Text, amount: Amount) {
        match self.0.binary_search_by(|(known, _)| known.cmp(name)) {
            Ok(index) if self.0[index].1 == -amount => {
                self.0.remove(index);
            }
            Ok(index) => self.0[index].1 += amount,
            Err(_) if amount == 0 => {}
            Err(index) => self.0.insert(index, (name.clone(), amount)),
        }
    }

    /// Whether it has at least as much of everything.
    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(name, amount)| amount <= self.get(name))
    }

    /// Makes it cover `other`.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.add_one(name, (amount - self.get(name)).max(0));
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = (&Text, Amount)> {
        self.iter().filter(|(name, _)| is_device(name))
    }

    /// The device to describe it by where there is no cluster to say what is scarce: a GPU, or else the most numerous.
    pub fn device(&self) -> Option<(&Text, Amount)> {
        self.devices().min_by_key(|(name, amount)| (!name.ends_with("/gpu"), -amount))
    }
}

impl<'a> FromIterator<(&'a str, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, Amount)>>(amounts: I) -> Self {
        let mut all = Self::default();
        for (name, amount) in amounts {
            all.add_one(&name.into(), amount);
        }
        all
    }
}

pub fn amount_of(name: &str, quantity: Quantity) -> Amount {
    if name == CPU { quantity.millis() } else { quantity.units() }
}

/// Extended resources carry a vendor's domain.
pub fn is_device(name: &str) -> bool {
    name.contains('/')
}

/// An amount as users write it: `500m`, `2`, `16Gi`.
pub fn spell(name: &str, amount: Amount) -> String {
    if name == CPU {
        return if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    let bytes = !is_device(name) && name != PODS;
    let steps = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
    match steps.into_iter().find(|(shift, _)| bytes && amount != 0 && amount % (1 << shift) == 0) {
        Some((shift, suffix)) => format!("{}{suffix}", amount >> shift),
        None => amount.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_names_add_up_as_few_do() {
        let names: Vec<String> = (0..3 * FEW).map(|index| format!("example.com/{index}")).collect();
        let many: Resources = names.iter().map(|name| (&**name, 2)).collect();
        let few = Resources::from_iter([(CPU, 1000), ("example.com/7", 1)]);
        let mut sum = few.clone();
        sum.add(&many, 3);
        assert_eq!([CPU, "example.com/7", "example.com/8", MEMORY].map(|name| sum.get(name)), [1000, 7, 6, 0]);
        sum.add(&many, -3);
        assert_eq!(sum, few);
    }
}
