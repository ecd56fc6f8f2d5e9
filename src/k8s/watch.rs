//! List, then watch, for one kind of object.
//!
//! Objects are decoded one by one, so a bad one harms only itself.
//! Whatever a relist no longer shows is reported as gone.
//!
//! A watch whose events are dropped on the way looks like a quiet one, and Kubernetes does not promise bookmarks. So
//! silence never makes a cache stale. It is checked against a new list.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use http_body_util::BodyExt;
use kube::client::Body;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, warn};

use super::client::with_query;
use super::list::Position;
use super::{Api, ApiError, Pages};
use crate::json::items;

/// The server ends each watch after this many seconds, so one that stays silent for longer is dead.
const WATCH_SECONDS: u64 = 15;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 5);

/// The longest that watches may deliver nothing before a list checks them.
const LONGEST_QUIET: Duration = Duration::from_secs(320);

/// How often to look for an optional kind that is not installed.
const ABSENT_POLL: Duration = Duration::from_secs(5);

/// How long a kind that Muster can do without must stay forbidden before its objects are forgotten. An API server that is starting
/// refuses everyone until it has read its roles.
const FORBIDDEN: Duration = Duration::from_secs(30);

/// The least time between two requests, in case something on the way ends every watch at once.
const PACE: Duration = Duration::from_millis(100);

/// Turns the objects of one kind into events of type `E`.
pub trait Decoder<E>: Send + Sync {
    type Key: Clone + Eq + Hash + Send + Sync;

    /// The object's key, its resource version, and the event that announces it.
    fn decode(&self, json: &str) -> serde_json::Result<(Self::Key, String, E)>;

    fn gone(&self, key: Self::Key) -> E;

    /// The event, if any, which says that every object has been reported, or that the kind cannot be read.
    fn listed(&self, _is_listed: bool) -> Option<E> {
        None
    }
}

/// Where a watch's news goes.
pub trait Sink: Send + Sync {
    type Event: Send;

    fn submit(&self, events: Vec<Self::Event>);

    /// A list is about to begin. The next [`Self::heard`] means that it is complete.
    fn listing(&self) {}

    /// What has been submitted is complete and current.
    fn heard(&self);

    /// It is no longer current.
    fn lost(&self) {}
}

/// When a kind that cannot be listed counts as having no objects.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Never.
    Always,
    /// If it is not installed.
    IfInstalled,
    /// Also if Muster is not allowed to read it.
    IfAllowed,
}

pub struct Watch<D, S> {
    pub decoder: D,
    /// It may end in a query with selectors.
    pub path: String,
    pub need: Need,
    pub api: Api,
    pub sink: S,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// A bookmark, an error, or an object that would not decode.
#[derive(Deserialize)]
struct Marker {
    #[serde(default)]
    metadata: Position,
    code: Option<u16>,
}

/// Each object that the sink has.
type Known<Key> = FxHashMap<Key, Seen>;

struct Seen {
    /// A hash of its resource version.
    version: u32,
    /// False from the start of a list until that has shown it. A second table would cost as much memory again.
    is_listed: bool,
}

impl Seen {
    fn at(version: &str) -> Self {
        Self { version: FxBuildHasher.hash_one(version) as u32, is_listed: true }
    }
}

/// For how long open watches have delivered nothing, and how much of that is normal for this API server.
struct Quiet {
    lasted: Duration,
    normal: Duration,
}

impl Quiet {
    fn new() -> Self {
        Self { lasted: Duration::ZERO, normal: SILENCE }
    }

    fn is_suspect(&self) -> bool {
        self.lasted >= self.normal
    }

    fn heard(&mut self, is_bookmark: bool) {
        self.lasted = Duration::ZERO;
        if is_bookmark {
            self.normal = SILENCE.max(self.normal / 2);
        }
    }

