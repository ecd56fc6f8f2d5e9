//! The engine's I/O: watches that say which workload needs a pass, and the passes themselves.
//!
//! A pass reads the workload and its PodGroup from the API server, so the record that it builds on is never stale and
//! no spec is kept in memory. Pods and the other objects come from slim caches.

mod cache;
mod events;
mod gate;
mod group;
mod heartbeats;
mod leftovers;
mod memo;
mod provide;
mod queue;
mod reconcile;
mod suspension;
mod watch;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use anyhow::Context as _;
use futures::{StreamExt, stream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::cache::{Cache, Stub};
use self::queue::{Key, Queue};
use super::engine::member::Member;
use super::engine::quota::Headroom;
use super::{KINDS, Options, flapp, pairing};
use crate::k8s::Api;
use crate::runtime::CoreHandle;

/// How many workloads are worked on at once.
const PASSES: usize = 8;
/// How many writes one pass has in flight.
const WRITES: usize = 8;

struct Context {
    api: Api,
    /// The scheduling core, which is asked only whether to gate.
    core: Arc<CoreHandle>,
    options: Options,
    dialer: pairing::Dialer,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    queue: Queue,
    pods: Cache<Member>,
    /// By kind.
    objects: HashMap<&'static str, Cache<Stub>>,
    /// By kind, once it has been looked for: the UID of its CRD, if the kind is Muster's to run.
    crds: HashMap<&'static str, Option<String>>,
    /// By namespace and UID.
    quotas: HashMap<String, HashMap<String, Headroom>>,
    knows_quotas: bool,
    /// By namespace: held while a gang checks quota and takes it.
    quota_locks: HashMap<String, Weak<tokio::sync::Mutex<()>>>,
}

/// Runs workloads until something fatal happens. Dropping the future stops all that it started.
pub async fn run(api: Api, core: Arc<CoreHandle>, options: Options) -> anyhow::Error {
    let Err(error) = try_run(api, core, options).await;
    error
}

async fn try_run(api: Api, core: Arc<CoreHandle>, mut options: Options) -> anyhow::Result<Infallible> {
    if options.pairing_listen.is_some() && options.pairing_namespaces.is_empty() {
        options.pairing_namespaces.push(api.client().default_namespace().to_owned());
    }
    let tls = pairing::Tls::load(&options)?;
    let dialer = pairing::Dialer::new(tls.clone());
    let context = Arc::new(Context { api, core, options, dialer, state: Mutex::default(), changed: Notify::new() });

    let mut tasks = JoinSet::new();
    if let Some(address) = context.options.pairing_listen {
        let shared = context.clone();
        let is_open = move || shared.serves(flapp::KIND.resource.kind);
        tasks.spawn(pairing::serve(address, tls, context.api.clone(), context.options.clone(), is_open));
    }
    watch::start(&context, &mut tasks);
    tasks.spawn(work(context));
    tasks.join_next().await.expect("tasks were spawned").context("a workload task panicked")?
}

async fn work(context: Arc<Context>) -> anyhow::Result<Infallible> {
    context.core.until_synced().await;
    let mut passes = JoinSet::new();
    loop {
        let alarm = {
            let mut state = context.state();
            state.queue.ring(Instant::now());
            while passes.len() < PASSES
                && state.is_synced()
                && let Some((key, mut memo)) = state.queue.take()
            {
                let context = context.clone();
                passes.spawn(async move {
                    let next = reconcile::pass(&context, &key, &mut memo).await;
                    (key, memo, next)
                });
            }
            state.queue.alarm()
        };
        tokio::select! {
            () = context.changed.notified() => {}
            () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            Some(done) = passes.join_next() => {
                let (key, memo, next) = done.context("a workload's pass panicked")?;
                context.state().queue.finish(key, memo, next, Instant::now());
            }
        }
    }
}

impl State {
    fn is_synced(&self) -> bool {
        self.crds.len() == KINDS.len()
            && self.knows_quotas
            && self.pods.is_synced()
            && self.objects.values().all(Cache::is_synced)
    }

    fn objects(&mut self, kind: &'static str) -> &mut Cache<Stub> {
        self.objects.entry(kind).or_default()
    }
}

impl Context {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    /// Changes the state, and asks for a pass over the workloads that the change concerns.
    fn update(&self, change: impl FnOnce(&mut State) -> Vec<Key>) {
        let mut state = self.state();
        for key in change(&mut state) {
            state.queue.add(key);
        }
        self.changed.notify_one();
    }

    fn serves(&self, kind: &str) -> bool {
        self.state().crds.get(kind).is_some_and(Option::is_some)
    }

    async fn lock_quota(&self, namespace: &str) -> tokio::sync::OwnedMutexGuard<()> {
        let lock = {
            let quota_locks = &mut self.state().quota_locks;
            quota_locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = quota_locks.get(namespace).and_then(Weak::upgrade).unwrap_or_default();
            quota_locks.insert(namespace.to_owned(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

/// Runs all the writes, a few at a time, and returns the first error.
async fn write_all<E>(writes: Vec<impl Future<Output = Result<(), E>>>) -> Result<(), E> {
    stream::iter(writes).buffer_unordered(WRITES).collect::<Vec<_>>().await.into_iter().collect()
}
