//! The simulated kubelet reports what a real one does. `reports.yaml` has that, and a test on real nodes checks it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::*;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/local_cluster/reports.yaml");

#[tokio::test]
async fn the_simulated_kubelet_reports_what_is_on_file() {
    let world = &bare_world().await;
    let kubelet = world.kubelet();
    let bound = |name: &str| pod(name).on_node("node");
    let kept = json!({"metadata": {"finalizers": ["example.com/keep"]}, "spec": {"terminationGracePeriodSeconds": 1}});
    let pods = [
        bound("running").push("initContainers", json!({"name": "setup", "image": "none"})),
        bound("succeeded").run_for("0s"),
        bound("failed").run_for("0s").annotation(script::EXIT_CODE, "7"),
        bound("stopped").merge(kept.clone()),
        bound("killed").merge(kept).annotation(script::TERMINATE_AFTER, "1h"),
        bound("rejected"),
        bound("no-image"),
        bound("rebooted"),
        bound("rebooted-and-restarted").spec(json!({"restartPolicy": "OnFailure"})),
    ];
    kubelet.keep_pending("rejected");
    kubelet.keep_pending("no-image");
    world.apply(pods.map(|pod| pod.json()).to_vec()).await;
    kubelet.reject("rejected", "nvidia.com/gpu").await.unwrap();
    kubelet.fail_to_pull("no-image").await.unwrap();
    for name in ["stopped", "killed"] {
        world.wait_for_phase("Pod", name, "Running").await;
        world.delete("Pod", name).await;
    }
    kubelet.reboot("rebooted").await.unwrap();
    kubelet.reboot("rebooted-and-restarted").await.unwrap();

    let mut reported = Reported::on_file();
    for name in world.list("Pod").await.iter().map(name_of) {
        reported.by(world, name).await;
    }
    reported.is_all();
}

/// The statuses on file that have not been seen yet, by the name of their pod.
pub struct Reported(BTreeMap<String, Value>);

impl Reported {
    pub fn on_file() -> Self {
        Self(serde_saphyr::from_str(&std::fs::read_to_string(FILE).unwrap()).unwrap())
    }

    /// Waits until the pod has the status that is on file under its name.
    pub async fn by(&mut self, world: &World, pod: &str) {
        let (expected, mut seen) = (self.0.remove(pod).unwrap(), Value::Null);
        let wait = async {
            while seen != expected {
                sleep(Duration::from_millis(50)).await;
                seen = outline(&world.get("Pod", pod).await["status"]);
            }
        };
        timeout(Duration::from_secs(60), wait).await.ok();
        assert_eq!(seen, expected, "{pod}");
    }

    pub fn is_all(&self) {
        assert!(self.0.is_empty(), "not checked: {:?}", self.0.keys());
    }
}

/// A status without its times, IDs, addresses and messages.
fn outline(status: &Value) -> Value {
    let list = |key: &str| status[key].as_array().into_iter().flatten();
    let words = |parts: &[&Value]| {
        let parts = parts.iter().filter(|part| !part.is_null());
        parts.map(|part| part.as_str().map_or_else(|| part.to_string(), str::to_owned)).collect::<Vec<_>>().join(" ")
    };
    let state = |state: &Value| {
        let (name, it) = state.as_object()?.iter().next()?;
        // A kubelet goes back and forth between these two.
        Some(words(&[&json!(name), &it["reason"], &it["exitCode"]]).replace("ErrImagePull", "ImagePullBackOff"))
    };
    let container = |it: &Value| {
        json!({
            "state": state(&it["state"]), "last": state(&it["lastState"]), "ready": it["ready"],
            "started": it["started"], "restarts": it["restartCount"],
        })
    };
    let conditions = list("conditions").map(|it| (words(&[&it["type"]]), words(&[&it["status"], &it["reason"]])));
    json!({
        "phase": words(&[&status["phase"], &status["reason"]]),
        "conditions": conditions.collect::<BTreeMap<_, _>>(),
        "containers": list("initContainerStatuses").chain(list("containerStatuses")).map(container).collect::<Value>(),
    })
}
