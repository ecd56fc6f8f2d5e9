//! The `oidc` auth provider, against an issuer that accepts each refresh token once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::extract::Form;
use axum::routing::{get, post};
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use base64::prelude::*;
use http::StatusCode;
use tokio_util::task::AbortOnDropHandle;

use super::proxies::{HIDDEN, Relay};
use super::*;

struct Issuer {
    url: String,
    address: String,
    certificate: String,
    /// A service account's token, which is a JWT that the API server accepts.
    id_token: String,
    refreshes: Arc<AtomicUsize>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Issuer {
    async fn start(world: &World, host: &str) -> Self {
        let (account, binding) = ("--serviceaccount=default:person", "--clusterrole=cluster-admin");
        world.kubectl(&["create", "serviceaccount", "person"]).await;
        world.kubectl(&["create", "clusterrolebinding", "person", binding, account]).await;
        let id_token = world.kubectl(&["create", "token", "person"]).await.trim().to_owned();

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let (url, refreshes) = (format!("https://{host}:{}", address.port()), Arc::new(AtomicUsize::new(0)));
        let (metadata, count, token) =
            (json!({"token_endpoint": format!("{url}/token")}), refreshes.clone(), id_token.clone());
        // It has public clients, which name themselves in the form.
        let grant = async move |Form(form): Form<HashMap<String, String>>| {
            let is_ours = form.get("client_id").is_some_and(|id| id == "kubectl");
            if !is_ours || form["refresh_token"] != format!("refresh-{}", count.load(SeqCst)) {
                return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"})));
            }
            let next = format!("refresh-{}", count.fetch_add(1, SeqCst) + 1);
            (StatusCode::OK, Json(json!({"id_token": token, "refresh_token": next})))
        };
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(async move || Json(metadata)))
            .route("/token", post(grant));
        let key = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        let tls = RustlsConfig::from_pem(key.cert.pem().into(), key.signing_key.serialize_pem().into()).await.unwrap();
        let server = axum_server::from_tcp_rustls(listener, tls).unwrap().serve(router.into_make_service());
        let _server = AbortOnDropHandle::new(tokio::spawn(server));
        Self { url, address: address.to_string(), certificate: key.cert.pem(), id_token, refreshes, _server }
    }

    /// A kubeconfig whose ID token has expired.
    fn kubeconfig(&self, world: &World, refresh_token: &str) -> PathBuf {
        let settings = json!({
            "idp-issuer-url": self.url,
            "idp-certificate-authority-data": BASE64_STANDARD.encode(&self.certificate),
            "client-id": "kubectl",
            "id-token": format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#)),
            "refresh-token": refresh_token,
        });
        let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
        edited(world, world.cluster.kubeconfig(), |config| config["users"][0]["user"] = user)
    }
}

#[tokio::test]
async fn an_expired_token_is_refreshed_once_and_stored_for_kubectl() {
    let world = start().await;
    let issuer = Issuer::start(&world, "127.0.0.1").await;
    let kubeconfig = issuer.kubeconfig(&world, "refresh-0");
    let mut expected = read(&kubeconfig);
    let tokens = json!({"id-token": issuer.id_token, "refresh-token": "refresh-1"});
    json_patch::merge(&mut expected["users"][0]["user"]["auth-provider"]["config"], &tokens);
    for _ in 0..2 {
        succeeds(snapshot(&kubeconfig, &[], &[]).await);
        assert_eq!((issuer.refreshes.load(SeqCst), read(&kubeconfig)), (1, expected.clone()));
    }
    world.kubectl(&["--kubeconfig", kubeconfig.to_str().unwrap(), "get", "nodes"]).await;
}

#[tokio::test]
async fn the_issuer_is_reached_through_the_environments_proxy() {
    let world = start().await;
    let issuer = Issuer::start(&world, HIDDEN).await;
    let relay = Relay::to(issuer.address.clone()).await;
    succeeds(snapshot(&issuer.kubeconfig(&world, "refresh-0"), &[("HTTPS_PROXY", &relay.address)], &[]).await);
    assert_eq!(relay.take(), [format!("http - {HIDDEN}")]);
}

#[tokio::test]
async fn a_refresh_that_is_refused_says_to_log_in_again() {
    let world = start().await;
    let issuer = Issuer::start(&world, "127.0.0.1").await;
    fails(snapshot(&issuer.kubeconfig(&world, "spent"), &[], &[]).await, "invalid_grant; log in again");
}
