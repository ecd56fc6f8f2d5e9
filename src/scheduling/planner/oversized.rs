//! A member that no node could hold. More nodes of the same kind would not help, so "short" would mislead.

use std::fmt;

use crate::scheduling::fit::copies;
use crate::scheduling::ledger::{Budget, Ledger, node_check_work};
use crate::scheduling::model::{Amount, Shape, Text, spell};

#[derive(Clone, Debug, PartialEq)]
pub struct Oversized {
    /// A resource, what the member asks for, and the most that one node has. Absent if it is only that no node has
    /// enough of everything at once.
    excess: Option<(Text, Amount, Amount)>,
    /// Some node that does not admit the member is large enough.
    fits_elsewhere: bool,
}

impl Oversized {
    /// Absent if a node that admits the shape could hold it, or if none has any of something that it asks for: the
    /// cluster is then short of that.
    pub fn of(ledger: &Ledger, shape: &Shape, budget: Budget) -> Option<Self> {
        let (mut most, mut fits_elsewhere) = (vec![0; shape.requests.iter().count()], false);
        let work = node_check_work(shape);
        for (_, _, info) in ledger.nodes() {
            ledger.meter().search(work);
            let (is_admitted, is_large_enough) =
                (shape.admitted_by(info), copies(&shape.requests, &info.allocatable) > 0);
            if is_admitted && is_large_enough || budget.is_spent(ledger) {
                return None;
            }
            fits_elsewhere |= is_large_enough;
            if is_admitted {
                let amounts = shape.requests.iter().map(|(name, _)| info.allocatable.get(name));
                most.iter_mut().zip(amounts).for_each(|(most, amount)| *most = amount.max(*most));
            }
        }
        if most.contains(&0) {
            return None;
        }
        let excesses = shape.requests.iter().zip(most).filter(|((_, asked), most)| asked > most);
        let packed_by = ledger.packed_by(shape);
        let excess = excesses.min_by_key(|((name, _), _)| ***name != *packed_by);
        Some(Self { excess: excess.map(|((name, asked), most)| (name.clone(), asked, most)), fits_elsewhere })
    }
}

impl fmt::Display for Oversized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "one member is larger than any node{}: ", if self.fits_elsewhere { " that it may use" } else { "" })?;
        match &self.excess {
            Some((name, asked, most)) => {
                write!(f, "it asks for {} {name}, and the largest has {}", spell(name, *asked), spell(name, *most))
            }
            None => f.write_str("none has enough of every resource that it asks for"),
        }
    }
}
