//! The labels and annotations by which a pod or a workload declares a gang, in Muster's keys or another project's.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::forms::{grove, kai, kueue, yunikorn};
use super::hints::extras;
use super::meta::Meta;
use super::podgroup_spec::implicit_spec;
use crate::api::layout::Layout;
use crate::api::limits::{MEMBERS, NAME, brief};
use crate::api::names;
use crate::k8s::syntax::is_object_name;
use crate::scheduling::model::{Declaration, GroupDraft, Text};

#[derive(Clone, Copy)]
pub enum Key {
    Label(&'static str),
    Annotation(&'static str),
}

impl Key {
    pub(super) fn read<'m>(self, meta: &'m Meta) -> Option<&'m str> {
        match self {
            Self::Label(key) => meta.labels.get(key),
            Self::Annotation(key) => meta.annotations.get(key),
        }
    }

    fn name(self) -> &'static str {
        let (Self::Label(key) | Self::Annotation(key)) = self;
        key
    }
}

/// Muster's own keys.
pub const OWN_KEYS: [Key; 3] =
    [Key::Label(names::GROUP), Key::Annotation(names::GROUP), Key::Annotation(names::MIN_MEMBER)];

/// The keys by which a pod declares a gang in another project's way.
pub fn foreign_keys() -> impl Iterator<Item = Key> {
    FORMS.iter().map(|form| form.name).chain(WITHOUT_OBJECT)
}

/// Another project's way for a pod to name its gang.
struct Form {
    name: Key,
    /// Where the pod may state the quorum itself. Muster then makes a PodGroup of its own.
    quorum: Option<Key>,
    /// The API group of the PodGroup that the name refers to otherwise.
    api: Option<&'static str>,
}

const FORMS: [Form; 8] = [
    Form { name: Key::Label("scheduling.x-k8s.io/pod-group"), quorum: None, api: Some("scheduling.x-k8s.io") },
    Form { name: Key::Label("pod-group.scheduling.sigs.k8s.io"), quorum: None, api: Some("scheduling.sigs.k8s.io") },
    Form { name: Key::Annotation("scheduling.k8s.io/group-name"), quorum: None, api: Some("scheduling.volcano.sh") },
    Form {
        name: Key::Annotation("scheduling.volcano.sh/group-name"),
        quorum: None,
        api: Some("scheduling.volcano.sh"),
    },
    Form {
        name: Key::Annotation("gang.scheduling.koordinator.sh/name"),
        quorum: Some(Key::Annotation("gang.scheduling.koordinator.sh/min-available")),
        api: Some("scheduling.x-k8s.io"),
    },
    Form {
        name: Key::Label("pod-group.scheduling.sigs.k8s.io/name"),
        quorum: Some(Key::Label("pod-group.scheduling.sigs.k8s.io/min-available")),
        api: None,
    },
    Form { name: Key::Annotation(kai::GROUP), quorum: None, api: Some("scheduling.run.ai") },
    Form { name: Key::Label(grove::GANG), quorum: None, api: Some("scheduler.grove.io") },
];

/// The keys of the other forms, which have no object for a gang.
const WITHOUT_OBJECT: [Key; 5] = [
    Key::Label(kueue::GROUP),
    Key::Annotation(kueue::GROUP),
    Key::Annotation(yunikorn::TASK_GROUP),
    Key::Annotation(yunikorn::TASK_GROUPS),
    Key::Annotation(VOLCANO_QUORUM),
];

/// The fields of a pod's spec that name one of Kubernetes' own groups.
pub const NATIVE_FIELDS: [&str; 2] = ["schedulingGroup", "workloadRef"];

/// Other projects' annotations that are read beside those which name a gang.
pub const SETTINGS: [&str; 8] = [
    kueue::TOTAL,
    kueue::FAST_ADMISSION,
    yunikorn::APP_ID,
    yunikorn::PARAMETERS,
    yunikorn::QUEUE,
    kai::JOB_QUORUM,
    kai::PLACEMENT[0].0,
    kai::PLACEMENT[1].0,
];

/// Volcano reads this on a workload, and makes a group of its pods.
const VOLCANO_QUORUM: &str = "scheduling.volcano.sh/group-min-member";

/// A JSON list of Koordinator's gangs that start only together.
const KOORDINATOR_GROUPS: &str = "gang.scheduling.koordinator.sh/groups";

/// `native` is what the pod's spec says of Kubernetes' own groups, and `json` is the whole pod, where it is at hand.
pub fn of_pod(
    meta: &Meta,
    native: Option<Result<Declaration, String>>,
    json: Option<&str>,
) -> Option<Box<Declaration>> {
    own_or_foreign(meta, "", || {
        let declared = FORMS.iter().find_map(|form| read_foreign(meta, form).transpose()).or(native);
        let declared = declared.or_else(|| kueue::declaration(meta, json).transpose());
        declared.or_else(|| yunikorn::declaration(meta).transpose()).or_else(|| misplaced(meta).map(Err))
    })
}

pub fn of_workload(meta: &Meta, is_job: bool) -> Option<Box<Declaration>> {
    own_or_foreign(meta, "on the pod's workload, ", || {
        // On a JobSet, KAI's annotation does not count pods.
        let mut keys = [VOLCANO_QUORUM].into_iter().chain(is_job.then_some(kai::JOB_QUORUM));
        let (key, text) = keys.find_map(|key| Some((key, meta.annotations.get(key)?)))?;
        Some(read_sized_workload(meta, key, text))
    })
}

