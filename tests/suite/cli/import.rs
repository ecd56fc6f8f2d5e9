//! `muster import` on files.

use std::process::Command;

use super::*;

pub(super) const GPU: &str = "nvidia.com/gpu";

pub(super) fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata =
        name.split_once('/').map_or(json!({"name": name}), |(it, name)| json!({"namespace": it, "name": name}));
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

pub(super) fn kueue(kind: &str, name: &str, spec: Value) -> Value {
    object("kueue.x-k8s.io/v1beta2", kind, name, spec)
}

pub(super) fn volcano(name: &str, spec: Value) -> Value {
    object("scheduling.volcano.sh/v1beta1", "Queue", name, spec)
}

pub(super) fn kai(name: &str, spec: Value) -> Value {
    object("scheduling.run.ai/v2", "Queue", name, spec)
}

pub(super) fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

pub(super) fn local(name: &str, queue: &str) -> Value {
    kueue("LocalQueue", name, json!({"clusterQueue": queue}))
}

/// A resource group. Each flavor has a name, a nominal quota and a borrowing limit.
pub(super) fn group(resource: &str, flavors: &[(&str, u32, Option<u32>)]) -> Value {
    let flavor = |(name, nominal, borrowing): &(&str, u32, Option<u32>)| {
        let mut quota = json!({"name": resource, "nominalQuota": nominal});
        json_patch::merge(&mut quota, &json!({"borrowingLimit": borrowing}));
        json!({"name": name, "resources": [quota]})
    };
    json!({"coveredResources": [resource], "flavors": flavors.iter().map(flavor).collect::<Vec<_>>()})
}

/// It preempts as Muster does, so that it has no notes but for `patch`.
pub(super) fn cluster_queue(name: &str, groups: &[Value], patch: Value) -> Value {
    let preemption = json!({
        "withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"},
    });
    let mut spec = json!({"namespaceSelector": {}, "resourceGroups": groups, "preemption": preemption});
    json_patch::merge(&mut spec, &patch);
    kueue("ClusterQueue", name, spec)
}

/// Two teams in a cohort and one by itself, on two GPU models.
pub(super) fn site() -> Vec<Value> {
    let cpus = |count| group("cpu", &[("any", count, None)]);
    let vision = [cpus(10), group(GPU, &[("a100", 8, Some(2))])];
    let speech = [cpus(20), group(GPU, &[("a100", 4, None), ("h100", 16, Some(0))])];
    vec![
        kueue("ResourceFlavor", "any", json!({})),
        kueue("ResourceFlavor", "a100", json!({"nodeLabels": {"model": "a100"}})),
        kueue("ResourceFlavor", "h100", json!({"nodeLabels": {"model": "h100"}})),
        cluster_queue("vision", &vision, json!({"cohortName": "lab", "fairSharing": {"weight": "0.5"}})),
        cluster_queue("speech", &speech, json!({"cohortName": "lab"})),
        cluster_queue("web", &[cpus(5)], json!({})),
        local("eyes/main", "vision"),
        local("ears/main", "speech"),
        local("shop/main", "web"),
    ]
}

fn run(objects: Vec<Value>, flags: &[&str]) -> Run {
    let dir = tempfile::TempDir::new().unwrap();
    save(dir.path(), objects);
    Command::new(MUSTER).args(["import", "-f", "."]).args(flags).current_dir(dir.path()).output().unwrap().into()
}

struct Imported(Value);

fn import(objects: Vec<Value>) -> Imported {
    Imported(run(objects, &["-o", "json"]).json())
}

impl Imported {
    fn names(&self, kind: &str) -> Vec<&str> {
        list(&self.0["items"]).iter().filter(|it| it["kind"] == kind).map(name_of).collect()
    }

    fn get(&self, kind: &str, name: &str) -> &Value {
        let found = list(&self.0["items"]).iter().find(|it| it["kind"] == kind && name_of(it) == name);
        found.unwrap_or_else(|| panic!("no {kind} {name} in {}", self.0))
    }

    fn queue(&self, name: &str) -> &Value {
        &self.get("Queue", name)["spec"]
    }

    fn label(&self, namespace: &str) -> &str {
        text(&self.get("Namespace", namespace)["metadata"]["labels"]["muster.dev/queue"])
    }

    /// The fields of this object that have a note.
    fn noted(&self, object: &str) -> Vec<&str> {
        let notes = list(&self.0["notes"]).iter().filter(|note| note["object"] == object);
        let mut fields: Vec<&str> = notes.filter_map(|note| note["field"].as_str()).collect();
        fields.sort_unstable();
        fields
    }
}

