//! Planning a gang that has parts, or caps on its domains.
//!
//! | File | Job |
//! |---|---|
//! | this one | the order of the searches, and what to blame when all fail |
//! | `tree` | the parts and replicas that the members fill, and which are whole |
//! | `progress`, `fences` | what a plan in the making still lacks, and where it may go |
//! | `scope` | nodes by domain, and the room in each |
//! | `search`, `backtrack` | placing branch by branch, and member by member |
//! | `packing` | the same rules for those who only count |

mod backtrack;
mod fences;
mod packing;
mod progress;
mod scope;
mod search;
mod tree;

pub use fences::{Fences, Misfit};
pub use packing::Packing;
pub use progress::Progress;
use scope::Scope;
use search::{Search, Style};
pub use tree::{Branch, BranchKind, Lack, PartTree, Presence, ROOT};

use super::trial::Trial;
use super::{Ceiling, Demand, MANY_SHAPES, NoPlan, Plan, Shortfall, explain_failure};
use crate::scheduling::ledger::{Ledger, NodeId};
use crate::scheduling::model::Topology;

/// A plan on these nodes, filled in this order. The trial must be empty.
pub(super) fn place(trial: &mut Trial, nodes: &[NodeId]) -> Option<Plan> {
    let (demand, plain) = (trial.demand, PartTree::default());
    let scope = scope_for(trial, nodes);
    let mut search = Search::new(trial, demand.parts.as_deref().unwrap_or(&plain), &demand.topology);
    solve(&mut search, &scope, true).then(|| search.trial.plan())
}

/// Without the nodes that are full, which every branch would have to pass over.
fn scope_for(trial: &Trial, nodes: &[NodeId]) -> Scope {
    let (demand, shapes) = (trial.demand, trial.demand.shapes());
    let has_room = |node: &NodeId| shapes.iter().any(|shape| demand.room(trial.ledger, *node, shape) > 0);
    Scope::new(nodes.iter().copied().filter(|node| shapes.len() > MANY_SHAPES / 4 || has_room(node)))
}

/// Tries each way in turn. If none completes the plan, it is left empty. With `may_count`, the search has all of the
/// demand's rules, so counting can spare it the backtracking.
fn solve(search: &mut Search, scope: &Scope, may_count: bool) -> bool {
    let (ledger, demand) = (search.trial.ledger, search.trial.demand);
    let has_keeps = demand.members.iter().any(|member| member.keep.is_some());
    let has_preferences =
        (0..search.tree.branches.len()).flat_map(|it| search.fences.of(it)).any(|it| it.most.is_none());
    let ways = [
        (Style::Preferring, true, has_keeps),
        (Style::Preferring, false, has_preferences),
        (Style::Tight, false, true),
        (Style::Roomy, false, true),
    ];
    for (style, keeps, _) in ways.into_iter().filter(|(.., is_worth_it)| *is_worth_it) {
        search.style = style;
        if keeps {
            search.keep(scope);
        }
        if search.complete(scope) {
            return true;
        }
        search.restart();
        // What follows the plain search is a last resort, and must leave enough of the budget to say why it failed.
        if search.trial.is_out_of_budget() || style == Style::Tight && !search.trial.has_spare_budget() {
            return false;
        }
    }
    if !backtrack::is_worth_trying(search) {
        return false;
    }
    let ceiling = may_count.then(|| Ceiling::new(ledger, demand, &scope.nodes));
    let nodes = scope.nodes.iter().copied().filter(|node| ceiling.as_ref().is_none_or(|it| it.allows(*node)));
    backtrack::complete(search, &nodes.collect::<Vec<_>>())
}

