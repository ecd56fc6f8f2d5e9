//! Kubernetes' own PodGroup, which the real control plane of the tests lacks, from recorded objects.

use super::*;
use crate::api::resources::{EARLY_NATIVE_POD_GROUP, NATIVE_POD_GROUP};
use crate::decode;
use crate::k8s::{Resource, conditions};
use crate::scheduling::Event;

fn node(name: &str) -> Event {
    let node = json!({"metadata": {"name": name}, "status": {"allocatable": {"pods": "1"}}});
    decode::node(&node.to_string()).unwrap().2
}

fn member(name: &str) -> Value {
    let group = json!({"podGroupName": "train"});
    json!({
        "metadata": {"name": name, "namespace": "default", "uid": name},
        "spec": {"schedulerName": names::MUSTER, "containers": [{"name": "main"}], "schedulingGroup": group},
    })
}

#[tokio::test]
async fn a_native_gang_binds_whole_and_its_condition_goes_back_to_false() {
    const MEMBERS: [&str; 2] = ["train-0", "train-1"];
    for (kind, condition) in
        [(EARLY_NATIVE_POD_GROUP, "PodGroupScheduled"), (NATIVE_POD_GROUP, "PodGroupInitiallyScheduled")]
    {
        let (path, store) = (kind.object(Some("default"), "train"), Store::default());
        let group = json!({
            "metadata": {"name": "train", "namespace": "default", "uid": "train", "resourceVersion": "1"},
            "spec": {"schedulingPolicy": {"gang": {"minCount": 2}}},
        });
        store.objects.lock().unwrap().insert(path.clone(), group.clone());
        let lists = [(kind, vec![group]), (Resource::POD, MEMBERS.map(member).to_vec())];
        let lists = lists.map(|(kind, items)| (kind.collection(None), items)).into();
        let leader = Leader::start_on(Replica::default(), Store { lists, ..store }).await;
        let (core, objects) = (leader.replica.core().unwrap(), &leader.store.objects);
        let says = async |status: &str, words: &str| {
            let written = async || {
                let group = objects.lock().unwrap()[&path].clone();
                let found = conditions::find(&group["status"], condition);
                found["status"] == status && crate::json::text(&found["message"]).contains(words)
            };
            eventually(&format!("{condition} is {status}: {words}"), written).await;
        };
        let bindings = || objects.lock().unwrap().keys().filter(|path| path.contains("/binding/")).count();

        core.submit(vec![node("a")]);
        says("False", "1 of 2 members fit").await;
        assert_eq!(bindings(), 0);

        core.submit(vec![node("b")]);
        let schedule = async |name: &str| {
            let filter = json!({"Pod": member(name), "NodeNames": ["a", "b"]});
            let (_, answer) = call(leader.extender.clone(), "/filter".into(), Some(filter)).await;
            let node = &serde_json::from_str::<Value>(&answer).unwrap()["NodeNames"][0];
            let bind = json!({"PodName": name, "PodNamespace": "default", "PodUID": name, "Node": node});
            call(leader.extender.clone(), "/bind".into(), Some(bind)).await
        };
        futures::future::join_all(MEMBERS.map(schedule)).await;
        says("True", "the quorum of 2 is bound").await;
        assert_eq!(bindings(), 2);

        core.submit(vec![Event::PodGone(MEMBERS[1].into())]);
        says("False", "1 of 2 members").await;
    }
}
