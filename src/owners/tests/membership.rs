//! The gang that the core makes of the rules and of all else that a pod and its owners say.

use serde_json::{Value, json};

use super::{annotated, groups, job, job_set, object, read};
use crate::api::names::{
    GANG, GROUP, MAX_DOMAINS, MIN_MEMBER, MUSTER, PREFER_TOPOLOGY, QUEUE, REQUIRE_TOPOLOGY, ROLE_TOPOLOGY,
};
use crate::api::owners::{CRON_JOB, DEPLOYMENT, JOB, REPLICA_SET, SPARK_APPLICATION, STATEFUL_SET, TRAIN_JOB};
use crate::decode;
use crate::scheduling::model::{PodInfo, Time, Workload};
use crate::scheduling::{Core, Event, Reason, Settings};

fn below(owner: &Value, mut child: Value) -> Value {
    let (version, kind, uid) = (&owner["apiVersion"], &owner["kind"], &owner["metadata"]["uid"]);
    child["metadata"]["uid"] = format!("below-{}", uid.as_str().unwrap()).into();
    child["metadata"]["ownerReferences"] =
        json!([{"apiVersion": version, "kind": kind, "name": "a", "uid": uid, "controller": true}]);
    child
}

fn pod_of(owner: &Value, mut metadata: Value) -> PodInfo {
    (metadata["namespace"], metadata["name"]) = ("team".into(), "p".into());
    let pod = below(owner, json!({"metadata": metadata, "spec": {"schedulerName": MUSTER}}));
    decode::pod(&pod.to_string()).unwrap().1
}

fn core_with(owners: &[Value]) -> Core {
    let mut core = Core::new(Settings::default());
    core.handle(owners.iter().map(|it| Event::Workload(read(it))).chain([Event::Synced]), Time::default());
    core
}

#[test]
fn a_pod_that_is_about_to_be_created_has_the_gang_of_its_owners_whether_they_are_known_or_read() {
    let in_lab = |owner: Value| annotated(owner, QUEUE, "lab");
    let named = |kind| in_lab(annotated(annotated(object(kind, json!({})), GROUP, "named"), MIN_MEMBER, "2"));
    let three = || object(JOB, json!({"parallelism": 3}));
    let (deployment, nightly) = (named(DEPLOYMENT), in_lab(annotated(object(CRON_JOB, json!({})), GANG, "true")));
    for (owners, quorum) in [
        (vec![named(JOB)], Some(2)),
        (vec![named(STATEFUL_SET)], Some(2)),
        (vec![below(&deployment, object(REPLICA_SET, json!({}))), deployment], Some(2)),
        (vec![in_lab(annotated(three(), "scheduling.volcano.sh/group-min-member", "2"))], Some(2)),
        (vec![in_lab(annotated(three(), GANG, "true"))], Some(3)),
        (vec![below(&nightly, three()), nightly], Some(3)),
        (vec![in_lab(three())], None),
    ] {
        let (pod, watched, behind) = (pod_of(&owners[0], json!({})), core_with(&owners), core_with(&[]));
        assert!(!watched.lacks_an_owner_of(&pod) && behind.lacks_an_owner_of(&pod));
        let declared = watched.declaration_for(&pod, None);
        let found = declared.as_ref().map(|it| (it.min_member, it.extras.queue.as_deref()));
        assert_eq!(found, quorum.map(|quorum| (Some(quorum), Some("lab"))), "{owners:?}");
        let workloads: Vec<Workload> = owners.iter().map(read).collect();
        assert_eq!(behind.declaration_for(&pod, Some(workloads)), declared);
    }
}

#[test]
fn a_form_on_such_a_pod_counts_only_where_it_is_not_overruled() {
    let labels = json!({"leaderworkerset.sigs.k8s.io/group-index": "0"});
    let metadata = json!({"labels": labels, "annotations": {"scheduling.k8s.io/group-name": "theirs"}});
    let three = || object(JOB, json!({"parallelism": 3}));
    for (owner, name, quorum) in [
        (annotated(groups(4, "", Value::Null), GANG, "true"), "a-0-", Some(4)),
        (annotated(annotated(three(), GROUP, "ours"), MIN_MEMBER, "2"), "ours", Some(2)),
        (three(), "theirs", None),
    ] {
        let pod = pod_of(&owner, metadata.clone());
        let declared = core_with(&[owner]).declaration_for(&pod, None).unwrap();
        assert!(declared.group.as_ref().is_some_and(|group| group.1.starts_with(name)), "{declared:?}");
        assert_eq!(declared.min_member, quorum);
    }
}

#[test]
fn a_stated_quorum_is_never_one_that_a_stage_could_not_gather() {
    let steps = job_set(&[job("init", 1, 1, &[]), job("w", 1, 6, &[("init", "Complete")])]);
    let of_role = |name: &str| json!({"jobset.sigs.k8s.io/replicatedjob-name": name});
    for (owner, labels, quorum) in [
        (steps.clone(), of_role("init"), 1),
        (steps, of_role("w"), 3),
        (job_set(&[job("w", 1, 2, &[])]), of_role("w"), 3),
        (object(SPARK_APPLICATION, json!({"executor": {"instances": 4}})), json!({"spark-role": "driver"}), 5),
        (groups(4, "LeaderReady", Value::Null), json!({"leaderworkerset.sigs.k8s.io/group-index": "0"}), 4),
    ] {
        let owner = annotated(annotated(owner, GANG, "true"), MIN_MEMBER, "3");
        let pod = pod_of(&owner, json!({"labels": labels}));
        assert_eq!(core_with(&[owner]).declaration_for(&pod, None).unwrap().min_member, Some(quorum), "{labels}");
    }
}

#[test]
fn the_pods_wait_if_a_hint_that_confines_their_gang_is_malformed() {
    for key in [REQUIRE_TOPOLOGY, ROLE_TOPOLOGY, MAX_DOMAINS, PREFER_TOPOLOGY] {
        let on = |owner: Value| annotated(owner, GANG, "true");
        let hinted = |owner: Value| annotated(owner, key, "a b");
        let (set, train) = (job_set(&[job("w", 1, 2, &[])]), on(hinted(object(TRAIN_JOB, json!({})))));
        let mut sibling = job("other", 1, 1, &[]);
        sibling["template"] = hinted(sibling["template"].take());
        for owners in [
            vec![on(hinted(object(JOB, json!({"parallelism": 2}))))],
            vec![on(hinted(set.clone()))],
            vec![on(job_set(&[job("w", 1, 2, &[]), sibling]))],
            vec![below(&train, set), train],
        ] {
            let pod = pod_of(&owners[0], json!({"labels": {"jobset.sigs.k8s.io/replicatedjob-name": "w"}}));
            let mut core = core_with(&owners);
            core.handle([Event::Pod(Box::new(pod.clone()))], Time::default());
            assert_eq!(core.views().gang_of(&pod.id.uid).is_some(), key == PREFER_TOPOLOGY, "{owners:?}");
            let waits = matches!(core.views().place_alone(&pod), Err(Reason::InvalidPod(why)) if why.contains(key));
            assert_eq!(waits, key != PREFER_TOPOLOGY, "{owners:?}");
        }
    }
}
