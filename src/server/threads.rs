//! The threads that may wait for the core.
//!
//! A step of the core runs on the thread that asked for it, which is what makes a filter call or a watch event cheap.
//! So whatever uses the core gets a runtime of its own, and the Lease, the probes, the webhooks and the signals stay on
//! the process's first one. From there the core is reached only by `CoreHandle::ask`.

use std::num::NonZero;

use anyhow::Context;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

pub struct SchedulingThreads(Option<Runtime>);

impl SchedulingThreads {
    pub fn start() -> anyhow::Result<Self> {
        // With one worker, a long step would leave none to accept connections or read answers.
        let workers = std::thread::available_parallelism().map_or(1, NonZero::get).max(2);
        let runtime =
            Builder::new_multi_thread().worker_threads(workers).thread_name("scheduling").enable_all().build();
        Ok(Self(Some(runtime.context("cannot start the scheduler's threads")?)))
    }

    pub fn handle(&self) -> &Handle {
        self.0.as_ref().expect("the runtime is taken only by `drop`").handle()
    }

    /// Starts `task`, which is stopped when the result is dropped.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.handle().spawn(task))
    }
}

impl Drop for SchedulingThreads {
    /// Waits for no thread, since one may be stuck.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
