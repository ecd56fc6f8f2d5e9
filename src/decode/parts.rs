//! A PodGroup's `parts`, and the hint that gives topology to parts or roles.

use std::collections::BTreeMap;

use super::hints::label_key;
use crate::api::layout::{self, Layout};
use crate::api::limits::{KEY, MEMBERS, NAME, PART_DEPTH, PARTS, REQUIREMENTS, ROLES, TOPOLOGY_LEVELS};
use crate::k8s::syntax::is_label_key;
use crate::scheduling::model::{GangSpec, Part, PartMembers, Parts, Shared, Text};

/// In `muster.dev/role-topology`, every part or role that has no entry of its own.
const EVERY: &str = "*";

/// Absent for a gang without parts.
pub fn read(layout: &Layout) -> Result<Option<Shared<Parts>>, String> {
    let written = &layout.parts;
    PARTS.check("spec.parts", written.len())?;
    let parents = parents(written)?;
    let mut children = vec![0; written.len()];
    parents.iter().flatten().for_each(|parent| children[*parent] += 1);
    let outermost = parents.iter().filter(|parent| parent.is_none()).count();
    let min_parts = min_parts(layout.min_parts, outermost).map_err(|fault| format!("spec.{fault}"))?;
    let list = written.iter().enumerate().map(|(index, part)| {
        read_part(part, parents[index], children[index]).map_err(|fault| format!("spec.parts[{index}].{fault}"))
    });
    let list: Vec<Part> = list.collect::<Result<_, _>>()?;
    (0..list.len()).try_for_each(|index| check_lineage(&list, index))?;
    let parts = Parts::new(list, min_parts);
    for index in 0..written.len() {
        MEMBERS.check(format_args!("spec.parts[{index}], with all that it needs"), parts.size(index))?;
    }
    Ok((!written.is_empty()).then(|| Shared::new(parts)))
}

fn parents(written: &[layout::Part]) -> Result<Vec<Option<usize>>, String> {
    let mut by_name = BTreeMap::new();
    for (index, layout::Part { name, .. }) in written.iter().enumerate() {
        NAME.check(format_args!("spec.parts[{index}].name"), name.len())?;
        if name.is_empty() {
            return Err(format!("spec.parts[{index}].name: required"));
        }
        if let Some(first) = by_name.insert(name, index) {
            return Err(format!("spec.parts[{index}].name: {name:?} is also the name of spec.parts[{first}]"));
        }
    }
    let find = |index: usize, name: &String| {
        by_name.get(name).copied().ok_or_else(|| format!("spec.parts[{index}].parent: no part is named {name:?}"))
    };
    let names = written.iter().map(|part| part.parent.as_ref().filter(|name| !name.is_empty()));
    names.enumerate().map(|(index, name)| name.map(|name| find(index, name)).transpose()).collect()
}

fn check_lineage(list: &[Part], index: usize) -> Result<(), String> {
    let part = &list[index];
    let above = || std::iter::successors(part.parent, |parent| list[*parent].parent).take(list.len());
    if above().any(|other| other == index) {
        return Err(format!("spec.parts[{index}].parent: {:?} lies within itself", part.name));
    }
    // Below a cycle there is no depth to speak of, and the cycle's own parts report it.
    let depth = above().count();
    if depth < list.len() {
        PART_DEPTH.check(format_args!("spec.parts[{index}].parent"), depth + 1)?;
    }
    let is_rival = |other: &&Part| part.is_exclusive && other.is_exclusive && other.required == part.required;
    match above().map(|other| &list[other]).find(is_rival) {
        Some(outer) => Err(format!(
            "spec.parts[{index}].exclusive: it lies within {:?}, which has the same domain to itself",
            outer.name
        )),
        None => Ok(()),
    }
}

/// A fault begins with the field's name.
fn read_part(part: &layout::Part, parent: Option<usize>, children: usize) -> Result<Part, String> {
    REQUIREMENTS.check("matchLabels", part.match_labels.len())?;
    REQUIREMENTS.check("replicaKeys", part.replica_keys.len())?;
    TOPOLOGY_LEVELS.check("preferTopology", part.prefer_topology.len())?;
    part.match_labels.values().try_for_each(|value| KEY.check("matchLabels: a value", value.len()))?;
    for (field, key) in (part.match_labels.keys().map(|key| ("matchLabels", key)))
        .chain(part.replica_keys.iter().map(|key| ("replicaKeys", key)))
    {
        if !is_label_key(key) {
            return Err(format!("{field}: {key:?} is not the key of a label"));
        }
    }
    let min_replicas = count("minReplicas", part.min_replicas)?.unwrap_or(1);
    if min_replicas > 1 && part.replica_keys.is_empty() {
        return Err(format!("minReplicas: {min_replicas} needs replicaKeys, without which the part is one replica"));
    }
    let required = part.require_topology.iter().filter(|key| !key.is_empty()).map(|key| label_key(key));
    let required: Vec<Text> = required.collect::<Result<_, _>>().map_err(|it| format!("requireTopology: {it}"))?;
    if part.exclusive && required.is_empty() {
        return Err("exclusive: needs requireTopology".to_owned());
    }
    let preferred = part.prefer_topology.iter().map(|key| label_key(key));
    let labels = part.match_labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    Ok(Part {
        name: part.name.as_str().into(),
        parent,
        members: match (part.match_labels.is_empty() && !part.matches_any_role, children) {
            (false, _) => PartMembers::Labelled(labels.collect()),
            (true, 0) => PartMembers::OfRole,
            (true, _) => PartMembers::OfChildren,
        },
        replica_keys: part.replica_keys.iter().map(|key| key.as_str().into()).collect(),
        min_member: count("minMember", part.min_member)?.unwrap_or(usize::from(children == 0)),
        min_parts: min_parts(part.min_parts, children)?,
        min_replicas,
        required,
        is_exclusive: part.exclusive,
        preferred: preferred.collect::<Result<_, _>>().map_err(|fault| format!("preferTopology: {fault}"))?,
    })
}

