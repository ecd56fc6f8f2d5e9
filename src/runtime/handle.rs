//! The core behind its one lock, with a clock and somewhere for its effects to go.

use std::sync::Arc;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::scheduling::model::{Map, PodInfo, Text, Time, Uid};
use crate::scheduling::{CallId, Core, Effect, Event, Settings, Verdict};

/// A wait for the lock that is longer than any ordinary step.
const LONG_WAIT: Duration = Duration::from_millis(100);

const BIND_POLL: Duration = Duration::from_millis(20);

pub struct CoreHandle {
    state: Mutex<State>,
    /// Unbounded, because the core must never wait. It asks for at most one write of a kind per pod or gang at a time.
    outbox: mpsc::UnboundedSender<Effect>,
    /// The wall clock is read once, so that a later step in it moves no deadline.
    epoch: (Time, Instant),
    rearm: Notify,
    /// Signalled after every step of the core.
    stepped: Notify,
    synced: watch::Sender<bool>,
}

struct State {
    core: Core,
    calls: Map<CallId, oneshot::Sender<Result<(), String>>>,
    last_call: u64,
    /// The pods of open filter calls, each with its Binding if the core has asked for it meanwhile.
    in_filter: Map<Uid, Option<Effect>>,
    /// The deadline that the timer task sleeps toward.
    armed: Option<Time>,
}

impl CoreHandle {
    pub fn new(settings: Settings) -> (Self, mpsc::UnboundedReceiver<Effect>) {
        let (outbox, effects) = mpsc::unbounded_channel();
        let state = State {
            core: Core::new(settings),
            calls: Map::default(),
            last_call: 0,
            in_filter: Map::default(),
            armed: None,
        };
        let handle = Self {
            state: Mutex::new(state),
            outbox,
            epoch: (Utc::now(), Instant::now()),
            rearm: Notify::new(),
            stepped: Notify::new(),
            synced: watch::Sender::new(false),
        };
        (handle, effects)
    }

    pub fn now(&self) -> Time {
        self.epoch.0 + TimeDelta::from_std(self.epoch.1.elapsed()).unwrap_or_default()
    }

