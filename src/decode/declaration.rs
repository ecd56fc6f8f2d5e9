//! The labels and annotations by which a pod or a workload declares a gang, in Muster's keys or another project's.

use sha2::{Digest, Sha256};

use super::hints::extras;
use super::meta::Meta;
use crate::api::limits::{MEMBERS, NAME, brief};
use crate::api::names;
use crate::k8s::syntax::is_object_name;
use crate::scheduling::model::{Declaration, Text};

#[derive(Clone, Copy)]
pub enum Key {
    Label(&'static str),
    Annotation(&'static str),
}

impl Key {
    fn read<'m>(self, meta: &'m Meta) -> Option<&'m str> {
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

/// The keys by which a pod declares a gang in another project's way, whether or not Muster reads it.
pub fn foreign_keys() -> impl Iterator<Item = Key> {
    FORMS.iter().map(|form| form.name).chain(UNREAD)
}

/// Another project's way for a pod to name its gang.
struct Form {
    name: Key,
    /// Where the pod may state the quorum itself. Muster then makes a PodGroup of its own.
    quorum: Option<Key>,
    /// The API group of the PodGroup that the name refers to otherwise.
    api: Option<&'static str>,
}

const FORMS: [Form; 6] = [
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
];

/// Keys that declare a gang in a way that Muster does not read.
const UNREAD: [Key; 6] = [
    Key::Label("kueue.x-k8s.io/pod-group-name"),
    Key::Annotation("kueue.x-k8s.io/pod-group-name"),
    Key::Annotation("pod-group-name"),
    Key::Annotation("yunikorn.apache.org/task-group-name"),
    Key::Annotation("yunikorn.apache.org/task-groups"),
    Key::Annotation(VOLCANO_QUORUM),
];

/// Volcano reads this on a workload, and makes a group of its pods.
const VOLCANO_QUORUM: &str = "scheduling.volcano.sh/group-min-member";

/// A JSON list of Koordinator's gangs that start only together.
const KOORDINATOR_GROUPS: &str = "gang.scheduling.koordinator.sh/groups";

/// `native` is the field of the pod's spec that names one of Kubernetes' own groups, if it has one.
pub fn of_pod(meta: &Meta, native: Option<&str>) -> Option<Box<Declaration>> {
    own_or_foreign(meta, "", || {
        let declared = FORMS.iter().find_map(|form| read_foreign(meta, form).transpose());
        declared.or_else(|| unread(meta, native).map(Err))
    })
}

pub fn of_workload(meta: &Meta) -> Option<Box<Declaration>> {
    own_or_foreign(meta, "on the pod's workload, ", || read_volcano_workload(meta))
}

fn read_volcano_workload(meta: &Meta) -> Option<Result<Declaration, String>> {
    let quorum = count(VOLCANO_QUORUM, meta.annotations.get(VOLCANO_QUORUM)?);
    // Workloads of different kinds may share a name.
    let name = object_name(&format!("{}-{}", meta.name, meta.uid.get(..8).unwrap_or_default()));
    let group = Some((names::POD_GROUP_API, name));
    Some(quorum.and_then(|quorum| {
        Ok(Declaration { group, min_member: Some(quorum), extras: extras(meta)?, ..Declaration::default() })
    }))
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

fn unread(meta: &Meta, native: Option<&str>) -> Option<String> {
    let key = UNREAD.iter().find(|key| key.read(meta).is_some()).map(|key| key.name()).or(native)?;
    Some(format!(
        "{key} declares a gang in a form that Muster does not read; add {} and {}",
        names::GROUP,
        names::MIN_MEMBER
    ))
}

fn count(key: &str, text: &str) -> Result<u32, String> {
    let count = text.trim().parse::<usize>().ok().filter(|count| *count >= 1);
    let count = count.ok_or_else(|| format!("{key}: {text:?} is not a whole number of at least 1"))?;
    MEMBERS.check(key, count).map(|()| count as u32)
}

pub fn role(meta: &Meta) -> Option<Text> {
    const VOLCANO: &str = "volcano.sh/task-spec";
    let keys = [Key::Label(names::ROLE), Key::Annotation(VOLCANO), Key::Label(VOLCANO)];
    keys.into_iter().find_map(|key| key.read(meta)).map(Text::from)
}

/// The text itself if it can name an object, else a name made from it.
fn object_name(text: &str) -> Text {
    if is_object_name(text) {
        return text.into();
    }
    let kept: String = text.to_ascii_lowercase().chars().filter(char::is_ascii_alphanumeric).take(40).collect();
    format!("{kept}{}{}", if kept.is_empty() { "" } else { "-" }, hex::encode(&Sha256::digest(text)[..4])).into()
}
