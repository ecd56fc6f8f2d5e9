//! HTTP and SOCKS proxies, from the environment and from the kubeconfig.

use std::sync::{Arc, Mutex};

use base64::prelude::*;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// A name that only a [`Relay`] can reach.
pub const HIDDEN: &str = "cluster.invalid";

/// An HTTP and SOCKS 5 proxy that leads to one address, whatever it is asked for.
pub struct Relay {
    pub address: String,
    /// Each as `PROTOCOL LOGIN HOST`.
    asked: Arc<Mutex<Vec<String>>>,
    _server: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(upstream: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, asked) = (listener.local_addr().unwrap().to_string(), Arc::new(Mutex::new(Vec::new())));
        let record = asked.clone();
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut stream, record, upstream) = (BufReader::new(stream), record.clone(), upstream.clone());
                tokio::spawn(async move {
                    let is_socks = stream.fill_buf().await?.starts_with(&[5]);
                    let request = if is_socks { socks(&mut stream).await? } else { connect(&mut stream).await? };
                    record.lock().unwrap().push(request);
                    tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(upstream).await?).await
                });
            }
        });
        Self { address, asked, _server: AbortOnDropHandle::new(server) }
    }

    async fn to_api_server(world: &World) -> Self {
        let config = read(world.cluster.kubeconfig());
        Self::to(config["clusters"][0]["cluster"]["server"].as_str().unwrap().replace("https://", "")).await
    }

    /// What it has been asked since the last call, without repeats.
    pub fn take(&self) -> Vec<String> {
        let mut asked = std::mem::take(&mut *self.asked.lock().unwrap());
        asked.dedup();
        asked
    }
}

async fn connect(stream: &mut BufReader<TcpStream>) -> std::io::Result<String> {
    let mut head = String::new();
    while stream.read_line(&mut head).await? > 2 {}
    let login = head.lines().find_map(|line| line.strip_prefix("Proxy-Authorization: Basic "));
    let login = login.map_or(b"-".to_vec(), |login| BASE64_STANDARD.decode(login).unwrap());
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(format!("http {} {}", String::from_utf8_lossy(&login), head.split([' ', ':']).nth(1).unwrap()))
}

async fn socks(stream: &mut BufReader<TcpStream>) -> std::io::Result<String> {
    const PASSWORD: u8 = 2;
    stream.read_u8().await?;
    let has_login = counted(stream).await?.contains(char::from(PASSWORD));
    stream.write_all(&[5, if has_login { PASSWORD } else { 0 }]).await?;
    let mut login = "-".to_owned();
    if has_login {
        stream.read_u8().await?;
        login = format!("{}:{}", counted(stream).await?, counted(stream).await?);
        stream.write_all(&[1, 0]).await?;
    }
    assert_eq!(stream.read_u32().await?.to_be_bytes(), [5, 1, 0, 3], "a connection to a name");
    let host = counted(stream).await?;
    stream.read_u16().await?;
    stream.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).await?;
    Ok(format!("socks {login} {host}"))
}

/// A length, and that many bytes.
async fn counted(stream: &mut BufReader<TcpStream>) -> std::io::Result<String> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(String::from_utf8(bytes).unwrap())
}

fn hidden_cluster(world: &World, proxy_url: Option<String>) -> PathBuf {
    let cluster =
        json!({"server": format!("https://{HIDDEN}"), "tls-server-name": "localhost", "proxy-url": proxy_url});
    edited(world, world.cluster.kubeconfig(), |config| {
        json_patch::merge(&mut config["clusters"][0]["cluster"], &cluster)
    })
}

#[tokio::test]
async fn the_environments_proxy_leads_to_the_cluster() {
    let world = start().await;
    let (relay, kubeconfig) = (Relay::to_api_server(&world).await, hidden_cluster(&world, None));
    for (variable, start, asked) in [
        ("HTTPS_PROXY", "http://", "http -"),
        ("https_proxy", "", "http -"),
        ("HTTPS_PROXY", "http://me:p%40ss@", "http me:p@ss"),
        ("HTTPS_PROXY", "socks5://", "socks -"),
    ] {
        let url = format!("{start}{}", relay.address);
        succeeds(snapshot(&kubeconfig, &[(variable, &url), ("NO_PROXY", "other.invalid, 10.0.0.0/8,")], &[]).await);
        assert_eq!(relay.take(), [format!("{asked} {HIDDEN}")]);
    }
}

#[tokio::test]
async fn the_environments_proxy_is_not_used_for_loopback() {
    let world = start().await;
    let relay = Relay::to_api_server(&world).await;
    succeeds(snapshot(world.cluster.kubeconfig(), &[("HTTPS_PROXY", &relay.address)], &[]).await);
    assert!(relay.take().is_empty());
}

#[tokio::test]
async fn a_proxy_url_counts_whatever_the_environment_says() {
    let world = start().await;
    let (relay, other) = (Relay::to_api_server(&world).await, Relay::to_api_server(&world).await);
    for (start, asked) in [("http://", "http -"), ("socks5://", "socks -"), ("socks5://me:p%40ss@", "socks me:p@ss")] {
        let kubeconfig = hidden_cluster(&world, Some(format!("{start}{}", relay.address)));
        succeeds(snapshot(&kubeconfig, &[("HTTPS_PROXY", &other.address), ("NO_PROXY", "*")], &[]).await);
        assert_eq!(relay.take(), [format!("{asked} {HIDDEN}")]);
    }
    assert!(other.take().is_empty());
}

#[tokio::test]
async fn a_server_leads_through_a_proxy() {
    let world = start().await;
    let relay = Relay::to_api_server(&world).await;
    let kubeconfig = hidden_cluster(&world, Some(format!("socks5://{}", relay.address)));
    muster::sandbox::Muster::start(&world.cluster, Path::new(MUSTER), &kubeconfig, &[]).await.unwrap();
}

#[tokio::test]
async fn a_proxy_that_is_down_is_named_without_its_password() {
    let world = start().await;
    let unused = muster::sandbox::loopback::Port::claim().unwrap();
    let kubeconfig = hidden_cluster(&world, Some(format!("http://me:secret@{}", unused.address())));
    let complaint = fails(snapshot(&kubeconfig, &[], &[]).await, &format!("through the proxy {}", unused.url()));
    assert!(!complaint.contains("secret"), "{complaint}");
}