    /// Returns whether the list has shown that the watches were missing changes.
    fn listed(&mut self, differed: bool) -> bool {
        let checked = self.is_suspect();
        if checked {
            self.normal = if differed { SILENCE } else { LONGEST_QUIET.min(self.normal * 2) };
        }
        self.lasted = Duration::ZERO;
        checked && differed
    }
}

impl<D: Decoder<S::Event>, S: Sink> Watch<D, S> {
    pub async fn run(self) {
        let mut known = Known::default();
        let mut quiet = Quiet::new();
        let mut version = None;
        let mut failures = 0;
        let mut forbidden_since = None;
        loop {
            if quiet.is_suspect() {
                version = None;
            }
            let (began, watching) = (Instant::now(), version.is_some());
            let step = match &mut version {
                None => self.list(&mut known, &mut quiet).await.map(|listed| version = Some(listed)),
                Some(version) => {
                    self.follow(version, &mut known, &mut quiet).await.inspect_err(|it| self.api.count("watch", it))
                }
            };
            let Err(error) = step else {
                failures = 0;
                forbidden_since = None;
                if watching {
                    sleep_until(began + PACE).await;
                }
                continue;
            };
            let unavailable = match (self.need, error.code()) {
                (Need::Always, _) => false,
                // Authorization comes before routing, so a kind that is not installed can look forbidden.
                (Need::IfInstalled, Some(403)) => self.is_not_installed().await,
                (Need::IfAllowed, Some(403)) => {
                    known.is_empty() || forbidden_since.get_or_insert(began).elapsed() >= FORBIDDEN
                }
                (_, code) => code == Some(404),
            };
            if unavailable {
                debug!(path = self.path, %error, "kind is not available");
                self.sink.submit(Vec::from_iter(self.decoder.listed(false)));
                self.sink.submit(known.drain().map(|(key, _)| self.decoder.gone(key)).collect());
                self.sink.heard();
                version = None;
                sleep(ABSENT_POLL).await;
                continue;
            }
            self.sink.lost();
            // 410 is a version too old to resume from, and 504 one newer than the server has.
            if matches!(error.code(), Some(404 | 410 | 504)) && version.take().is_some() {
                debug!(path = self.path, %error, "listing again");
            } else {
                warn!(path = self.path, %error, "cannot watch; trying again");
            }
            sleep(Duration::from_millis(100 << failures).max(error.retry_after().unwrap_or_default())).await;
            failures = (failures + 1).min(4);
        }
    }

    /// Whether discovery, which every user may read, shows that the kind is not served.
    async fn is_not_installed(&self) -> bool {
        let collection = self.path.split('?').next().unwrap_or_default();
        let (version, plural) = collection.rsplit_once('/').unwrap_or_default();
        let served = self.api.get_json("discovery", version).await.map(Option::unwrap_or_default);
        served.is_ok_and(|served| items(&served["resources"]).iter().all(|kind| kind["name"] != plural))
    }

    async fn list(&self, known: &mut Known<D::Key>, quiet: &mut Quiet) -> Result<String, ApiError> {
        self.sink.listing();
        known.values_mut().for_each(|seen| seen.is_listed = false);
        let mut differed = false;
        let mut pages = Pages::new(&self.api, &self.path);
        while let Some(items) = pages.next_page().await? {
            let mut events = Vec::new();
            for (key, version, event) in items.into_iter().filter_map(|item| self.decode(item)) {
                // It enters `known` at once: if this list is cut short, a later one must still report its deletion.
                let seen = Seen::at(&version);
                let version = seen.version;
                differed |= known.insert(key, seen).is_none_or(|old| old.version != version);
                events.push(event);
            }
            self.sink.submit(events);
        }
        let gone = known.extract_if(|_, seen| !seen.is_listed).map(|(key, _)| self.decoder.gone(key));
        let gone: Vec<_> = gone.collect();
        differed |= !gone.is_empty();
        self.sink.submit(gone.into_iter().chain(self.decoder.listed(true)).collect());
        if quiet.listed(differed) {
            warn!(path = self.path, "a list shows changes that the watch did not; a proxy may be dropping its events");
        }
        known.shrink_to_fit();
        self.sink.heard();
        Ok(pages.resource_version())
    }