#[test]
fn kueues_quotas_keep_their_bounds() {
    let it = import(site());
    assert_eq!([it.names("Flavor"), it.names("Queue")], [vec!["a100", "h100"], vec!["lab", "speech", "vision", "web"]]);
    assert_eq!(it.get("Flavor", "h100")["spec"], json!({"nodeLabels": {"model": "h100"}}));
    let exactly = |count: &str| json!({"guaranteed": {GPU: count}, "limit": {GPU: count}});
    let lab = json!({
        "guaranteed": {"cpu": "30"}, "limit": {"cpu": "30", GPU: "28"},
        "flavors": {"a100": exactly("12"), "h100": exactly("16")},
    });
    let vision = json!({
        "parent": "lab", "weight": 5, "namespaces": ["eyes"], "guaranteed": {"cpu": "10"}, "limit": {GPU: "10"},
        "flavors": {"a100": {"guaranteed": {GPU: "8"}, "limit": {GPU: "10"}}, "h100": {"limit": {GPU: "0"}}},
    });
    let speech = json!({
        "parent": "lab", "weight": 10, "namespaces": ["ears"], "guaranteed": {"cpu": "20"},
        "flavors": {"a100": {"guaranteed": {GPU: "4"}}, "h100": exactly("16")},
    });
    let web = json!({"namespaces": ["shop"], "guaranteed": {"cpu": "5"}, "limit": {"cpu": "5", GPU: "0"}});
    assert_eq!(["lab", "vision", "speech", "web"].map(|name| it.queue(name)), [&lab, &vision, &speech, &web]);
    assert_eq!(["eyes", "ears", "shop"].map(|name| it.label(name)), ["vision", "speech", "web"]);
    assert_eq!(it.noted("ClusterQueue vision"), [""; 0]);
}

#[test]
fn every_version_of_a_cohort_tree_gives_the_same_queues() {
    for (version, cohort_version, cohort, parent) in [
        ("v1beta2", "v1beta2", "cohortName", "parentName"),
        ("v1beta1", "v1beta1", "cohort", "parentName"),
        ("v1beta1", "v1alpha1", "cohort", "parent"),
    ] {
        let cpus = |nominal, borrowing| [group("cpu", &[("any", nominal, borrowing)])];
        let mut team = cluster_queue("team", &cpus(4, None), json!({cohort: "team"}));
        team["apiVersion"] = format!("kueue.x-k8s.io/{version}").into();
        let cohort = |name, spec| object(&format!("kueue.x-k8s.io/{cohort_version}"), "Cohort", name, spec);
        let below = cohort("team", json!({parent: "org", "resourceGroups": cpus(2, Some(3))}));
        let it = import(vec![team, below, cohort("org", json!({"resourceGroups": cpus(10, None)}))]);
        let expected = [
            json!({"guaranteed": {"cpu": "16"}, "limit": {"cpu": "16"}}),
            json!({"parent": "org", "guaranteed": {"cpu": "6"}, "limit": {"cpu": "9"}}),
            json!({"parent": "team-cohort", "guaranteed": {"cpu": "4"}}),
        ];
        assert_eq!(["org", "team-cohort", "team"].map(|name| it.queue(name)), expected.each_ref(), "{cohort_version}");
    }
}

#[test]
fn a_limit_of_zero_spares_the_nodes_that_a_queue_may_use() {
    let flavor = |name, labels| kueue("ResourceFlavor", name, json!({"nodeLabels": labels}));
    let it = import(vec![
        flavor("spot", json!({"price": "spot"})),
        flavor("reserved", json!({"price": "reserved"})),
        flavor("a100", json!({"model": "a100"})),
        flavor("a100-east", json!({"model": "a100", "zone": "east"})),
        cluster_queue("a", &[group("cpu", &[("spot", 8, None)]), group(GPU, &[("a100-east", 1, None)])], json!({})),
        cluster_queue("b", &[group(GPU, &[("a100", 2, None), ("absent", 3, None)])], json!({})),
    ]);
    let flavors = &it.queue("a")["flavors"];
    assert_eq!([&flavors["reserved"], &flavors["a100"]], [&json!({"limit": {"cpu": "0"}}), &Value::Null]);
    assert_eq!(flavors["spot"]["limit"], json!({"cpu": "8"}));
    assert_eq!([&it.queue("b")["guaranteed"], &it.queue("b")["limit"]], [&json!({GPU: "5"}); 2]);
}

