//! Parts, `role-topology` and `max-domains`: what is read, and the field that a refusal names.

use serde_json::{Value, json};

use super::DIALECTS;
use crate::api::limits::{PART_DEPTH, PARTS};
use crate::api::names::{MAX_DOMAINS, ROLE_TOPOLOGY};
use crate::scheduling::model::GangSpec;

fn read(mut spec: Value, annotations: Value) -> Result<GangSpec, String> {
    spec["minMember"] = 1.into();
    let object = json!({"metadata": {"annotations": annotations}, "spec": spec});
    DIALECTS[0].decode(object.to_string()).unwrap().0.spec.map_err(|fault| fault.to_string())
}

fn chain(count: usize, is_nested: bool) -> Value {
    let parent = |index: usize| index.checked_sub(1).filter(|_| is_nested).map(|it| format!("p{it}"));
    (0..count).map(|index| json!({"name": format!("p{index}"), "parent": parent(index)})).collect()
}

#[test]
fn a_bad_part_is_refused_by_field() {
    let huge = json!([{"name": "a", "replicaKeys": ["k"], "minMember": 1000, "minReplicas": 1000}]);
    let own_rack = |name, parent| json!({"name": name, "parent": parent, "requireTopology": "rack", "exclusive": true});
    let cases = [
        (json!([{"name": ""}]), "spec.parts[0].name: required"),
        (json!([{"name": "a"}, {"name": "a"}]), "spec.parts[1].name: \"a\" is also the name of spec.parts[0]"),
        (json!([{"name": "a", "parent": "b"}]), "spec.parts[0].parent: no part is named \"b\""),
        (json!([{"name": "a", "parent": "a"}]), "spec.parts[0].parent: \"a\" lies within itself"),
        (
            json!([{"name": "c", "parent": "a"}, {"name": "a", "parent": "b"}, {"name": "b", "parent": "a"}]),
            "spec.parts[1].parent: \"a\" lies within itself",
        ),
        (json!([{"name": "a", "minMember": -1}]), "spec.parts[0].minMember: -1 is negative"),
        (json!([{"name": "a", "minMember": i32::MAX}]), "spec.parts[0].minMember: 2147483647 members, and the limit"),
        (json!([{"name": "a", "minMember": "2"}]), "spec"),
        (json!([{"name": "a", "minParts": 1}]), "spec.parts[0].minParts: 1 is more than its 0 parts"),
        (json!([{"name": "a", "minReplicas": 2}]), "spec.parts[0].minReplicas: 2 needs replicaKeys"),
        (json!([{"name": "a", "exclusive": true}]), "spec.parts[0].exclusive: needs requireTopology"),
        (json!([own_rack("a", None), own_rack("b", Some("a"))]), "spec.parts[1].exclusive: it lies within \"a\""),
        (json!([{"name": "a", "requireTopology": "a b"}]), "spec.parts[0].requireTopology: \"a b\" is not the key"),
        (json!([{"name": "a", "replicaKeys": ["a b"]}]), "spec.parts[0].replicaKeys: \"a b\" is not the key"),
        (huge, "spec.parts[0], with all that it needs: 1000000 members"),
        (chain(PARTS.most + 1, false), "spec.parts: 4097 parts, and the limit is 4096"),
        (chain(PART_DEPTH.most + 1, true), "spec.parts[8].parent: 9 levels, and the limit is 8"),
    ];
    for (parts, start) in cases {
        let fault = read(json!({"parts": parts}), json!({})).unwrap_err();
        assert!(fault.starts_with(start), "{fault}");
    }
    let too_many = read(json!({"parts": chain(2, false), "minParts": 3}), json!({}));
    assert_eq!(too_many.unwrap_err(), "spec.minParts: 3 is more than its 2 parts");
    for parts in [chain(PARTS.most, false), chain(PART_DEPTH.most, true)] {
        read(json!({"parts": parts}), json!({})).unwrap();
    }
}

#[test]
fn a_bad_hint_is_refused_by_name() {
    for (key, text, words) in [
        (ROLE_TOPOLOGY, "rack", "\"rack\" is neither ROLE=LABEL nor ROLE=prefer:LABEL"),
        (ROLE_TOPOLOGY, "p0=rack,", "\"\" is neither"),
        (ROLE_TOPOLOGY, "p0=prefer:", "\"\" is not the key of a node label"),
        (ROLE_TOPOLOGY, "p2=rack", "the gang has no part named \"p2\", only p0, p1"),
        (MAX_DOMAINS, "rack", "\"rack\" is not the key of a node label and a count of at least 1"),
        (MAX_DOMAINS, "rack=0", "\"rack=0\" is not"),
        (MAX_DOMAINS, "rack=99999999999", "\"rack=99999999999\" is not"),
        (MAX_DOMAINS, "rack=1,rack=2", "rack is given twice"),
    ] {
        let fault = read(json!({"parts": chain(2, false)}), json!({key: text})).unwrap_err();
        assert!(fault.starts_with(&format!("{key}: {words}")), "{fault}");
    }
}

#[test]
fn the_hints_add_to_parts_and_make_parts_of_roles() {
    let describe = |spec: Value, text: &str| -> Vec<String> {
        let spec = read(spec, json!({ROLE_TOPOLOGY: text, MAX_DOMAINS: "rack=2, zone = 1"})).unwrap();
        assert_eq!(spec.topology.caps, [("rack".into(), 2), ("zone".into(), 1)]);
        let parts = spec.parts.unwrap();
        let all = parts.list().iter();
        all.map(|it| format!("{} {} {}/{}", it.name, it.min_member, it.required.join("+"), it.preferred.join("+")))
            .collect()
    };
    let parts = json!({"parts": [{"name": "a", "requireTopology": "rack"}, {"name": "b", "minMember": 4}]});
    assert_eq!(describe(parts, "*=zone, b=prefer:rack, b=block"), ["a 1 rack+zone/", "b 4 block/rack"]);
    let roles = || json!({"minRoleMember": {"master": 1, "worker": 2}});
    assert_eq!(describe(roles(), "worker=rack, ps=prefer:zone"), ["ps 0 /zone", "worker 2 rack/"]);
    assert_eq!(describe(roles(), "*=rack"), ["master 1 rack/", "worker 2 rack/", "* 0 rack/"]);
}
