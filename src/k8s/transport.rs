//! An HTTP client for a configuration, direct or through its proxy.
//!
//! kube's own proxy features are not used. With them, a `NO_PROXY` that has an empty entry fails the loading of any
//! kubeconfig, and a SOCKS proxy's password is dropped.

use std::error::Error;

use anyhow::Context;
use base64::prelude::*;
use http::{HeaderValue, Uri, header};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use percent_encoding::percent_decode_str;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::COMPONENT;
use super::connection::flatten;

const SOCKS_PORT: u16 = 1080;

/// The client's connections are driven by the runtime that this is called on.
pub fn client(mut config: Config) -> anyhow::Result<Client> {
    // kube's own retry would repeat a POST for minutes, long after the decision behind it has lapsed.
    config.default_retry = false;
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(COMPONENT)));
    let Some(url) = config.proxy_url.take() else { return config.try_into().map_err(flatten) };
    let proxy = Proxy::new(&url)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let address = proxy.address.clone();
    let client = if proxy.is_socks {
        let mut socks = SocksV5::new(proxy.address, tcp);
        if let Some((user, password)) = proxy.login {
            socks = socks.with_auth(user, password);
        }
        let socks = socks.map_err(move |error| blame(&address, &error));
        config.rustls_https_connector_with_connector(socks).and_then(|connector| over(connector, &config))
    } else {
        // As in Go, an https:// proxy is checked against the server's authorities, but under its own name.
        let mut to_proxy = config.clone();
        to_proxy.tls_server_name = None;
        let tls = to_proxy.rustls_https_connector_with_connector(tcp).map_err(flatten)?;
        let mut tunnel = Tunnel::new(proxy.address, tls);
        if let Some((user, password)) = proxy.login {
            tunnel = tunnel.with_auth(basic_auth(&user, &password));
        }
        let tunnel = tunnel.map_err(move |error| blame(&address, &error));
        config.rustls_https_connector_with_connector(tunnel).and_then(|connector| over(connector, &config))
    };
    client.map_err(flatten)
}

pub fn basic_auth(user: &str, password: &str) -> HeaderValue {
    let value = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
    let mut value = HeaderValue::try_from(value).expect("base64 is valid in a header");
    value.set_sensitive(true);
    value
}

struct Proxy {
    is_socks: bool,
    /// Without the login, so it may be shown.
    address: Uri,
    login: Option<(String, String)>,
}

impl Proxy {
    fn new(url: &Uri) -> anyhow::Result<Self> {
        let (scheme, authority) = url.scheme_str().zip(url.authority()).context("the proxy's URL has no host")?;
        let is_socks = scheme.starts_with("socks");
        let port = authority.port_u16().or(is_socks.then_some(SOCKS_PORT));
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = authority.as_str().rsplit_once('@').map(|(login, _)| login.split_once(':').unwrap_or((login, "")));
        Ok(Self {
            is_socks,
            address: format!("{scheme}://{}{port}", authority.host()).parse()?,
            login: login.map(|(user, password)| (decoded(user), decoded(password))),
        })
    }
}

/// Without the proxy's name, "connection refused" would read as the API server's answer.
fn blame(proxy: &Uri, error: &(dyn Error + 'static)) -> BoxError {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    format!("through the proxy {proxy}: {cause}").into()
}

fn over(connector: impl Connect + Clone + Send + Sync + 'static, config: &Config) -> kube::Result<Client> {
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(builder.pool_timer(TokioTimer::new()).build::<_, Body>(connector));
    Ok(Client::new(service, &config.default_namespace))
}