#[test]
fn selectors_local_queues_and_holds_decide_who_may_use_a_queue() {
    let queue = |name, patch| cluster_queue(name, &[], patch);
    let research = json!({"namespaceSelector": {"matchLabels": {"unit": "research"}}});
    let it = import(vec![
        namespace("ada", json!({"unit": "research"})),
        namespace("bob", json!({"unit": "sales"})),
        namespace("eve", json!({"muster.dev/queue": "own"})),
        queue("picky", research.clone()),
        queue("unused", research),
        queue("open", json!({})),
        queue("nobody", json!({"namespaceSelector": null})),
        queue("held", json!({"stopPolicy": "Hold"})),
        local("ada/default", "picky"),
        local("ada/extra", "open"),
        local("bob/main", "picky"),
        local("eve/main", "open"),
        local("two/one", "open"),
        local("two/other", "held"),
        local("lost/main", "absent"),
    ]);
    let allowed = ["picky", "unused", "open", "nobody", "held"].map(|name| &it.queue(name)["namespaces"]);
    assert_eq!(json!(allowed), json!([["ada"], ["ada"], ["ada", "eve", "two"], [], []]));
    assert_eq!(it.names("Namespace"), ["ada"]);
    assert_eq!(
        it.get("Namespace", "ada")["metadata"]["labels"],
        json!({"unit": "research", "muster.dev/queue": "picky"})
    );
    assert_eq!(it.noted("LocalQueue lost/main"), ["spec.clusterQueue"]);
}

#[test]
fn each_field_with_no_equal_is_listed_and_so_are_unknown_ones() {
    let mut cpus = group("cpu", &[("any", 4, None)]);
    json_patch::merge(&mut cpus["flavors"][0]["resources"][0], &json!({"lendingLimit": 1, "futureLimit": 2}));
    let patch = json!({
        "cohortName": "lab", "queueingStrategy": "StrictFIFO", "admissionChecks": ["a", "b"], "stopPolicy": "None",
        "preemption": {"reclaimWithinCohort": null}, "future": {"mode\nkind: Secret\u{1b}[2J": true},
    });
    let job = object("batch/v1", "Job", "train", json!({}));
    let objects = vec![cluster_queue("team", &[cpus], patch), local("team/main", "team"), job];
    let expected = [
        "spec.admissionChecks",
        "spec.future.mode\nkind: Secret\u{1b}[2J",
        "spec.preemption.reclaimWithinCohort",
        "spec.queueingStrategy",
        "spec.resourceGroups[0].flavors[0].resources[0].futureLimit",
        "spec.resourceGroups[0].flavors[0].resources[0].lendingLimit",
    ];
    assert_eq!(import(objects.clone()).noted("ClusterQueue team"), expected);
    let shown = run(objects, &[]);
    shown.says(
        0,
        &["note: ClusterQueue team: spec.queueingStrategy: \"StrictFIFO\" has no equal", "1 object of kind Job"],
    );
    assert!(shown.err.lines().all(|line| line.starts_with("note: ") && !line.contains('\u{1b}')), "{}", shown.err);
    assert!(!shown.out.contains("Secret"), "{}", shown.out);
}

#[test]
fn volcanos_queues_keep_their_tree_and_amounts() {
    let mut closed = volcano("old", json!({"parent": "root", "priority": 5, "reclaimable": false, "type": "batch"}));
    closed["status"] = json!({"state": "Closed"});
    let mut team = namespace("team", json!({}));
    team["metadata"]["annotations"] = json!({"scheduling.volcano.sh/queue-name": "vision"});
    let vision = json!({
        "parent": "lab", "weight": 3, "reclaimable": true, "dequeueStrategy": "traverse",
        "deserved": {"cpu": 4, GPU: 2}, "guarantee": {"resource": {GPU: 3}},
        "capability": {"cpu": 0, GPU: 8, "deviceclass/fpga.example.com": 1},
    });
    let lab = volcano("lab", json!({"deserved": {"memory": "64Gi"}}));
    let plain = volcano("speech", json!({"parent": "lab"}));
    let it = import(vec![
        volcano("root", json!({"reclaimable": false})),
        lab,
        volcano("vision", vision),
        plain,
        closed,
        team,
    ]);
    assert_eq!(it.names("Queue"), ["lab", "speech", "vision", "old"]);
    let vision = json!({
        "parent": "lab", "weight": 3, "guaranteed": {"cpu": "4", GPU: "3"},
        "limit": {GPU: "8", "deviceclass.resource.kubernetes.io/fpga.example.com": "1"},
    });
    let expected = [vision, json!({"guaranteed": {"memory": "64Gi"}}), json!({"namespaces": []})];
    assert_eq!(["vision", "lab", "old"].map(|name| it.queue(name)), expected.each_ref());
    assert_eq!(it.noted("Queue old"), ["spec.priority", "spec.reclaimable", "spec.type"]);
    assert_eq!((it.noted("Queue vision"), it.label("team")), (vec!["spec.guarantee"], "vision"));

    let capped = import(vec![volcano("root", json!({"capability": {"cpu": 9}})), volcano("lab", json!({}))]);
    assert_eq!(
        [capped.queue("root"), capped.queue("lab")],
        [&json!({"limit": {"cpu": "9"}}), &json!({"parent": "root"})]
    );
}