/// Why [`place`] has found nothing on the demand's candidates: room, a part's rules, or the gang's own.
pub(super) fn blame(trial: &mut Trial, nodes: &[NodeId]) -> Box<NoPlan> {
    let (ledger, demand) = (trial.ledger, trial.demand);
    if let Some(failure) = without_rules(ledger, demand, demand.need, |_| true) {
        return failure;
    }
    let shortfall = ledger.meter().as_scan(|| blame_a_rule(trial, nodes));
    let (needed, label) = (demand.need.max(1), shortfall.misfit.as_ref().and_then(Misfit::label).cloned());
    let domain = shortfall.domain.clone().or(label);
    let shortfall = Shortfall { fit: shortfall.fit.min(needed - 1), needed, domain, ..shortfall };
    Box::new(NoPlan { shortfall, bottleneck: None })
}

/// Why `need` of some of the members have no place even with no regard to parts or topology, if that is so.
fn without_rules(ledger: &Ledger, demand: &Demand, need: usize, picks: impl Fn(usize) -> bool) -> Option<Box<NoPlan>> {
    let members = demand.members.iter().enumerate().filter(|(index, _)| picks(*index));
    let members: Vec<_> = members.map(|(_, member)| member.clone()).collect();
    let roles = if members.len() == demand.members.len() { demand.roles.clone() } else { Vec::new() };
    let (keeps_off, closed, budget) = (demand.keeps_off, demand.closed.clone(), demand.budget);
    let plain = Demand { members, need, roles, keeps_off, closed, budget, ..Demand::default() };
    let mut trial = Trial::new(ledger, &plain);
    (!super::search::complete(&mut trial)).then(|| explain_failure(&trial))
}

/// Adds the gang's own rules one by one to those of its parts, until the search fails.
fn blame_a_rule(trial: &mut Trial, nodes: &[NodeId]) -> Shortfall {
    let (demand, plain) = (trial.demand, PartTree::default());
    let (tree, topology) = (demand.parts.as_deref().unwrap_or(&plain), &demand.topology);
    let mut steps = vec![Topology::default()];
    steps.extend(topology.required.clone().map(|label| Topology { required: Some(label), ..Topology::default() }));
    steps.extend((1..=topology.caps.len()).map(|caps| Topology {
        required: topology.required.clone(),
        caps: topology.caps[..caps].to_vec(),
        preferred: Vec::new(),
    }));
    let last = steps.len() - 1;
    for (index, topology) in steps.iter().enumerate().skip(usize::from(demand.parts.is_none())) {
        trial.restart(None);
        let scope = scope_for(trial, nodes);
        let mut search = Search::new(trial, tree, topology);
        if index < last && solve(&mut search, &scope, false) {
            continue;
        }
        let Some(fence) = search.fences.hard(ROOT).last().filter(|_| index > 0) else {
            return blame_a_part(&mut search, &scope);
        };
        let shortfall = match topology.caps.last() {
            Some((label, most)) => {
                Shortfall { misfit: Some(Misfit::Cap { label: label.clone(), most: *most }), ..Shortfall::default() }
            }
            None => Shortfall { domain: Some(fence.label.clone()), ..Shortfall::default() },
        };
        return Shortfall { fit: search.reach(&scope), ..shortfall };
    }
    unreachable!("the last step is never passed")
}

fn blame_a_part(search: &mut Search, scope: &Scope) -> Shortfall {
    (search.style, search.furthest) = (Style::Tight, 0);
    let branch = search.complete_within(scope).err().unwrap_or(ROOT);
    let (tree, trial, fit) = (search.tree, &*search.trial, search.furthest);
    let lacking = search.progress.least(branch).max(1);
    if let Some(fence) = search.fences.hard(branch).last() {
        return Shortfall { fit, misfit: Some(Misfit::of(tree, branch, fence, lacking)), ..Shortfall::default() };
    }
    let is_inside =
        |member: usize| tree.lineage(tree.home(&trial.demand.members[member].pod.id.uid)).any(|it| it == branch);
    let alone = without_rules(trial.ledger, trial.demand, lacking, is_inside).map(|failure| failure.shortfall);
    Shortfall { fit, misfit: Some(Misfit::Room { title: tree.title(branch) }), ..alone.unwrap_or_default() }
}
