//! The webhook flags of `muster serve`, and where they say that the API server finds Muster.

use std::net::SocketAddr;

use http::Uri;
use rustls::pki_types::ServerName;
use serde_json::{Value, json};

use crate::k8s::syntax::is_object_name;

const DEFAULT_NAME: &str = "muster-webhooks";

#[derive(clap::Args, Clone)]
#[group(skip)]
pub struct Options {
    /// Serve the admission webhooks here, and register them. They are off unless this is given
    #[arg(long, value_name = "ADDR")]
    pub webhook_listen: Option<SocketAddr>,
    /// Where the API server reaches --webhook-listen, when Muster runs outside the cluster
    #[arg(long, value_name = "URL", value_parser = origin, requires = "webhook_listen")]
    webhook_url: Option<Uri>,
    /// The Service, in the current namespace, that leads to --webhook-listen. The port is 443 unless given
    #[arg(long, default_value = DEFAULT_NAME, value_name = "NAME[:PORT]", value_parser = service)]
    #[arg(conflicts_with = "webhook_url")]
    webhook_service: (String, u16),
    /// The name of the two webhook configurations, and of the Secret in the current namespace that has their certificate
    #[arg(long, default_value = DEFAULT_NAME, value_name = "NAME", value_parser = name)]
    pub webhook_name: String,
}

fn origin(text: &str) -> Result<Uri, &'static str> {
    let is_origin = |url: &Uri| {
        url.scheme_str() == Some("https")
            && ServerName::try_from(host_of(url)).is_ok()
            && url.path_and_query().is_none_or(|rest| rest == "/")
            && !text.contains(['@', '#'])
    };
    text.parse().ok().filter(is_origin).ok_or("expected https://HOST:PORT, with no path")
}

fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn service(text: &str) -> Result<(String, u16), &'static str> {
    let (service, port) = text.split_once(':').unwrap_or((text, "443"));
    Ok((name(service)?, port.parse().ok().filter(|port| *port > 0).ok_or("the port is not from 1 to 65535")?))
}

fn name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.to_owned()).ok_or("a name has only lower case, digits, - and .")
}

pub enum Endpoint<'a> {
    Url(&'a Uri),
    Service { namespace: &'a str, name: &'a str, port: u16 },
}

impl Options {
    pub(super) fn endpoint<'a>(&'a self, namespace: &'a str) -> Endpoint<'a> {
        let (name, port) = &self.webhook_service;
        self.webhook_url.as_ref().map_or(Endpoint::Service { namespace, name, port: *port }, Endpoint::Url)
    }
}

impl Endpoint<'_> {
    /// The name that the API server expects in the certificate.
    pub fn host(&self) -> String {
        match self {
            Self::Url(url) => host_of(url).to_owned(),
            Self::Service { namespace, name, .. } => format!("{name}.{namespace}.svc"),
        }
    }

    pub fn client_config(&self, path: &str) -> Value {
        match self {
            Self::Url(url) => json!({ "url": format!("{}{path}", url.to_string().trim_end_matches('/')) }),
            Self::Service { namespace, name, port } => {
                json!({ "service": { "namespace": namespace, "name": name, "port": port, "path": path } })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_https_and_has_no_path() {
        for (text, host) in [("https://127.0.0.1:9443", "127.0.0.1"), ("https://[::1]/", "::1"), ("https://a.b", "a.b")]
        {
            assert_eq!(Endpoint::Url(&origin(text).unwrap()).host(), host);
        }
        for text in ["", "a.b:9443", "http://a.b", "https://a.b/hooks", "https://a.b?c", "https://me@a.b", "https://"] {
            assert!(origin(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_service_has_a_name_and_perhaps_a_port() {
        assert_eq!(service("hooks"), Ok(("hooks".into(), 443)));
        assert_eq!(service("hooks:9443"), Ok(("hooks".into(), 9443)));
        for text in ["", "Hooks", "hooks:", "hooks:0", "hooks:https", "team/hooks"] {
            assert!(service(text).is_err(), "{text}");
        }
    }
}
