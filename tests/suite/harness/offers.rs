//! An extender that refuses everything, and records the nodes that kube-scheduler's own filters let through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::routing::post;
use muster::sandbox::plain_scheduler_config;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub struct Offers {
    /// A KubeSchedulerConfiguration that calls it.
    pub scheduler_config: Value,
    by_uid: Arc<Mutex<BTreeMap<String, BTreeSet<String>>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

fn uid(pod: &Value) -> String {
    pod["metadata"]["uid"].as_str().unwrap().to_owned()
}

impl Offers {
    pub async fn record() -> Self {
        let by_uid = Arc::new(Mutex::new(BTreeMap::new()));
        let record = by_uid.clone();
        let filter = async move |Json(args): Json<Value>| {
            let nodes: BTreeSet<String> = serde_json::from_value(args["NodeNames"].clone()).unwrap();
            let refused: Value = nodes.iter().map(|node| (node.clone(), "recorded")).collect();
            record.lock().unwrap().insert(uid(&args["Pod"]), nodes);
            Json(json!({"NodeNames": [], "FailedAndUnresolvableNodes": refused}))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut scheduler_config = plain_scheduler_config("muster");
        scheduler_config["extenders"] =
            json!([{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "60s"}]);
        let server = axum::serve(listener, axum::Router::new().route("/filter", post(filter)));
        Self { scheduler_config, by_uid, _server: AbortOnDropHandle::new(tokio::spawn(server.into_future())) }
    }

    /// The nodes that were last offered for a pod. With no node left, the extender is not called.
    pub fn take(&self, pod: &Value) -> BTreeSet<String> {
        self.by_uid.lock().unwrap().remove(&uid(pod)).unwrap_or_default()
    }
}
