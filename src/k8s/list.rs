//! Reading a list page by page, so that one of any length costs one page of memory.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::client::with_query;
use super::{Api, ApiError};

const PAGE_SIZE: usize = 250;

/// The query that selects one object from a list.
pub fn name_selector(name: &str) -> String {
    format!("fieldSelector=metadata.name%3D{name}")
}

pub struct Pages<'a> {
    api: &'a Api,
    path: &'a str,
    /// The latest page, from which its items are borrowed.
    body: Bytes,
    /// The latest page's metadata. It is absent before the first.
    position: Option<Position>,
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Position {
    pub resource_version: String,
    r#continue: String,
}

impl<'a> Pages<'a> {
    /// `path` may end in a query with selectors.
    pub fn new(api: &'a Api, path: &'a str) -> Self {
        Self { api, path, body: Bytes::new(), position: None }
    }

    /// The next page's items, undecoded so that a bad one harms only itself. `None` after the last page.
    pub async fn next_page(&mut self) -> Result<Option<Vec<&RawValue>>, ApiError> {
        let token = match &self.position {
            None => "",
            Some(position) if position.r#continue.is_empty() => return Ok(None),
            Some(position) => &position.r#continue,
        };
        let url = with_query(self.path, &format!("limit={PAGE_SIZE}&continue={token}"));
        self.body = Bytes::new();
        self.body = self.api.list(&url).await?;
        let page: Page = serde_json::from_slice(&self.body).map_err(ApiError::unreadable)?;
        self.position = Some(page.metadata);
        Ok(Some(page.items.unwrap_or_default()))
    }

    /// The version from which a watch carries on, once every page has been read.
    pub fn resource_version(self) -> String {
        self.position.unwrap_or_default().resource_version
    }
}