/// A workload whose annotation `key` makes a gang of its pods.
fn read_sized_workload(meta: &Meta, key: &str, quorum: &str) -> Result<Declaration, String> {
    let (min_member, mut extras) = (Some(count(key, quorum)?), extras(meta)?);
    kai::add_placement(meta, &mut extras)?;
    // Workloads of different kinds may share a name.
    let name = object_name(&format!("{}-{}", meta.name, meta.uid.get(..8).unwrap_or_default()));
    Ok(Declaration { group: Some((names::POD_GROUP_API, name)), min_member, extras, ..Declaration::default() })
}

/// Adds the quorum and the layout that `key` calls for, unless the PodGroup made from them would be refused.
pub(super) fn with_layout(
    key: &str,
    declared: Declaration,
    quorum: u32,
    layout: Layout,
) -> Result<Declaration, String> {
    let layout = Some(Arc::new(layout));
    let draft = GroupDraft { min_member: quorum, layout, owners: Vec::new(), extras: declared.extras.clone() };
    implicit_spec(&draft).map_err(|fault| format!("{key}: as a PodGroup's {fault}"))?;
    Ok(Declaration { min_member: Some(quorum), layout: draft.layout, ..declared })
}

fn own_or_foreign(
    meta: &Meta,
    place: &str,
    foreign: impl FnOnce() -> Option<Result<Declaration, String>>,
) -> Option<Box<Declaration>> {
    let own = read_own(meta).transpose();
    let is_foreign = own.is_none();
    let faulty = |fault| Declaration { fault: Some(brief(format!("{place}{fault}")).into()), ..Declaration::default() };
    own.or_else(foreign).map(|declared| Box::new(Declaration { is_foreign, ..declared.unwrap_or_else(faulty) }))
}

fn read_own(meta: &Meta) -> Result<Option<Declaration>, String> {
    for key in [Key::Label(names::GROUP), Key::Annotation(names::GROUP)] {
        NAME.check(names::GROUP, key.read(meta).map_or(0, str::len))?;
    }
    let name = match (meta.labels.get(names::GROUP), meta.annotations.get(names::GROUP)) {
        (Some(label), Some(annotation)) if label != annotation => {
            return Err(format!("the label {} is {label:?} but the annotation is {annotation:?}", names::GROUP));
        }
        (label, annotation) => label.or(annotation),
    };
    if let Some(name) = name.filter(|name| !is_object_name(name)) {
        return Err(format!(
            "{}: {name:?} cannot be the name of a PodGroup; use lower case, digits, - and .",
            names::GROUP
        ));
    }
    let min_member = meta.annotations.find(names::MIN_MEMBER).map(|text| count(names::MIN_MEMBER, text)).transpose()?;
    if name.is_none() && min_member.is_none() {
        return Ok(None);
    }
    let group = name.map(|name| (names::POD_GROUP_API, name.into()));
    Ok(Some(Declaration { group, min_member, extras: extras(meta)?, ..Declaration::default() }))
}

fn read_foreign(meta: &Meta, form: &Form) -> Result<Option<Declaration>, String> {
    let Some(name) = form.name.read(meta) else { return Ok(None) };
    NAME.check(form.name.name(), name.len())?;
    if meta.annotations.get(KOORDINATOR_GROUPS).is_some_and(|gangs| gangs.contains(',')) {
        return Err(format!("{KOORDINATOR_GROUPS} ties gangs together, which Muster does not do; make them one gang"));
    }
    let (group, min_member) = match (form.quorum.and_then(|key| Some((key, key.read(meta)?))), form.api) {
        // That project's scheduler takes a quorum below one for no gang at all.
        (Some((_, text)), None) if text.parse::<i64>().is_ok_and(|quorum| quorum < 1) => return Ok(None),
        (Some((key, text)), _) => ((names::POD_GROUP_API, object_name(name)), Some(count(key.name(), text)?)),
        (None, Some(api)) if is_object_name(name) => ((api, name.into()), None),
        (None, Some(_)) => return Err(format!("{}: {name:?} cannot be the name of a PodGroup", form.name.name())),
        (None, None) => return Ok(None),
    };
    Ok(Some(Declaration { group: Some(group), min_member, extras: extras(meta)?, ..Declaration::default() }))
}

fn misplaced(meta: &Meta) -> Option<String> {
    meta.annotations.get(VOLCANO_QUORUM).map(|_| {
        format!("{VOLCANO_QUORUM} is read on a workload, not on a pod; add {} and {}", names::GROUP, names::MIN_MEMBER)
    })
}

pub(super) fn count(key: &str, text: &str) -> Result<u32, String> {
    let count = text.trim().parse::<usize>().ok().filter(|count| *count >= 1);
    let count = count.ok_or_else(|| format!("{key}: {text:?} is not a whole number of at least 1"))?;
    MEMBERS.check(key, count).map(|()| count as u32)
}

pub fn role(meta: &Meta) -> Option<Text> {
    const VOLCANO: &str = "volcano.sh/task-spec";
    let keys = [Key::Label(names::ROLE), Key::Annotation(VOLCANO), Key::Label(VOLCANO)];
    let of_parts = [Key::Label(kai::SUBGROUP), Key::Label(grove::CLIQUE), Key::Annotation(yunikorn::TASK_GROUP)];
    keys.into_iter().chain(of_parts).find_map(|key| key.read(meta)).map(Text::from)
}

/// The text itself if it can name an object, else a name made from it.
pub(super) fn object_name(text: &str) -> Text {
    if is_object_name(text) {
        return text.into();
    }
    let kept: String = text.to_ascii_lowercase().chars().filter(char::is_ascii_alphanumeric).take(40).collect();
    format!("{kept}{}{}", if kept.is_empty() { "" } else { "-" }, hex::encode(&Sha256::digest(text)[..4])).into()
}