    /// Behind a long step, the thread hands its other tasks to a new one, so that listeners and requests go on.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.try_lock_for(LONG_WAIT).unwrap_or_else(|| block_in_place(|| self.state.lock()))
    }

    /// Reads the core on another thread, for a caller that must not wait for it. `None` if there is no answer in time.
    pub async fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: Instant,
        question: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Option<T> {
        let handle = self.clone();
        let answer = spawn_blocking(move || Some(question(&handle.state.try_lock_until(deadline.into_std())?.core)));
        timeout_at(deadline, answer).await.ok()?.ok()?
    }

    /// Runs `action` on the core, and passes on whatever effects it had.
    pub fn with<T>(&self, action: impl FnOnce(&mut Core, Time) -> T) -> T {
        let mut state = self.lock();
        let result = action(&mut state.core, self.now());
        for effect in state.core.take_effects() {
            // A receiver that has gone belongs to a caller that hung up, or to a term of leadership that has ended.
            match effect {
                Effect::Reply { call, result } => {
                    if let Some(caller) = state.calls.remove(&call) {
                        let _ = caller.send(result);
                    }
                }
                Effect::Bind { ref pod, .. } if matches!(state.in_filter.get(&pod.uid), Some(None)) => {
                    state.in_filter.insert(pod.uid.clone(), Some(effect));
                }
                other => {
                    let _ = self.outbox.send(other);
                }
            }
        }
        if state.core.next_deadline().is_some_and(|next| state.armed.is_none_or(|armed| next < armed)) {
            state.armed = state.core.next_deadline();
            self.rearm.notify_one();
        }
        if state.core.is_synced() && !self.is_synced() {
            self.synced.send_replace(true);
        }
        result
    }

    pub fn submit(&self, events: Vec<Event>) {
        if !events.is_empty() {
            self.submit_latest(|| events);
        }
    }

    /// Submits events that are made only once the core is free to take them.
    pub fn submit_latest(&self, events: impl FnOnce() -> Vec<Event>) {
        self.with(|core, now| core.handle(events(), now));
        self.stepped.notify_waiters();
    }

    pub fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    pub async fn until_synced(&self) {
        drop(self.synced.subscribe().wait_for(|synced| *synced).await);
    }

    /// Waits while Bindings are under way, for at most `longest`. Returns how long it has waited.
    pub async fn give_way_to_binds(&self, longest: Duration) -> Duration {
        let (began, mut waited) = (Instant::now(), Duration::ZERO);
        while waited < longest && self.with(|core, _| core.views().is_committing()) {
            sleep(BIND_POLL).await;
            waited = began.elapsed();
        }
        waited
    }

    /// Calls the core at each of its deadlines, for ever.
    pub async fn keep_time(&self) {
        loop {
            self.with(|core, now| core.handle([], now));
            let armed = {
                let mut state = self.lock();
                state.armed = state.core.next_deadline();
                state.armed
            };
            let wait = armed.map_or(TimeDelta::hours(1), |at| at - self.now());
            tokio::select! {
                () = sleep(wait.to_std().unwrap_or_default()) => {}
                () = self.rearm.notified() => {}
            }
        }
    }

    pub async fn filter(&self, pod: &PodInfo, offered: &[&str]) -> Verdict {
        let uid = &pod.id.uid;
        self.lock().in_filter.entry(uid.clone()).or_default();
        let _open = OpenFilter { handle: self, pod: uid };
        let verdict = self.filter_when_ready(pod, offered).await;
        self.pause(uid).await;
        verdict
    }

    /// Keeps kube-scheduler waiting while Muster is binding or nominating the pods that it would try next.
    ///
    /// Filtering those pods would take CPU from the API server. And each one that Muster binds while kube-scheduler is
    /// trying it costs a `FailedScheduling` event, a false `PodScheduled` condition and the write that repairs it.
    async fn pause(&self, pod: &Uid) {
        let began = Instant::now();
        loop {
            let stepped = self.stepped.notified();
            let limit = {
                let state = self.lock();
                state.core.pause_for(pod, matches!(state.in_filter.get(pod), Some(Some(_))))
            };
            let Some(limit) = limit.filter(|limit| began.elapsed() < *limit) else { return };
            drop(timeout_at(began + limit, stepped).await);
        }
    }

    async fn filter_when_ready(&self, pod: &PodInfo, offered: &[&str]) -> Verdict {
        loop {
            let stepped = self.stepped.notified();
            let decided = self.with(|core, now| match core.worth_waiting(pod, now) {
                Some(until) => Err((until - now).to_std().unwrap_or_default()),
                None => Ok(core.filter(pod, offered, now)),
            });
            match decided {
                Ok(verdict) => return verdict,
                Err(wait) => {
                    let _ = timeout(wait, stepped).await;
                }
            }
        }
    }

    /// Resolves once the pod is bound or turned down. Dropping the future tells the core that the caller hung up.
    pub async fn bind(&self, pod: Uid, node: Text) -> Result<(), String> {
        let (answer, answered) = oneshot::channel();
        let call = {
            let mut state = self.lock();
            state.last_call += 1;
            let call = CallId(state.last_call);
            state.calls.insert(call, answer);
            call
        };
        let _open = OpenCall { handle: self, call, pod: pod.clone() };
        self.submit(vec![Event::BindCall { call, pod, node }]);
        answered.await.unwrap_or_else(|_| Err("this Muster has stopped leading".to_owned()))
    }

    /// Turns down every open bind call, at the end of a term.
    pub fn dismiss_callers(&self) {
        self.lock().calls.clear();
    }
}

struct OpenFilter<'a> {
    handle: &'a CoreHandle,
    pod: &'a Uid,
}

impl Drop for OpenFilter<'_> {
    /// kube-scheduler assumes the pod as soon as it has the answer, well before this Binding can show in its watch.
    fn drop(&mut self) {
        if let Some(Some(bind)) = self.handle.lock().in_filter.remove(self.pod) {
            drop(self.handle.outbox.send(bind));
        }
    }
}

struct OpenCall<'a> {
    handle: &'a CoreHandle,
    call: CallId,
    pod: Uid,
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let unanswered = self.handle.lock().calls.remove(&self.call).is_some();
        if unanswered {
            self.handle.submit(vec![Event::HungUp { call: self.call, pod: self.pod.clone() }]);
        }
    }
}
