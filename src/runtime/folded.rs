//! Tells a core that is starting what the daily totals say of the last weeks. It can do without them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::warn;

use super::CoreHandle;
use crate::api::resources::DAILY_USAGE;
use crate::decode::FoldedUse;
use crate::k8s::{Api, ApiError, Pages};

/// How long the start may be put off.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(500);

pub async fn load(api: Api, core: Arc<CoreHandle>) {
    let read = async {
        match list(&api, FoldedUse::new(core.now())).await {
            Err(error) if error.is_transient() => sleep(RETRY).await,
            result => return result,
        }
        list(&api, FoldedUse::new(core.now())).await
    };
    match timeout(PATIENCE, read).await {
        Ok(Ok(folded)) => core.submit(vec![folded.into_event()]),
        Ok(Err(error)) if matches!(error.code(), Some(403 | 404)) => {}
        Ok(Err(error)) => warn!(%error, "cannot list the DailyUsages; recent use leaves out the runs in them"),
        Err(_) => warn!("listing the DailyUsages took too long; recent use leaves out the runs in them"),
    }
}

async fn list(api: &Api, mut folded: FoldedUse) -> Result<FoldedUse, ApiError> {
    let query =
        form_urlencoded::Serializer::new(String::new()).append_pair("labelSelector", &folded.selector()).finish();
    let path = format!("{}?{query}", DAILY_USAGE.collection(None));
    let mut pages = Pages::new(api, &path);
    while let Some(items) = pages.next_page().await? {
        items.into_iter().for_each(|item| folded.add(item.get()));
    }
    Ok(folded)
}
