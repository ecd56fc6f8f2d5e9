//! Tables of each form, and of the objects that they refer to.

use serde_json::{Value, json};

use super::{ReferentKind, kueue, yunikorn};
use crate::api::layout::Layout;
use crate::api::names::{self, GROUP, MIN_MEMBER, POD_GROUP_API};
use crate::api::owners::JOB;
use crate::api::resources::*;
use crate::decode::{self, DIALECTS, podgroup_spec};
use crate::k8s::Resource;
use crate::scheduling::model::{Declaration, GangSpec, GroupInfo, PodInfo, Time};
use crate::scheduling::{Core, Event, Settings};

fn group(resource: Resource, spec: Value) -> GroupInfo {
    let dialect = DIALECTS.iter().find(|dialect| dialect.resource == resource).unwrap();
    let metadata = json!({"namespace": "team", "name": "g", "uid": "u"});
    dialect.decode(json!({"metadata": metadata, "spec": spec}).to_string()).unwrap().0
}

fn spec(resource: Resource, spec: Value) -> Result<GangSpec, String> {
    group(resource, spec).spec.map_err(|fault| fault.to_string())
}

fn pod(mut object: Value) -> PodInfo {
    json_patch::merge(&mut object, &json!({"metadata": {"namespace": "team", "name": "p", "uid": "p"}}));
    object["spec"]["schedulerName"] = names::MUSTER.into();
    decode::pod(&object.to_string()).unwrap().1
}

fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn declared(object: Value) -> Declaration {
    *pod(object).declared.unwrap()
}

fn referent(resource: Resource, object: Value) -> Event {
    let (key, _, referent) = ReferentKind::of(resource).unwrap().decode(&object.to_string()).unwrap();
    Event::Referent(key, Some(referent))
}

fn core_with(events: impl IntoIterator<Item = Event>) -> Core {
    let mut core = Core::new(Settings::default());
    core.handle(events.into_iter().chain([Event::Synced]), Time::default());
    core
}

fn clique(name: &str, least: i32) -> Value {
    json!({"name": name, "minReplicas": least, "podReferences": []})
}

