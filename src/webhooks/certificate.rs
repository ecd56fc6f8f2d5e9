//! The webhooks' certificate, which the replicas share through a Secret.
//!
//! Each certificate has an authority of its own, whose key is thrown away. The bundle that the API server trusts also
//! holds the authority before, so replicas need not change over at the same moment.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::prelude::*;
use chrono::{Datelike, TimeDelta, Utc};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tracing::info;

use crate::k8s::{Api, ApiError, Resource};
use crate::scheduling::model::Time;

const LIFETIME: TimeDelta = TimeDelta::days(365);

/// A certificate with less than this left is replaced.
const MARGIN: TimeDelta = TimeDelta::days(90);

const PEM_END: &str = "-----END CERTIFICATE-----\n";

/// All in PEM.
#[derive(Clone, PartialEq)]
pub struct Certificate {
    leaf: String,
    key: String,
    /// The leaf's authority first.
    pub bundle: String,
}

/// The certificate in the Secret, after replacing it if it is absent, damaged, for another host or near its end.
pub async fn obtain(api: &Api, name: &str, host: &str, serving: Option<&Certificate>) -> Result<Certificate, ApiError> {
    let namespace = Some(api.client().default_namespace());
    let path = Resource::SECRET.object(namespace, name);
    let secret = api.get_json("webhooks", &path).await?;
    let stored = secret.as_ref().and_then(Certificate::read);
    let now = Utc::now();
    let fault = match stored.as_ref().context("there is none").and_then(|it| it.check(host, now + MARGIN).map(|()| it))
    {
        Ok(stored) => return Ok(stored.clone()),
        Err(fault) => fault,
    };
    let unissued = |error| ApiError::Status { code: 400, message: format!("no certificate for {host:?}: {error}") };
    let mut new = Certificate::issue(host, now).map_err(unissued)?;
    let earlier = stored.iter().chain(serving).filter(|it| it.server_config().is_ok());
    for authority in earlier.filter_map(|it| it.bundle.split_inclusive(PEM_END).next()) {
        if CertificateDer::from_pem_slice(authority.as_bytes()).is_ok() && !new.bundle.contains(authority) {
            new.bundle += authority;
        }
    }
    match secret {
        Some(mut secret) => {
            secret["data"] = new.data();
            api.put("webhooks", &path, &secret).await?
        }
        None => {
            let secret = json!({ "metadata": { "name": name }, "type": "kubernetes.io/tls", "data": new.data() });
            api.post("webhooks", &Resource::SECRET.collection(namespace), &secret).await?
        }
    };
    info!(host, earlier = %fault, "issued a webhook certificate");
    Ok(new)
}

impl Certificate {
    fn issue(host: &str, now: Time) -> Result<Self, rcgen::Error> {
        let day = |time: Time| rcgen::date_time_ymd(time.year(), time.month() as u8, time.day() as u8);
        let params = |hosts: Vec<String>, name: &str| {
            let mut params = CertificateParams::new(hosts)?;
            params.distinguished_name.push(DnType::CommonName, name);
            // From yesterday, in case the API server's clock is behind.
            params.not_before = day(now - TimeDelta::days(1));
            params.not_after = day(now + LIFETIME);
            Ok::<_, rcgen::Error>(params)
        };
        let mut authority = params(Vec::new(), &format!("muster-webhooks-{:08x}", rand::random::<u32>()))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let mut leaf = params(vec![host.to_owned()], "muster-webhooks")?;
        leaf.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        let key = KeyPair::generate()?;
        Ok(Self { leaf: leaf.signed_by(&key, &authority)?.pem(), key: key.serialize_pem(), bundle: authority.pem() })
    }

    fn read(secret: &Value) -> Option<Self> {
        let field = |key: &str| String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok();
        Some(Self { leaf: field("tls.crt")?, key: field("tls.key")?, bundle: field("ca.crt")? })
    }

    fn data(&self) -> Value {
        let [leaf, key, bundle] = [&self.leaf, &self.key, &self.bundle].map(|pem| BASE64_STANDARD.encode(pem));
        json!({ "tls.crt": leaf, "tls.key": key, "ca.crt": bundle })
    }

    /// Whether a client that trusts the bundle would accept this for `host` at that time.
    fn check(&self, host: &str, at: Time) -> anyhow::Result<()> {
        self.server_config()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(self.bundle.as_bytes()).flatten());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
        let at = UnixTime::since_unix_epoch(Duration::from_secs(at.timestamp().unsigned_abs()));
        let leaf = CertificateDer::from_pem_slice(self.leaf.as_bytes())?;
        verifier.verify_server_cert(&leaf, &[], &ServerName::try_from(host)?, &[], at)?;
        Ok(())
    }

    pub fn server_config(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let leaf = CertificateDer::from_pem_slice(self.leaf.as_bytes())?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![leaf], PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config.into())
    }
}

fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring is the provider that the Kubernetes client uses")]
    rustls::crypto::ring::default_provider().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_good_for_its_own_host_and_key_until_it_ends() {
        let now = Utc::now();
        let [one, other] = ["hooks.team.svc", "127.0.0.1"].map(|host| Certificate::issue(host, now).unwrap());
        one.check("hooks.team.svc", now + MARGIN).unwrap();
        other.check("127.0.0.1", now).unwrap();
        assert!(one.check("hooks.other.svc", now).is_err());
        assert!(one.check("hooks.team.svc", now + LIFETIME + TimeDelta::days(1)).is_err());
        assert!(Certificate { key: other.key, ..one.clone() }.check("hooks.team.svc", now).is_err());
        assert!(Certificate { bundle: other.bundle, ..one }.check("hooks.team.svc", now).is_err());
    }
}
