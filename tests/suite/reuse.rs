//! The harness's pool of control planes passes nothing from one test to the next.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use muster::sandbox::binaries::Choice;
use muster::sandbox::{Binaries, Options};

use crate::gangs::steps::{priority_class, workload};
use crate::harness::*;

async fn borrow(pool: &Pool) -> Loan {
    pool.lend(Options::new(Binaries::find(Choice::from_env().unwrap()).await.unwrap())).await
}

/// Tells one control plane from another.
fn identity(loan: &Loan) -> PathBuf {
    loan.kubeconfig().to_owned()
}

#[tokio::test]
async fn a_control_plane_is_lent_again_with_nothing_left_in_it() {
    let pool = Pool::default();
    let first = borrow(&pool).await;
    let bare = |version: &str, kind: &str, name: &str| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    let kept = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    let mut objects = vec![
        bare("v1", "Namespace", "team"),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "team", "name": "default"}}),
        bare("v1", "Secret", "secret"),
        bare("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "hooks"),
        node().manifest("node"),
        priority_class("high", 1),
        gang("team/group", 1).pod_group(),
        pod("team/kept").on_node("node").merge(kept).json(),
        workload("Deployment", "replaced", 3, pod("replaced")),
        late_class("late"),
        unbound_claim("team/data", "late"),
        volume("data").documents().unwrap().remove(0),
        volume("data").attachment("node"),
        attach_limit("node", 1),
    ];
    if !is_before(34) {
        let mut claim = devices(1).claim("team/claim");
        claim["metadata"]["finalizers"] = json!(["resource.kubernetes.io/delete-protection"]);
        objects.extend([device_class(GPU_CLASS, &[]), slice("node", 1).json(), devices(1).template("one"), claim]);
    }
    let stored = first.objects().apply(&objects).await.unwrap();
    std::fs::write(first.dir().join("file"), "").unwrap();
    let lent = identity(&first);
    drop(first);

    let second = borrow(&pool).await;
    assert_eq!(identity(&second), lent);
    for object in &stored {
        let kind = object["kind"].as_str().unwrap();
        let left = second.objects().list(kind, "").await.unwrap();
        assert!(left.iter().all(|it| it["metadata"]["uid"] != object["metadata"]["uid"]), "{kind}: {left:?}");
    }
    assert_eq!(second.objects().list("Pod", "").await.unwrap(), [Value::Null; 0]);
    assert_eq!(std::fs::read_dir(second.dir()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_control_plane_is_stopped_after_a_failure() {
    let pool = Pool::default();
    let loan = borrow(&pool).await;
    let lent = identity(&loan);
    let fail = move || {
        let _held = loan;
        panic!("as planned");
    };
    assert!(catch_unwind(AssertUnwindSafe(fail)).is_err());
    assert!(!lent.exists());
}

#[tokio::test]
async fn a_control_plane_whose_crds_have_changed_is_not_lent_again() {
    let pool = Pool::default();
    let first = borrow(&pool).await;
    let label = json!({"metadata": {"labels": {"changed": "yes"}}});
    first.objects().patch("CustomResourceDefinition", "queues.muster.dev", label).await.unwrap();
    let lent = identity(&first);
    drop(first);
    assert_ne!(identity(&borrow(&pool).await), lent);
}