#[test]
fn each_group_means_what_this_pod_group_of_musters_would() {
    let packed = |key: &str| json!({"packConstraint": {"required": key, "preferred": "host"}});
    for (resource, written, own) in [
        (KAI_POD_GROUP, json!({"minMember": 3}), json!({"minMember": 3})),
        (KAI_POD_GROUP, json!({"minMember": 0}), json!({"minMember": 1})),
        (
            KAI_POD_GROUP,
            json!({"minSubGroup": 1, "subGroups": [
                {"name": "serve", "minSubGroup": 2}, {"name": "big", "minMember": 9},
                {"name": "a", "parent": "serve", "minMember": 4}, {"name": "b", "parent": "serve", "minMember": 2},
                {"name": "c", "parent": "serve", "minMember": 3},
            ]}),
            json!({"minMember": 5, "minParts": 1, "parts": [
                {"name": "serve", "minParts": 2}, {"name": "big", "minMember": 9},
                {"name": "a", "parent": "serve", "minMember": 4}, {"name": "b", "parent": "serve", "minMember": 2},
                {"name": "c", "parent": "serve", "minMember": 3},
            ]}),
        ),
        (
            POD_GANG,
            json!({
                "podgroups": [clique("front", 1), clique("lead", 1), clique("work", 3)], "priorityClassName": "high",
                "topologyConstraintGroupConfigs": [
                    {"name": "model", "podGroupNames": ["lead", "work"], "topologyConstraint": packed("rack")},
                ],
            }),
            json!({"minMember": 5, "priorityClassName": "high", "parts": [
                {"name": "front", "minMember": 1}, {"name": "lead", "parent": "model", "minMember": 1},
                {"name": "work", "parent": "model", "minMember": 3},
                {"name": "model", "requireTopology": "rack", "preferTopology": ["host"]},
            ]}),
        ),
        (
            VOLCANO_POD_GROUP,
            json!({"minMember": 1, "subGroupPolicy": [{
                "name": "shard", "matchLabelKeys": ["id"], "subGroupSize": 4, "minSubGroups": 2,
                "labelSelector": {"matchExpressions": [
                    {"key": "task", "operator": "In", "values": ["work"]}, {"key": "id", "operator": "Exists"},
                ]},
            }]}),
            json!({"minMember": 8, "parts": [
                {"name": "shard", "matchLabels": {"task": "work"}, "replicaKeys": ["id"], "minMember": 4, "minReplicas": 2},
            ]}),
        ),
        (NATIVE_POD_GROUP, json!({"schedulingPolicy": {"basic": {}}}), json!({"minMember": 1})),
        (
            EARLY_NATIVE_POD_GROUP,
            json!({"schedulingPolicy": {"gang": {"minCount": 6}}, "priorityClassName": "high"}),
            json!({"minMember": 6, "priorityClassName": "high"}),
        ),
    ] {
        assert_eq!(spec(resource, written), Ok(podgroup_spec::own(&own).unwrap()));
    }
    let grove = spec(POD_GANG, json!({"podgroups": [clique("a", 1)], "topologyConstraint": packed("zone")})).unwrap();
    assert_eq!((grove.topology.required, grove.topology.preferred), (Some("zone".into()), vec!["host".into()]));
    let native = json!({"schedulingPolicy": {"basic": {}}, "schedulingConstraints": {"topology": [{"key": "rack"}]}});
    assert_eq!(spec(NATIVE_POD_GROUP, native).unwrap().topology.required, Some("rack".into()));
    let kai = spec(KAI_POD_GROUP, json!({"queue": "lab"})).unwrap();
    assert_eq!((kai.queue, kai.queue_is_optional), (Some("lab".into()), true));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_its_field() {
    let sub = |groups: Value| json!({"subGroups": groups});
    let sets = |sets: Value| json!({"podgroups": [clique("a", 1)], "topologyConstraintGroupConfigs": sets});
    let set = |name: &str, member: &str| json!({"name": name, "podGroupNames": [member]});
    let gang = json!({"gang": {"minCount": 2}});
    for (resource, written, start) in [
        (KAI_POD_GROUP, json!({"minMember": -1}), "spec.minMember: -1 is negative"),
        (KAI_POD_GROUP, json!({"minSubGroup": 1}), "spec.minSubGroup: 1 is more than its 0 subgroups"),
        (KAI_POD_GROUP, sub(json!([{"name": "a"}, {"name": "a"}])), "spec.subGroups[1].name: \"a\" is there twice"),
        (KAI_POD_GROUP, sub(json!([{"name": "a", "parent": "b"}])), "spec.subGroups[0].parent: there is no subgroup"),
        (KAI_POD_GROUP, sub(json!([{"minMember": 1}])), "spec.subGroups[0]: missing field `name`"),
        (POD_GANG, json!({"podgroups": []}), "spec.podgroups: it is empty"),
        (POD_GANG, json!({"podgroups": [clique("a", i32::MAX)]}), "spec.podgroups[0].minReplicas: 2147483647 members"),
        (POD_GANG, sets(json!([set("x", "b")])), "spec.topologyConstraintGroupConfigs[0].podGroupNames: \"b\" is not"),
        (POD_GANG, sets(json!([set("x", "a"), set("y", "a")])), "spec.topologyConstraintGroupConfigs[1].podGroupNames"),
        (VOLCANO_POD_GROUP, json!({"networkTopology": {"mode": "firm"}}), "spec.networkTopology.mode: unknown variant"),
        (NATIVE_POD_GROUP, json!({}), "spec.schedulingPolicy: it needs exactly one of basic and gang"),
        (
            NATIVE_POD_GROUP,
            json!({"schedulingPolicy": {"gang": {"minCount": 0}}}),
            "spec.schedulingPolicy.gang.minCount",
        ),
        (
            NATIVE_POD_GROUP,
            json!({"schedulingPolicy": gang, "parentCompositePodGroupName": "all"}),
            "spec.parentCompositePodGroupName ties gangs together",
        ),
        (
            NATIVE_POD_GROUP,
            json!({"schedulingPolicy": gang, "schedulingConstraints": {"topology": [{"key": "a"}, {"key": "b"}]}}),
            "spec.schedulingConstraints.topology: 2 keys",
        ),
    ] {
        let fault = spec(resource, written).unwrap_err();
        assert!(fault.starts_with(start), "{fault} should begin with {start}");
    }
}

#[test]
fn a_setting_without_effect_is_reported() {
    let unlike = json!({"matchExpressions": [{"key": "task", "operator": "NotIn", "values": ["ps"]}]});
    let unlike = json!({"minMember": 3, "subGroupPolicy": [{"labelSelector": unlike}]});
    assert_eq!(spec(VOLCANO_POD_GROUP, unlike.clone()), spec(VOLCANO_POD_GROUP, json!({"minMember": 3})));
    for (resource, written, start) in [
        (KAI_POD_GROUP, json!({"preemptibility": "non-preemptible"}), "spec.preemptibility has no effect"),
        (KAI_POD_GROUP, json!({"preemptionDelay": "1m"}), "spec.preemptionDelay has no effect"),
        (VOLCANO_POD_GROUP, json!({"subGroupPolicy": [{"name": "a"}]}), "spec.subGroupPolicy[0] has no effect"),
        (VOLCANO_POD_GROUP, unlike, "spec.subGroupPolicy[0] has no effect: Muster cannot pick a subgroup's pods by"),
        (EARLY_NATIVE_POD_GROUP, json!({"disruptionMode": "PodGroup"}), "spec.disruptionMode has no effect"),
        (NATIVE_POD_GROUP, json!({"disruptionMode": {"all": {}}}), "spec.disruptionMode has no effect"),
    ] {
        let ignored = group(resource, written).ignored;
        assert!(matches!(&ignored[..], [only] if only.starts_with(start)), "{ignored:?}");
    }
    assert!(group(NATIVE_POD_GROUP, json!({"disruptionMode": {"single": {}}})).ignored.is_empty());
}

/// The gang's required and preferred labels, or its fault, and then its warnings.
fn topology_in(core: &Core, group: &GroupInfo) -> String {
    let group = core.views().group_of(&group.key).unwrap();
    let read = group.spec.as_ref().map(|it| (it.topology.required.as_deref().unwrap_or("-"), &it.topology.preferred));
    let read = read.map_or_else(|fault| fault.to_string(), |(required, preferred)| format!("{required} {preferred:?}"));
    format!("{read} {}", group.ignored.join("; "))
}

#[test]
fn a_level_is_the_node_label_that_its_topology_or_its_hyper_nodes_give_it() {
    let hyper_node = |name: &str, labels: Value, spec: Value| {
        referent(HYPER_NODE, json!({"metadata": {"name": name, "labels": labels}, "spec": spec}))
    };
    let by_label = json!([{"type": "Node", "selector": {"labelMatch": {"matchLabels": {"leaf": "a"}}}}]);
    let levels = json!({"levels": [{"nodeLabel": "example.com/rack", "alias": "rack"}]});
    let referents = [
        referent(KAI_TOPOLOGY, json!({"metadata": {"name": "site"}, "spec": levels})),
        hyper_node("leaf", json!({}), json!({"tier": 1, "members": by_label})),
        hyper_node("spine", json!({"spine": "s"}), json!({"tier": 2, "tierName": "spine"})),
        hyper_node("core", json!({}), json!({"tier": 4, "tierName": "by-hand"})),
    ];
    let kai = |topology: &str, key: &str, level: &str| {
        group(KAI_POD_GROUP, json!({"topologyConstraint": {"topology": topology, key: level}}))
    };
    let volcano = |topology: Value| group(VOLCANO_POD_GROUP, json!({"networkTopology": topology}));
    for (group, expected) in [
        (kai("site", "requiredTopologyLevel", "rack"), "example.com/rack []"),
        (kai("site", "preferredTopologyLevel", "example.com/rack"), "- [\"example.com/rack\"]"),
        (kai("site", "requiredTopologyLevel", "row"), "requiredTopologyLevel: Topology site has no level row"),
        (
            kai("site", "preferredTopologyLevel", "row"),
            "- [] spec.topologyConstraint.preferredTopologyLevel has no effect",
        ),
        (
            kai("gone", "requiredTopologyLevel", "row"),
            "there is no Topology \"gone\", so row is taken for a node label",
        ),
        (volcano(json!({"highestTierAllowed": 1})), "leaf []"),
        (volcano(json!({"highestTierAllowed": 3})), "spine []"),
        (volcano(json!({"highestTierName": "spine"})), "spine []"),
        (volcano(json!({"highestTierAllowed": 5})), "- []"),
        (volcano(json!({"mode": "soft"})), "- [\"leaf\"]"),
        (volcano(json!({"highestTierAllowed": 0})), "spec.networkTopology: there is no HyperNode of tier 0 or below"),
        (volcano(json!({"highestTierName": "by-hand"})), "the HyperNodes of tier 4 do not follow one node label; name"),
        (volcano(json!({"highestTierAllowed": 4, "mode": "soft"})), "- [] spec.networkTopology has no effect"),
    ] {
        let arrival = [Event::Group(Box::new(group.clone()))];
        let before = core_with(referents.clone().into_iter().chain(arrival.clone()));
        let mut after = core_with(arrival);
        let without = topology_in(&after, &group);
        after.handle(referents.clone(), Time::default());
        let found = topology_in(&before, &group);
        assert!(found.contains(expected), "{found} lacks {expected}");
        assert_eq!(topology_in(&after, &group), found);
        let gone = referents.iter().filter_map(|it| if let Event::Referent(key, _) = it { Some(key) } else { None });
        after.handle(gone.map(|key| Event::Referent(key.clone(), None)), Time::default());
        assert_eq!(topology_in(&after, &group), without);
    }
}

#[test]
fn a_hard_tier_stops_no_gang_where_there_are_no_hyper_nodes() {
    let group = group(VOLCANO_POD_GROUP, json!({"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}));
    let core = core_with([Event::Group(Box::new(group.clone()))]);
    assert_eq!(topology_in(&core, &group), "- [] spec.networkTopology has no effect: there is no HyperNode");
}

#[test]
fn each_form_on_a_pod_names_its_gang() {
    let labelled =
        |labels: Value, annotations: Value| json!({"metadata": {"labels": labels, "annotations": annotations}});
    let reference = json!({"name": "w", "podGroup": "g", "podGroupReplicaKey": "1"});
    for (object, api, name, quorum) in [
        (annotated(json!({"pod-group-name": "g"})), "scheduling.run.ai", "g", None),
        (labelled(json!({"grove.io/podgang": "g"}), json!({})), "scheduler.grove.io", "g", None),
        (json!({"spec": {"schedulingGroup": {"podGroupName": "g"}}}), "scheduling.k8s.io", "g", None),
        (json!({"spec": {"workloadRef": reference}}), POD_GROUP_API, "w.g.1", None),
        (labelled(json!({kueue::GROUP: "g"}), json!({kueue::TOTAL: "3"})), POD_GROUP_API, "g", Some(3)),
        (
            labelled(json!({kueue::GROUP: "g"}), json!({kueue::GROUP: "h", kueue::TOTAL: "3"})),
            POD_GROUP_API,
            "h",
            Some(3),
        ),
        (labelled(json!({"spark-app-selector": "s"}), json!({yunikorn::TASK_GROUP: "t"})), POD_GROUP_API, "s", None),
        (
            labelled(json!({"applicationId": "b"}), json!({yunikorn::TASK_GROUP: "t", yunikorn::APP_ID: "a"})),
            POD_GROUP_API,
            "a",
            None,
        ),
    ] {
        let found = declared(object);
        assert_eq!((found.group, found.min_member, found.layout), (Some((api, name.into())), quorum, None));
    }
    assert_eq!(pod(labelled(json!({"applicationId": "a", "queue": "root.a"}), json!({}))).declared, None);
}

#[test]
fn a_faulty_form_on_a_pod_says_why() {
    let listing =
        |list: &str| annotated(json!({yunikorn::APP_ID: "a", yunikorn::TASK_GROUP: "t", yunikorn::TASK_GROUPS: list}));
    for (object, words) in [
        (annotated(json!({kueue::GROUP: "g"})), "needs the annotation kueue.x-k8s.io/pod-group-total-count"),
        (annotated(json!({kueue::GROUP: "g", kueue::TOTAL: "0"})), "total-count: \"0\" is not a whole number"),
        (annotated(json!({yunikorn::TASK_GROUP: "t"})), "needs yunikorn.apache.org/app-id"),
        (annotated(json!({yunikorn::TASK_GROUPS: "[]"})), "needs yunikorn.apache.org/task-group-name"),
        (listing("[{"), "task-groups is not JSON"),
        (listing("{}"), "task-groups: invalid type"),
        (listing("[]"), "\"t\" is not in yunikorn.apache.org/task-groups"),
        (listing(r#"[{"name": "t", "minMember": 1}]"#), "task-groups[0]: missing field `minResource`"),
        (listing(r#"[{"name": "t", "minMember": 0, "minResource": {}}]"#), "[0].minMember: 0 is not at least 1"),
        (listing(r#"[{"name": "t", "minMember": 1, "minResource": {"cpu": "x"}}]"#), "[0].minResource[cpu]: "),
        (json!({"spec": {"schedulingGroup": {}}}), "spec.schedulingGroup.podGroupName: \"\" is not a name"),
        (json!({"spec": {"workloadRef": {"name": "w"}}}), "spec.workloadRef.podGroup: \"\" is not a name"),
    ] {
        let fault = declared(object).fault.unwrap_or_default();
        assert!(fault.contains(words), "{fault:?} lacks {words:?}");
    }
}

#[test]
fn task_groups_are_room_for_members_that_come_later() {
    let groups = json!([
        {"name": "driver", "minMember": 1, "minResource": {"cpu": 1}},
        {"name": "executor", "minMember": 10, "minResource": {"cpu": "4"}, "nodeSelector": {"pool": "a"}},
    ]);
    let driver = pod(annotated(json!({
        yunikorn::APP_ID: "spark", yunikorn::TASK_GROUP: "driver", yunikorn::TASK_GROUPS: groups.to_string(),
        yunikorn::QUEUE: "root.data.etl", yunikorn::PARAMETERS: "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=90",
    })));
    let declared = driver.declared.unwrap();
    assert_eq!(&*declared.extras.hints[names::LATER_MEMBERS_TIMEOUT], "90s");
    let Layout { later_members, .. } = &*declared.layout.unwrap();
    assert_eq!((declared.min_member, later_members.len(), later_members[1].count), (Some(11), 2, 10));
    let placeholder = json!({"name": "placeholder", "resources": {"requests": {"cpu": "4"}}});
    assert_eq!(
        later_members[1].template.0,
        json!({"spec": {"containers": [placeholder], "nodeSelector": {"pool": "a"}}})
    );
    assert_eq!(later_members[0].match_labels[yunikorn::TASK_GROUP], **driver.labels.get(yunikorn::TASK_GROUP).unwrap());
    assert_eq!(&*driver.directives.unwrap().queue.as_ref().unwrap().name, "etl");
}

#[test]
fn under_fast_admission_like_pods_ask_for_one_pod_group() {
    let member = |index: &str| {
        let apart = json!({"labelSelector": {"matchLabels": {"app": "a"}}, "topologyKey": "host"});
        declared(json!({
            "metadata": {
                "labels": {kueue::GROUP: "g", "app": "a", "index": index},
                "annotations": {kueue::TOTAL: "4", kueue::FAST_ADMISSION: "true"},
            },
            "spec": {
                "containers": [{"name": "c", "env": [{"name": "SECRET", "value": index}], "resources": {"requests": {"cpu": "1"}}}],
                "nodeSelector": {"kubernetes.io/hostname": index}, "hostname": index,
                "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
            },
        }))
    };
    assert_eq!(member("0"), member("1"));
    let rest = &member("0").layout.unwrap().later_members[0];
    assert_eq!((rest.count, &rest.template.0["metadata"]["labels"]), (4, &json!({"app": "a"})));
    assert_eq!(rest.template.0["spec"]["containers"], json!([{"name": "c", "resources": {"requests": {"cpu": "1"}}}]));
}

#[test]
fn kais_annotations_make_a_gang_of_a_job() {
    let annotations =
        json!({"kai.scheduler/batch-min-member": "2", "kai.scheduler/topology-required-placement": "rack"});
    let job = json!({"metadata": {"name": "job", "uid": "01234567-89ab", "annotations": annotations}});
    let declared = decode::workload(JOB, job.to_string()).unwrap().1.declared.unwrap();
    assert_eq!((declared.group, declared.min_member), (Some((POD_GROUP_API, "job-01234567".into())), Some(2)));
    assert_eq!(&*declared.extras.hints[names::REQUIRE_TOPOLOGY], "rack");
}

#[test]
fn musters_annotations_on_a_workload_outrank_every_form_on_its_pods() {
    let job = |annotations: Value| {
        let job = json!({"metadata": {"name": "job", "uid": "job", "annotations": annotations}});
        Event::Workload(decode::workload(JOB, job.to_string()).unwrap().1)
    };
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "job", "controller": true});
    for (mut form, expected) in [
        (annotated(json!({"pod-group-name": "theirs"})), "ours"),
        (annotated(json!({"scheduling.k8s.io/group-name": "theirs"})), "ours"),
        (annotated(json!({kueue::GROUP: "theirs", kueue::TOTAL: "9"})), "ours"),
        (annotated(json!({yunikorn::TASK_GROUP: "faulty"})), "ours"),
        (json!({"spec": {"schedulingGroup": {"podGroupName": "theirs"}}}), "ours"),
        (json!({"spec": {"workloadRef": {"name": "absent", "podGroup": "g"}}}), "ours"),
        (annotated(json!({GROUP: "nearer"})), "nearer"),
    ] {
        form["metadata"]["ownerReferences"] = json!([owner]);
        let pod = pod(form);
        let core = core_with([job(json!({GROUP: "ours", MIN_MEMBER: "2"})), Event::Pod(Box::new(pod.clone()))]);
        let key = core.views().gang_of(&pod.id.uid).unwrap().clone();
        assert_eq!((key.api, &*key.name), (POD_GROUP_API, expected));
    }
}

#[test]
fn a_pod_follows_its_workload_as_that_comes_and_changes() {
    let member = pod(json!({"spec": {"workloadRef": {"name": "w", "podGroup": "g"}}}));
    let mut core = core_with([Event::Pod(Box::new(member.clone()))]);
    assert_eq!(core.views().gang_of(&member.id.uid), None);
    for (name, policy, gang) in [
        ("other", json!({"gang": {"minCount": 2}}), None),
        ("g", json!({"gang": {"minCount": 2}}), Some("w.g")),
        ("g", json!({"basic": {}}), None),
    ] {
        let spec = json!({"podGroups": [{"name": name, "policy": policy}]});
        let workload = json!({"metadata": {"namespace": "team", "name": "w"}, "spec": spec});
        core.handle([referent(NATIVE_WORKLOAD, workload)], Time::default());
        assert_eq!(core.views().gang_of(&member.id.uid).map(|key| &*key.name), gang);
    }
}
