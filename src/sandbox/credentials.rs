//! The keys, the admin token and the kubeconfig of one cluster, made fresh for it.
//!
//! Elliptic-curve keys take microseconds. Left to itself, the API server spends a good part of its start on RSA.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

pub struct Credentials {
    pub serving_cert: PathBuf,
    pub serving_key: PathBuf,
    pub signing_key: PathBuf,
    pub verifying_key: PathBuf,
    pub tokens: PathBuf,
    pub admin_token: String,
    authority: String,
}

impl Credentials {
    pub fn create(dir: &Path) -> anyhow::Result<Self> {
        let write = |name: &str, text: String| fs::write(dir.join(name), text).map(|()| dir.join(name));

        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "muster-sandbox");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let serving_key = KeyPair::generate()?;
        let serving = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        let signing_key = KeyPair::generate()?;
        let admin_token = hex::encode(rand::random::<[u8; 24]>());

        Ok(Self {
            serving_cert: write("apiserver.crt", serving.signed_by(&serving_key, &authority)?.pem())?,
            serving_key: write("apiserver.key", serving_key.serialize_pem())?,
            signing_key: write("service-accounts.key", signing_key.serialize_pem())?,
            verifying_key: write("service-accounts.pub", signing_key.public_key_pem())?,
            tokens: write("tokens.csv", format!("{admin_token},admin,admin,system:masters\n"))?,
            admin_token,
            authority: BASE64_STANDARD.encode(authority.pem()),
        })
    }

    pub fn kubeconfig(&self, server: SocketAddr, token: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "clusters": [{
                "name": "sandbox",
                "cluster": {"server": format!("https://{server}"), "certificate-authority-data": self.authority},
            }],
        })
    }
}
