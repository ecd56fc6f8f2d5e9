//! Control planes that tests take turns on, because starting one costs more than most tests do.
//!
//! Only etcd, the API server and the controllers are shared. Nothing stops the idle ones when the test binary ends:
//! like every [`Cluster`], they die with their owner and take their folders along.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex};

use muster::sandbox::{Cluster, Options};
use tokio::runtime::{Builder, Runtime};

use super::sweep::Broom;
use super::{Loan, must};

/// A cluster's own client works only while the runtime that made it does, and a test's runtime ends with the test.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

pub(super) struct ControlPlane {
    pub cluster: Cluster,
    options: Options,
    broom: Broom,
}

impl ControlPlane {
    async fn start(options: Options) -> Self {
        let start = async {
            // Each loan has a kubelet of its own, so that no test inherits another's holds.
            let cluster = Cluster::start(Options { kubelet: false, ..options.clone() }).await?;
            anyhow::Ok(Self { broom: Broom::new(cluster.client()).await?, cluster, options })
        };
        must(RUNTIME.spawn(start).await.unwrap())
    }

    /// An idle control plane's timers and watches would take a tenth of a core from the tests that run.
    fn pause(&mut self) {
        self.cluster.processes().for_each(|process| process.signal(libc::SIGSTOP));
    }

    fn resume(&mut self) {
        self.cluster.processes().for_each(|process| process.signal(libc::SIGCONT));
    }

    fn suits(&self, wanted: &Options) -> bool {
        let Options { binaries, controllers, kubelet: _, crds, api_server_args, feature_gates } = &self.options;
        binaries.api_server() == wanted.binaries.api_server()
            && (controllers, crds, api_server_args) == (&wanted.controllers, &wanted.crds, &wanted.api_server_args)
            && *feature_gates == wanted.feature_gates
    }
}

/// The idle control planes, paused, the longest idle first.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<VecDeque<ControlPlane>>>);

impl Pool {
    /// The pool of every [`super::World`].
    pub(super) fn shared() -> &'static Self {
        static SHARED: LazyLock<Pool> = LazyLock::new(Pool::default);
        &SHARED
    }

    /// An idle control plane with these options, emptied, or else a new one.
    pub async fn lend(&self, options: Options) -> Loan {
        while let Some(mut plane) = self.take(&options) {
            plane.resume();
            match plane.broom.empty(&mut plane.cluster).await {
                Ok(()) => return Loan::new(self.clone(), plane, options.kubelet).await,
                // What an earlier test did is no reason for this one to fail.
                Err(error) => eprintln!("not reusing {}: {error:#}", plane.cluster.dir().display()),
            }
        }
        let kubelet = options.kubelet;
        Loan::new(self.clone(), ControlPlane::start(options).await, kubelet).await
    }

    fn take(&self, options: &Options) -> Option<ControlPlane> {
        let mut idle = self.0.lock().unwrap();
        let latest = idle.iter().rposition(|plane| plane.suits(options))?;
        idle.remove(latest)
    }

    /// A paused control plane still uses memory, so the pool keeps two for each core, and a few for rarer options.
    pub(super) fn take_back(&self, mut plane: ControlPlane) {
        let most = 2 * std::thread::available_parallelism().map_or(1, NonZero::get) + 4;
        plane.pause();
        let mut idle = self.0.lock().unwrap();
        idle.push_back(plane);
        let surplus = if idle.len() > most { idle.pop_front() } else { None };
        // Stopping a control plane takes a while, so the lock goes first.
        drop(idle);
        drop(surplus);
    }
}