#[test]
fn kais_units_and_special_values_are_converted() {
    let share =
        |quota: f64, limit: f64, weight: f64| json!({"quota": quota, "limit": limit, "overQuotaWeight": weight});
    let any = share(-1.0, -1.0, 1.0);
    let resources =
        json!({"gpu": share(2.5, 4.0, 2.0), "cpu": share(1500.0, -1.0, 2.0), "memory": share(-1.0, 4100.0, 1.0)});
    let it = import(vec![
        kai("org", json!({"resources": {"gpu": any, "cpu": any, "memory": any}})),
        kai(
            "vision",
            json!({"parentQueue": "org", "priority": 200, "reclaimMinRuntime": "5m", "resources": resources}),
        ),
        kai("bare", json!({"parentQueue": "org", "resources": {"gpu": share(0.0, -1.0, 1.0), "cpu": any}})),
    ]);
    let vision = json!({
        "parent": "org", "weight": 2, "guaranteed": {GPU: "2", "cpu": "1500m", "memory": "4100M"},
        "limit": {GPU: "4", "memory": "4100M"},
    });
    let expected = [json!({}), vision, json!({"parent": "org", "limit": {"memory": "0"}})];
    assert_eq!(["org", "vision", "bare"].map(|name| it.queue(name)), expected.each_ref());
    let noted = [
        "spec.priority",
        "spec.reclaimMinRuntime",
        "spec.resources.gpu.quota",
        "spec.resources.memory.overQuotaWeight",
    ];
    assert_eq!(it.noted("Queue vision"), noted);
    assert_eq!(it.noted("Queue bare"), ["spec.resources.cpu.quota", "spec.resources.memory.limit"]);
}

#[test]
fn bad_input_is_refused_with_its_place_and_nothing_is_printed() {
    let parent = |name: &str, parent: &str| kueue("Cohort", name, json!({"parentName": parent}));
    let twice = [group("cpu", &[("any", 1, None), ("any", 2, None)])];
    for (objects, words) in [
        (
            vec![volcano("a", json!({"deserved": {"cpu": "lots"}}))],
            "job.json:1: Queue a: spec.deserved[cpu]: \"lots\" is not",
        ),
        (vec![volcano("a", json!({"weight": "two"}))], "Queue a: spec.weight: invalid type"),
        (vec![volcano("a", json!({"capability": {"requests.cpu": 1}}))], "its Queue would be invalid: spec.limit"),
        (vec![volcano("A b", json!({}))], "metadata.name: \"A b\" is no name"),
        (vec![kai("a", json!({"resources": {"gpu": {"quota": -2}}}))], "spec.resources.gpu.quota: -2 is neither"),
        (vec![cluster_queue("a", &twice, json!({}))], "cpu of any is listed twice"),
        (vec![kueue("ClusterQueue", "a", json!({"resourceGroups": 3}))], "spec.resourceGroups: expected a list"),
        (vec![parent("a", "b"), parent("b", "a")], "a -> b -> a is a cycle"),
        (vec![parent("a", "b"), parent("a", "c")], "Cohort a is also at"),
        (vec![object("kueue.x-k8s.io/v9", "ClusterQueue", "a", json!({}))], "is read in v1beta2, v1beta1, not v9"),
        (vec![volcano("a", json!({})), kai("a", json!({}))], "would be the same Queue; choose one project with --from"),
    ] {
        let refused = run(objects, &[]);
        refused.says(1, &[words]);
        assert_eq!(refused.out, "");
    }
    run(vec![volcano("a", json!({})), kai("a", json!({}))], &["--from", "volcano"])
        .says(0, &["name: a", "passed over 1"]);
}
