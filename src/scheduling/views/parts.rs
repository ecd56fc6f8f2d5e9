//! A gang's parts and replicas, a row for each.

use std::collections::BTreeSet;

use super::Views;
use crate::scheduling::model::{GangKey, Part, PartMembers, Set, Text};
use crate::scheduling::planner::parts::BranchKind;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartView {
    pub name: Text,
    /// Empty for a part that is one replica, and lies in no other.
    pub replica: String,
    /// The fewest members that make it whole.
    pub min_member: usize,
    /// Those that have succeeded count as bound.
    pub bound: usize,
    pub waiting: usize,
    /// Such as "one rack" or "few of zone".
    pub rules: Vec<String>,
    /// Where its members are or have a place, as `LABEL=VALUE` for the labels of those rules.
    pub domains: Vec<String>,
}

impl Views<'_> {
    /// In the order of the spec, and of the replicas' names. A part without members has one row.
    pub fn parts(self, key: &GangKey) -> Vec<PartView> {
        let Some(gang) = self.state.find_gang(key) else { return Vec::new() };
        let Some((parts, of_gang)) = gang.spec().and_then(|it| it.parts.as_ref()).zip(self.state.parts_of(gang)) else {
            return Vec::new();
        };
        let (tree, mut rows) = (of_gang.census(), Vec::new());
        let row = |index: usize| {
            let part = &parts.list()[index];
            let (name, min_member) = (part.name.clone(), parts.replica_size(index));
            PartView { name, min_member, rules: rules(part), ..PartView::default() }
        };
        for (at, branch) in tree.branches.iter().enumerate() {
            let BranchKind::Replica(index, values) = &branch.kind else { continue };
            let part = &parts.list()[*index];
            let (name, replica) = match part.members {
                PartMembers::OfEachRole => (values.join("/").into(), String::new()),
                _ => (part.name.clone(), tree.replica_name(at)),
            };
            let domains = part.required.iter().chain(&part.preferred).flat_map(|label| {
                let values = branch.anchors.iter().filter_map(|node| self.ledger().node(*node).label(label));
                values.collect::<BTreeSet<_>>().into_iter().map(move |value| format!("{label}={value}"))
            });
            let (bound, waiting, domains) = (branch.present, branch.waiting, domains.collect());
            rows.push((*index, PartView { name, replica, bound, waiting, domains, ..row(*index) }));
        }
        let with_members: Set<usize> = rows.iter().map(|(index, _)| *index).collect();
        let absent = (0..parts.list().len()).filter(|index| !with_members.contains(index));
        rows.extend(absent.filter(|it| parts.list()[*it].members != PartMembers::OfEachRole).map(|it| (it, row(it))));
        rows.sort_by_cached_key(|(index, row)| (*index, row.name.clone(), row.replica.len(), row.replica.clone()));
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

fn rules(part: &Part) -> Vec<String> {
    let required = part.required.iter().enumerate().map(|(index, label)| match index == 0 && part.is_exclusive {
        true => format!("its own {label}"),
        false => format!("one {label}"),
    });
    required.chain(part.preferred.iter().map(|label| format!("few of {label}"))).collect()
}
