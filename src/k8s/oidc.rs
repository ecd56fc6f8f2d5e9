//! A kubeconfig's `oidc` auth provider: sending its ID token, and refreshing it.
//!
//! kube's `oidc` feature is not used. It keeps a new refresh token only in memory, so with an issuer that accepts each
//! one once, a single command would end the user's kubectl login. It also ignores the issuer's authority and proxies.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::*;
use chrono::Utc;
use http::{HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::BodyExt;
use kube::client::Body;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use tokio::runtime::Handle;
use tower::BoxError;

use super::kubeconfig::UserEntry;
use super::{ApiError, proxy, transport};

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";

/// A token counts as expired this many seconds early, in case the clocks differ.
const MARGIN: f64 = 10.0;
const DEADLINE: Duration = Duration::from_secs(30);

/// One user's tokens, which all of the process's clients share.
pub struct Login {
    settings: HashMap<String, String>,
    entry: UserEntry,
    id_token: Mutex<String>,
    /// Locked for the whole of a refresh, so that a token is spent once.
    refresh_token: tokio::sync::Mutex<RefreshToken>,
    runtime: Handle,
}

struct RefreshToken {
    newest: String,
    /// What the file had when it was last read. Anything else there was stored since, and is newer than ours.
    stored: String,
}

impl Login {
    pub fn new(settings: HashMap<String, String>, entry: UserEntry) -> Self {
        let [id_token, stored] = [ID_TOKEN, REFRESH_TOKEN].map(|key| settings.get(key).cloned().unwrap_or_default());
        let refresh_token = RefreshToken { newest: stored.clone(), stored }.into();
        Self { settings, entry, id_token: id_token.into(), refresh_token, runtime: Handle::current() }
    }

    /// `client`, with the token on each of its requests.
    pub fn authorize(self: Arc<Self>, client: kube::Client) -> kube::Client {
        let namespace = client.default_namespace().to_owned();
        let service = tower::service_fn(move |mut request: Request<Body>| {
            let (login, client) = (self.clone(), client.clone());
            async move {
                let token = login.token().await.map_err(|error| format!("cannot refresh the OIDC token: {error:#}"))?;
                let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))?;
                bearer.set_sensitive(true);
                request.headers_mut().insert(header::AUTHORIZATION, bearer);
                Ok::<_, BoxError>(client.send(request).await?)
            }
        });
        kube::Client::new(service, namespace)
    }

    async fn token(self: Arc<Self>) -> anyhow::Result<String> {
        match self.current() {
            Some(token) => Ok(token),
            // In a task of its own, so that the issuer's answer is stored even if the request gives up.
            None => {
                let runtime = self.runtime.clone();
                runtime.spawn(async move { tokio::time::timeout(DEADLINE, self.refresh()).await? }).await?
            }
        }
    }

    fn id_token(&self) -> MutexGuard<'_, String> {
        self.id_token.lock().expect("a panic ends the process")
    }

    fn current(&self) -> Option<String> {
        Some(self.id_token().clone()).filter(|token| is_current(token))
    }

    async fn refresh(&self) -> anyhow::Result<String> {
        let mut refresh_token = self.refresh_token.lock().await;
        if let Some(token) = self.current() {
            return Ok(token);
        }
        // kubectl may have refreshed the tokens since this process started.
        if let Some(stored) = self.entry.setting(REFRESH_TOKEN).filter(|stored| *stored != refresh_token.stored) {
            *refresh_token = RefreshToken { newest: stored.clone(), stored };
        }
        let token = match self.entry.setting(ID_TOKEN).filter(|token| is_current(token)) {
            Some(token) => token,
            None => self.redeem(&mut refresh_token.newest).await?,
        };
        self.id_token().clone_from(&token);
        Ok(token)
    }

    /// Returns a new ID token, and replaces `refresh_token` if the issuer does.
    async fn redeem(&self, refresh_token: &mut String) -> anyhow::Result<String> {
        ensure!(!refresh_token.is_empty(), "the kubeconfig has no {REFRESH_TOKEN}; log in again");
        let issuer = self.setting("idp-issuer-url").context("the kubeconfig has no idp-issuer-url")?;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let (status, metadata) = self.send(Request::get(url).body(Body::empty())?).await?;
        let endpoint = metadata["token_endpoint"].as_str();
        let endpoint = endpoint.with_context(|| format!("{issuer} answered {status}, with no token_endpoint"))?;
        // Issuers differ in where they want the client's secret.
        let (mut status, mut answer) = self.send(self.grant(endpoint, refresh_token, true)?).await?;
        if status.is_client_error() {
            (status, answer) = self.send(self.grant(endpoint, refresh_token, false)?).await?;
        }
        let Some(token) = answer["id_token"].as_str() else {
            bail!(
                "{issuer} answered {status}, {}; log in again",
                answer["error"].as_str().unwrap_or("with no id_token")
            )
        };
        if let Some(newer) = answer["refresh_token"].as_str().filter(|newer| !newer.is_empty()) {
            newer.clone_into(refresh_token);
        }
        if let Err(error) = self.entry.store(&[(ID_TOKEN, token), (REFRESH_TOKEN, refresh_token)]) {
            // Only `serve` has a log, and the user of any command needs to know.
            eprintln!("warning: cannot store the new OIDC tokens in {}: {error:#}", self.entry.path.display());
        }
        Ok(token.to_owned())
    }

    fn grant(&self, endpoint: &str, refresh_token: &str, secret_in_header: bool) -> http::Result<Request<Body>> {
        let client = [("client_id", self.setting("client-id")), ("client_secret", self.setting("client-secret"))];
        let mut request = Request::post(endpoint).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "refresh_token").append_pair("refresh_token", refresh_token);
        if secret_in_header {
            let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            let [id, secret] = client.map(|(_, value)| encode(value.unwrap_or_default()));
            request = request.header(header::AUTHORIZATION, transport::basic_auth(&id, &secret));
        } else {
            form.extend_pairs(client.into_iter().filter_map(|(key, value)| Some((key, value?))));
        }
        request.body(form.finish().into_bytes().into())
    }

    /// A request to the issuer, which the cluster's `proxy-url` and authority do not apply to.
    async fn send(&self, mut request: Request<Body>) -> anyhow::Result<(StatusCode, Value)> {
        let url = request.uri().clone();
        let (scheme, authority) = url.scheme().zip(url.authority()).with_context(|| format!("{url} has no host"))?;
        let mut config = kube::Config::new(format!("{scheme}://{authority}").parse()?);
        config.proxy_url = proxy::from_environment(&url)?;
        config.root_cert = self.authorities().context("idp-certificate-authority")?;
        *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let unanswered = |error| anyhow!("{url}: {}", ApiError::transport(error));
        let (head, body) = transport::client(config)?.send(request).await.map_err(unanswered)?.into_parts();
        let body = body.collect().await.map_err(unanswered)?.to_bytes();
        Ok((head.status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    /// `None` for the system's.
    fn authorities(&self) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
        let pem = match (self.setting("idp-certificate-authority-data"), self.setting("idp-certificate-authority")) {
            (Some(data), _) => BASE64_STANDARD.decode(data)?,
            (None, Some(path)) => std::fs::read(path)?,
            (None, None) => return Ok(None),
        };
        let certificates = CertificateDer::pem_slice_iter(&pem).map(|it| it.map(|der| der.to_vec()));
        Ok(Some(certificates.collect::<Result<_, _>>()?))
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }
}

fn is_current(token: &str) -> bool {
    let expiry = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
        serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
    };
    expiry().is_some_and(|expiry| Utc::now().timestamp() as f64 + MARGIN < expiry)
}
