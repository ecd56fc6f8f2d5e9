//! When a write that failed may be sent again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::ApiError;

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(30);

/// Fields that are new each time that the same write is made.
const VOLATILE: [&str; 3] = ["lastTransitionTime", "lastUpdateTime", "resourceVersion"];

/// What a write says, as a hash.
#[derive(Clone, Copy, PartialEq)]
struct Content(u64);

impl Content {
    fn of(body: &Value) -> Self {
        let (mut hasher, mut rest) = (DefaultHasher::new(), vec![body]);
        while let Some(value) = rest.pop() {
            match value {
                Value::Object(fields) => {
                    for (key, value) in fields.iter().filter(|(key, _)| !VOLATILE.contains(&key.as_str())) {
                        key.hash(&mut hasher);
                        rest.push(value);
                    }
                }
                Value::Array(items) => {
                    items.len().hash(&mut hasher);
                    rest.extend(items);
                }
                scalar => scalar.hash(&mut hasher),
            }
        }
        Self(hasher.finish())
    }
}

/// The failures in a row of the writes to one object. The default has had none.
#[derive(Default)]
pub struct Backoff(Option<Failure>);

struct Failure {
    error: ApiError,
    content: Content,
    pause: Duration,
    at: Instant,
}

/// A write that is not to be sent now.
pub struct Withheld<'a> {
    /// How the last one failed.
    pub error: &'a ApiError,
    /// `None` if this content will never be accepted.
    pub wait: Option<Duration>,
}

impl Backoff {
    /// `None` if `body` may be sent.
    pub fn withholds(&self, body: &Value) -> Option<Withheld<'_>> {
        let Failure { error, content, pause, at } = self.0.as_ref()?;
        if error.is_final() && *content == Content::of(body) {
            return Some(Withheld { error, wait: None });
        }
        pause.checked_sub(at.elapsed()).map(|wait| Withheld { error, wait: Some(wait) })
    }

    /// Notes how the write of `body` went.
    pub fn record<T>(&mut self, body: &Value, result: &Result<T, ApiError>) {
        match result {
            Ok(_) => self.0 = None,
            // Somebody else wrote first, which says nothing against the next write.
            Err(error) if error.is_conflict() => {}
            Err(error) => {
                let pause = self.0.as_ref().map_or(FIRST, |last| LONGEST.min(last.pause * 2));
                self.0 = Some(Failure { error: error.clone(), content: Content::of(body), pause, at: Instant::now() });
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        self.0.is_some()
    }
}
