//! How a request to the API server fails.

use std::time::Duration;

use serde_json::Value;

/// The longest `Retry-After` that is waited out, so that a wrong one cannot stop Muster for hours.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(32);

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Status { code: u16, message: String },
    /// A 429 or a 5xx that says when to come back.
    #[error("{message}")]
    Throttled { code: u16, message: String, retry_after: Duration },
    /// The request may or may not have been applied.
    #[error("{0}")]
    NoAnswer(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } | Self::Throttled { code, .. } => Some(*code),
            Self::NoAnswer(_) => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.code().is_none_or(|code| matches!(code, 401 | 408 | 429 | 500..))
    }

    /// Whether the fault is in what was sent. An admission policy or webhook denies with the same codes as validation
    /// does, but it can be changed or removed, so its denial is not final.
    pub fn is_final(&self) -> bool {
        let is_denial = |message: &str| message.contains(" denied request") || message.contains(" denied the request");
        matches!(self, Self::Status { code: 400 | 413 | 422, message } if !is_denial(message))
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Throttled { retry_after, .. } => Some(*retry_after),
            _ => None,
        }
    }

    /// Takes away the wait that the API server asked for, for whoever sits it out.
    pub(super) fn without_retry_after(self) -> Self {
        match self {
            Self::Throttled { code, message, .. } => Self::Status { code, message },
            other => other,
        }
    }

    /// `retry_after` is the header's seconds. An error inside a watch has no header, and gives them in its body.
    pub(super) fn from_answer(code: u16, retry_after: Option<u64>, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = status["message"].as_str().map_or_else(|| format!("HTTP {code}"), str::to_owned);
        match retry_after.or(status["details"]["retryAfterSeconds"].as_u64()) {
            Some(seconds) if matches!(code, 429 | 500..) => {
                Self::Throttled { code, message, retry_after: Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER) }
            }
            _ => Self::Status { code, message },
        }
    }

    pub fn unreadable(error: serde_json::Error) -> Self {
        Self::NoAnswer(format!("unreadable answer: {error}"))
    }

    pub(super) fn transport(error: kube::Error) -> Self {
        Self::NoAnswer(anyhow::Error::from(error).root_cause().to_string())
    }
}
