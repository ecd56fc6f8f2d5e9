//! The pod annotations that stand in for what a container would do.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api::duration;

/// How long the pod stays Pending once bound, as if it pulled an image.
pub const START_AFTER: &str = "sandbox.muster.dev/start-after";

/// How long the containers run before they exit. Without it, for ever.
pub const RUN_FOR: &str = "sandbox.muster.dev/run-for";

/// What they exit with. Without it, 0.
pub const EXIT_CODE: &str = "sandbox.muster.dev/exit-code";

/// How long the pod takes to stop once deleted, up to its grace period.
pub const TERMINATE_AFTER: &str = "sandbox.muster.dev/terminate-after";

#[derive(Debug, Default, PartialEq)]
pub(super) struct Script {
    pub start_after: Duration,
    pub run_for: Option<Duration>,
    pub exit_code: i32,
    pub terminate_after: Duration,
}

impl Script {
    pub fn read(annotations: &BTreeMap<String, String>) -> Result<Self, String> {
        let time = |key: &str| {
            let read = |text: &String| match duration::parse(text) {
                Err(duration::DurationError::NotPositive(_)) if !text.starts_with('-') => Ok(Duration::ZERO),
                other => other.map_err(|error| format!("{key}: {error}")),
            };
            annotations.get(key).map(read).transpose()
        };
        let exit_code = annotations.get(EXIT_CODE).map_or(Ok(0), |text| {
            text.parse::<u8>().map_err(|_| format!("{EXIT_CODE}: {text:?} is not a number from 0 to 255"))
        });
        Ok(Self {
            start_after: time(START_AFTER)?.unwrap_or_default(),
            run_for: time(RUN_FOR)?,
            exit_code: exit_code?.into(),
            terminate_after: time(TERMINATE_AFTER)?.unwrap_or_default(),
        })
    }
}
