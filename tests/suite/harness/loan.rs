//! One test's use of a control plane from the pool.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use muster::sandbox::{Cluster, Kubelet, Objects};

use super::pool::{ControlPlane, Pool};

/// A [`Cluster`] with a client, a kubelet and a folder that are this test's alone.
///
/// Dropping it gives the control plane back, unless the test is failing or has had the means to stop its processes.
pub struct Loan {
    kubelet: Option<Kubelet>,
    client: Client,
    objects: Objects,
    dir: PathBuf,
    pool: Pool,
    reusable: bool,
    /// `None` only during the drop.
    plane: Option<ControlPlane>,
}

impl Loan {
    pub(super) async fn new(pool: Pool, plane: ControlPlane, kubelet: bool) -> Self {
        let client = connect(plane.cluster.kubeconfig()).await;
        let dir = plane.cluster.dir().join(plane.cluster.unique("test"));
        std::fs::create_dir(&dir).unwrap();
        let kubelet = kubelet.then(|| Kubelet::start(client.clone()));
        Self { kubelet, objects: Objects::new(client.clone()), client, dir, pool, reusable: true, plane: Some(plane) }
    }

    /// An admin client that does not retry.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    pub fn kubelet(&self) -> Option<&Kubelet> {
        self.kubelet.as_ref()
    }

    /// A folder for the test's files. It starts empty.
    pub fn dir(&self) -> &Path {
        &self.dir
    }
}

impl Deref for Loan {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.plane.as_ref().unwrap().cluster
    }
}

impl DerefMut for Loan {
    fn deref_mut(&mut self) -> &mut Cluster {
        self.reusable = false;
        &mut self.plane.as_mut().unwrap().cluster
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.kubelet = None;
        if self.reusable && !std::thread::panicking() {
            self.pool.take_back(self.plane.take().unwrap());
        }
    }
}

/// A client that does not retry. Tests cannot share one, because a connection dies with the runtime that opened it.
pub async fn connect(kubeconfig: &Path) -> Client {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    // A proxy from the environment cannot reach our loopback.
    (config.default_retry, config.proxy_url) = (false, None);
    Client::try_from(config).unwrap()
}
