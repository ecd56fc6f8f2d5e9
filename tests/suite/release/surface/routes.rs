//! The routes of the extender, the operations port, the webhooks and the pairing service.

use bytes::Bytes;
use http::{Method, Request};
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use kube::config::{Config, KubeConfigOptions};
use muster::sandbox::loopback::{self, Port};

use crate::harness::{World, gang, json};
use crate::release::{Facts, Release};

#[tokio::test]
async fn no_released_route_is_gone() {
    let server = Server::start().await;
    for listener in ["operations", "extender", "webhooks", "pairing"] {
        assert!(!server.serves(&format!("{listener} POST /absent")).await, "{listener} answers on any path");
    }
    for release in Release::all() {
        let (released, mut today) = (release.facts("routes.txt"), Facts::new());
        for route in &released {
            if server.serves(route).await {
                today.insert(route.clone());
            }
        }
        release.is_kept("routes", &released, &today);
    }
}

/// A Muster with every listener on.
struct Server {
    world: World,
    webhooks: Port,
    pairing: Port,
    /// Trusts the certificate that Muster issued for its webhooks.
    webhook_client: kube::Client,
}

impl Server {
    async fn start() -> Self {
        let (webhooks, pairing) = (Port::claim().unwrap(), Port::claim().unwrap());
        let url = format!("https://{}", webhooks.address());
        let setup = World::setup().without_controllers().without_scheduler();
        let setup = setup.serve_args(&["--webhook-listen", &webhooks.address().to_string(), "--webhook-url", &url]);
        let world = setup.serve_args(&["--pairing-listen", &pairing.address().to_string()]).start().await;

        world.apply(gang("train", 1).pod_group()).await;
        world.wait_for_phase("PodGroup", "train", "Pending").await;
        for port in [&webhooks, &pairing] {
            world
                .eventually("Muster listens", async || tokio::net::TcpStream::connect(port.address()).await.is_ok())
                .await;
        }
        let hooks = world.wait_for("ValidatingWebhookConfiguration", "muster-webhooks", "exists", |_| true).await;
        let cluster =
            json!({"server": url, "certificate-authority-data": hooks["webhooks"][0]["clientConfig"]["caBundle"]});
        let kubeconfig = json!({
            "clusters": [{"name": "webhooks", "cluster": cluster}],
            "contexts": [{"name": "webhooks", "context": {"cluster": "webhooks"}}],
            "current-context": "webhooks",
        });
        let kubeconfig = serde_json::from_value(kubeconfig).unwrap();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        // A proxy from the environment cannot reach loopback.
        config.proxy_url = None;
        Self { world, webhooks, pairing, webhook_client: config.try_into().unwrap() }
    }

    /// Whether `LISTENER METHOD PATH` reaches a handler. The request is empty, so the handler may well refuse it.
    async fn serves(&self, route: &str) -> bool {
        let [listener, method, path] = route.split(' ').collect::<Vec<_>>()[..] else { panic!("{route} is no route") };
        let (muster, method) = (self.world.muster(), method.parse::<Method>().unwrap());
        let status = match listener {
            "operations" => loopback::request(method, &(muster.operations_url() + path), "").await.unwrap().0,
            "extender" => loopback::request(method, &(muster.extender_url() + path), "").await.unwrap().0,
            "webhooks" => {
                let request = Request::builder().method(method).uri(path).body(Vec::new().into()).unwrap();
                let response = self.webhook_client.send(request).await;
                response.unwrap_or_else(|error| panic!("{}{path}: {error}", self.webhooks.address())).status()
            }
            "pairing" => return self.implements(path).await,
            _ => panic!("{route} names no listener"),
        };
        !matches!(status.as_u16(), 404 | 405)
    }

    async fn implements(&self, path: &str) -> bool {
        const UNIMPLEMENTED: &str = "12";
        const EMPTY_MESSAGE: &[u8] = &[0; 5];
        let request = Request::post(self.pairing.url() + path).header("content-type", "application/grpc");
        let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
        let response = client.request(request.body(Full::<Bytes>::from(EMPTY_MESSAGE)).unwrap()).await.unwrap();
        response.status() == 200 && response.headers().get("grpc-status").is_none_or(|code| code != UNIMPLEMENTED)
    }
}