fn count(field: &str, written: Option<i32>) -> Result<Option<usize>, String> {
    let read = |count: i32| {
        let count = usize::try_from(count).map_err(|_| format!("{field}: {count} is negative"))?;
        MEMBERS.check(field, count).map(|()| count)
    };
    written.map(read).transpose()
}

fn min_parts(written: Option<i32>, children: usize) -> Result<Option<usize>, String> {
    match count("minParts", written)? {
        Some(least) if least > children => Err(format!("minParts: {least} is more than its {children} parts")),
        least => Ok(least),
    }
}

/// What `muster.dev/role-topology` says of one part or role.
#[derive(Default)]
struct Wish {
    required: Vec<Text>,
    preferred: Vec<Text>,
}

/// Adds the hint's labels to the gang's parts. A gang without parts gets one for each role that the hint covers.
pub fn apply_role_topology(spec: &mut GangSpec, text: &str) -> Result<(), String> {
    let wishes = read_role_topology(text)?;
    let parts = match spec.parts.take() {
        Some(parts) => parts,
        None => Shared::new(parts_for_roles(spec, &wishes)),
    };
    let is_unknown = |name: &&&str| **name != EVERY && parts.list().iter().all(|part| *part.name != ***name);
    if let Some(name) = wishes.keys().find(is_unknown) {
        let known: Vec<&str> = parts.list().iter().map(|part| &*part.name).collect();
        return Err(format!("the gang has no part named {name:?}, only {}", known.join(", ")));
    }
    spec.parts = Some(Shared::new(parts.edited(|part| {
        let Some(wish) = wishes.get(&*part.name).or(wishes.get(EVERY)) else { return };
        let further: Vec<Text> = wish.required.iter().filter(|key| !part.required.contains(key)).cloned().collect();
        part.required.extend(further);
        part.preferred.retain(|key| !wish.preferred.contains(key));
        part.preferred.splice(..0, wish.preferred.iter().cloned());
    })));
    Ok(())
}

/// The roles that a valid `muster.dev/role-topology` names.
pub fn roles_named(text: &str) -> impl Iterator<Item = &str> {
    read_role_topology(text).unwrap_or_default().into_keys().filter(|role| *role != EVERY)
}

fn read_role_topology(text: &str) -> Result<BTreeMap<&str, Wish>, String> {
    let mut wishes: BTreeMap<&str, Wish> = BTreeMap::new();
    for entry in text.split(',').map(str::trim) {
        let halves = entry.split_once('=').map(|(role, label)| (role.trim(), label.trim()));
        let Some((role, label)) = halves.filter(|(role, _)| !role.is_empty()) else {
            return Err(format!("{entry:?} is neither ROLE=LABEL nor ROLE=prefer:LABEL"));
        };
        NAME.check("the name of a role", role.len())?;
        let wish = wishes.entry(role).or_default();
        let (labels, label) = match label.strip_prefix("prefer:") {
            Some(label) => (&mut wish.preferred, label_key(label.trim())?),
            None => (&mut wish.required, label_key(label)?),
        };
        if !labels.contains(&label) {
            labels.push(label);
        }
        TOPOLOGY_LEVELS.check(role, labels.len())?;
    }
    ROLES.admit(wishes.len()).map(|()| wishes)
}

fn parts_for_roles(spec: &GangSpec, wishes: &BTreeMap<&str, Wish>) -> Parts {
    let has_every = wishes.contains_key(EVERY);
    let mut minimums: BTreeMap<&str, usize> = wishes.keys().filter(|it| **it != EVERY).map(|it| (*it, 0)).collect();
    let covered = spec.min_roles.iter().filter(|(role, _)| has_every || wishes.contains_key(&**role));
    minimums.extend(covered.map(|(role, least)| (&**role, *least)));
    let named = minimums.into_iter().map(|(role, least)| Part::of_role(role.into(), least));
    let others = has_every.then(|| Part { members: PartMembers::OfEachRole, ..Part::of_role(EVERY.into(), 0) });
    Parts::new(named.chain(others).collect(), None)
}