    async fn follow(&self, version: &mut String, known: &mut Known<D::Key>, quiet: &mut Quiet) -> Result<(), ApiError> {
        let silent = |_| ApiError::NoAnswer(format!("nothing heard for {SILENCE:?}"));
        let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}");
        let request = http::Request::get(with_query(&self.path, &format!("{query}&resourceVersion={version}")));
        let mut body = timeout(SILENCE, self.api.open(request.body(Body::empty()))).await.map_err(silent)??.into_body();
        let mut buffer = Vec::new();
        // A watch that is going to be refused says so at once, in its first line.
        let mut patience = Duration::from_millis(250);
        loop {
            let began = Instant::now();
            let frame = timeout(patience, body.frame()).await;
            quiet.lasted += began.elapsed();
            let frame = match frame {
                Ok(Some(frame)) => frame.map_err(ApiError::transport)?.into_data().unwrap_or_default(),
                Ok(None) => return Ok(()),
                Err(_) if patience < SILENCE => Default::default(),
                Err(elapsed) => return Err(silent(elapsed)),
            };
            patience = SILENCE;
            let whole = frame.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| buffer.len() + end + 1);
            buffer.extend_from_slice(&frame);
            let mut events = Vec::new();
            let mut lines = serde_json::Deserializer::from_slice(&buffer[..whole]).into_iter::<Line>();
            let result: Result<(), ApiError> = lines.try_for_each(|line| {
                let line = line.map_err(ApiError::unreadable)?;
                quiet.heard(line.r#type == "BOOKMARK");
                events.extend(self.read(line, version, known)?);
                Ok(())
            });
            // The lines before an error have moved `version` on, so their events must not be lost.
            self.sink.submit(events);
            result?;
            buffer.drain(..whole);
            self.sink.heard();
        }
    }

    fn read(&self, line: Line, version: &mut String, known: &mut Known<D::Key>) -> Result<Option<S::Event>, ApiError> {
        let is_object = matches!(line.r#type, "ADDED" | "MODIFIED" | "DELETED");
        if let Some((key, newer, event)) = is_object.then(|| self.decode(line.object)).flatten() {
            *version = newer;
            if line.r#type == "DELETED" {
                known.remove(&key);
                return Ok(Some(self.decoder.gone(key)));
            }
            known.insert(key, Seen::at(version));
            return Ok(Some(event));
        }
        let marker: Marker = serde_json::from_str(line.object.get()).map_err(ApiError::unreadable)?;
        if line.r#type == "ERROR" {
            return Err(ApiError::from_answer(marker.code.unwrap_or(500), None, line.object.get().as_bytes()));
        }
        *version = marker.metadata.resource_version;
        Ok(None)
    }

    fn decode(&self, object: &RawValue) -> Option<(D::Key, String, S::Event)> {
        let decoded = self.decoder.decode(object.get());
        decoded.inspect_err(|error| warn!(path = self.path, %error, "skipping an object that cannot be read")).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many empty watches it takes until a list is due.
    fn empty_watches(quiet: &mut Quiet) -> usize {
        let mut count = 0;
        while !quiet.is_suspect() {
            quiet.lasted += Duration::from_secs(WATCH_SECONDS);
            count += 1;
        }
        count
    }

    #[test]
    fn silence_is_checked_ever_more_rarely_until_a_list_shows_a_missed_change() {
        let mut quiet = Quiet::new();
        for expected in [2, 3, 6, 11, 22, 22] {
            assert_eq!(empty_watches(&mut quiet), expected);
            assert!(!quiet.listed(false));
        }
        quiet.heard(true);
        assert!(!quiet.listed(true), "a list made for another reason says nothing of the watch");
        assert_eq!(empty_watches(&mut quiet), 11);
        assert!(quiet.listed(true));
        assert_eq!(empty_watches(&mut quiet), 2);
    }
}
