//! The admission webhooks, called by the real API server.

mod admission;
mod certificate;
mod gates;
mod warnings;

use muster::api::names::MUSTER as SCHEDULER;
use muster::sandbox::loopback::Port;

use crate::gangs::steps::text;
use crate::harness::*;

const NAME: &str = "muster-webhooks";
const MUTATING: &str = "MutatingWebhookConfiguration";
const VALIDATING: &str = "ValidatingWebhookConfiguration";

/// A world whose Muster serves the webhooks on this port, once the API server calls them.
pub async fn start(setup: Setup, port: &Port) -> World {
    let address = port.address().to_string();
    let world = setup.serve_args(&["--webhook-listen", &address, "--webhook-url", &format!("https://{address}")]);
    let world = world.start().await;
    are_called(&world).await;
    world
}

async fn are_called(world: &World) {
    let answered = async || {
        let member = dry_run(world, defaulted(pod("probe").group("probe")).json()).await;
        member.object["spec"]["schedulerName"] == SCHEDULER
            && dry_run(world, gang("probe", 0).pod_group()).await.refused()
    };
    world.eventually("the API server calls the webhooks", answered).await;
}

fn defaulted(pod: PodBuilder) -> PodBuilder {
    pod.spec(json!({"schedulerName": null}))
}

#[derive(Debug)]
struct Answer {
    /// As it would be stored, or the Status that refuses it.
    object: Value,
    warnings: String,
}

impl Answer {
    fn refused(&self) -> bool {
        self.object["kind"] == "Status"
    }

    #[track_caller]
    fn is_refused_with(&self, words: &str) {
        assert!(self.refused() && text(&self.object["message"]).contains(words), "{self:?}");
    }

    #[track_caller]
    fn warns_of(&self, words: &str) {
        assert!(!self.refused() && self.warnings.contains(words), "{self:?}");
    }
}

/// A dry run of creating the object, in `default` if its kind has namespaces.
async fn dry_run(world: &World, object: Value) -> Answer {
    let root = if object["apiVersion"] == "v1" { "api" } else { "apis" };
    let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase());
    let scope = if ["flavor", "namespace"].contains(&&*kind) { "" } else { "namespaces/default/" };
    let request = http::Request::post(format!("/{root}/{version}/{scope}{kind}s?dryRun=All"));
    let request = request.header("content-type", "application/json").body(object.to_string().into_bytes().into());
    let (head, body) = world.cluster.client().send(request.unwrap()).await.unwrap().into_parts();
    let warnings = head.headers.get_all("warning").iter().map(|it| it.to_str().unwrap().replace('\\', "")).collect();
    Answer { object: serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap(), warnings }
}
