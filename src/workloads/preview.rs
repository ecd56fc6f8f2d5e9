//! What the engine would create for a new workload, for `muster what-if`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::adapter::{Record, Slot, Workload, WorkloadKind};
use super::engine::quota::{self, Usage};
use super::engine::render::Owner;
use super::{Options, review, validate};

pub struct Preview {
    pub group: Value,
    /// A pod, and the names of all that are the same size as it.
    pub pods: Vec<(Value, Vec<String>)>,
    pub suspended: bool,
    pub warnings: Vec<String>,
}

/// Or everything that is wrong with the workload, as one line.
pub fn preview(kind: &WorkloadKind, workload: &Value, schedulers: Vec<String>) -> Result<Preview, String> {
    let options = Options { schedulers, ..Options::from_flags(&[]).expect("no flag is required") };
    let workload: Workload = serde_path_to_error::deserialize(workload).map_err(|error| error.to_string())?;
    let adapter = kind.read(&workload, &options).map_err(|problems| validate::summary(&problems))?;
    let (owner, blueprint) = (Owner { resource: kind.resource, workload: &workload }, adapter.blueprint());
    let record = Record::default();
    let mut group = json!({});
    let quorum = blueprint.quorum_now(&record, &[], &BTreeMap::new());
    json_patch::merge(&mut group, &owner.group(&record, &quorum, &blueprint));
    let mut pods = Vec::new();
    for role in &blueprint.roles {
        for indexes in [0..role.replicas.min(1), 1..role.replicas].into_iter().filter(|it| !it.is_empty()) {
            let pod = owner.pod(&*adapter, &Slot::new(&role.name, indexes.start), 0, &options.schedulers[0]);
            pods.push((pod, indexes.map(|index| adapter.pod_name(&Slot::new(&role.name, index), 0)).collect()));
        }
    }
    let warnings = review::warnings(&*adapter, &options).into_iter().map(|note| note.message).collect();
    Ok(Preview { group, pods, suspended: blueprint.suspended, warnings })
}

/// Why these ResourceQuotas would not admit so many of each pod, if they would not.
pub fn quota_shortage(quotas: &[Value], pods: &[(Value, usize)]) -> Option<String> {
    let quotas: Vec<_> = quotas.iter().filter_map(|quota| Deserialize::deserialize(quota).ok()).collect();
    let usages: Vec<(Usage, usize)> = pods.iter().map(|(pod, count)| (Usage::of_pod(pod), *count)).collect();
    let wanted: Vec<&Usage> = usages.iter().flat_map(|(usage, count)| std::iter::repeat_n(usage, *count)).collect();
    quota::shortage(&quotas, &wanted)
}
