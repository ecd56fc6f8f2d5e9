//! What surrounds every page, and the links between pages. Links are relative, so a proxy may add a prefix.

use maud::{DOCTYPE, Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::views::ClusterView;
use super::words::count;
use crate::api::names::POD_GROUP_API;
use crate::scheduling::model::{GangKey, Text};
use crate::scheduling::{GangSummary, PodOwner, Reason};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

const USUAL_ROWS: usize = 25;
const MOST_ROWS: usize = 1000;

/// The query string.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PageQuery {
    /// What is searched for.
    pub q: String,
    pub resource: Option<String>,
    pub rows: Option<usize>,
    /// Which block of a large cluster's nodes.
    pub block: Option<usize>,
}

#[derive(Default)]
pub struct Frame {
    /// The way from this page to the front page.
    pub root: String,
    pub params: PageQuery,
    pub standing: Standing,
}

/// How far a page can be believed.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Standing {
    #[default]
    Live,
    /// The leader has lost touch with the API server.
    Stale,
    /// This replica has no queue to show.
    NotLeading,
    /// The page says nothing of the cluster.
    Unknown,
}

impl PageQuery {
    fn query(&self) -> String {
        let text = |text: &String| Some(utf8_percent_encode(text, RESERVED).to_string()).filter(|it| !it.is_empty());
        let pairs = [
            ("q", text(&self.q)),
            ("resource", self.resource.as_ref().and_then(text)),
            ("rows", self.rows.map(|rows| rows.to_string())),
            ("block", self.block.map(|block| block.to_string())),
        ];
        let pairs = pairs.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
        format!("?{}", pairs.collect::<Vec<_>>().join("&"))
    }
}

impl Frame {
    pub fn at(path: &str, params: PageQuery) -> Self {
        let root = match path.matches('/').count() {
            ..2 => "./".to_owned(),
            slashes => "../".repeat(slashes - 1),
        };
        Self { root, params, standing: Standing::Live }
    }

    /// This page's query string with a change.
    pub fn query(&self, change: impl FnOnce(&mut PageQuery)) -> String {
        let mut params = self.params.clone();
        change(&mut params);
        params.query()
    }

    pub fn rows(&self) -> usize {
        self.params.rows.unwrap_or(USUAL_ROWS).clamp(1, MOST_ROWS)
    }

    /// The chosen resource, and its index in each node's usage.
    pub fn resource<'a>(&self, view: &'a ClusterView) -> (usize, &'a str) {
        let resources = &view.cluster.resources;
        let index = resources.iter().position(|name| Some(&**name) == self.params.resource.as_deref()).unwrap_or(0);
        (index, &resources[index])
    }

    /// Says how much of a table is left out, if any is.
    pub fn more(&self, table: &str, shown: usize, total: usize) -> Markup {
        html! {
            @if shown < total {
                p.more {
                    (count(shown)) " of " (count(total)) " are shown. "
                    @if self.rows() < MOST_ROWS {
                        @let query = self.query(|params| params.rows = Some(MOST_ROWS.min(self.rows() * 8)));
                        a href={ (query) "#" (table) } { "Show more" }
                    }
                }
            }
        }
    }

    /// What a row is about. Only a gang has a page to link to.
    pub fn subject(&self, gang: &GangSummary) -> Markup {
        let plain =
            |kind: &str, name: &str| html! { span.faint { (gang.key.namespace) "/" } (name) " " span.badge { (kind) } };
        match &gang.pod_of {
            None => html! {
                (self.gang_link(&gang.key))
                @if let Some(owner) = &gang.derived_from { " " span.badge { (owner.kind) " " (owner.name) } }
            },
            Some(PodOwner::Gang(whole)) => html! { (self.gang_link(whole)) " " span.badge { "above the quorum" } },
            Some(PodOwner::Controller { kind, name }) => plain(kind, name),
            Some(PodOwner::Nobody) => plain("Pod", &gang.key.name),
        }
    }

    pub fn node_link(&self, name: &str) -> Markup {
        html! { a href=(self.page_of("nodes", name)) { (name) } }
    }

    pub fn queue_link(&self, name: &str) -> Markup {
        html! { a href=(self.page_of("queues", name)) { (name) } }
    }

    /// It keeps the chosen resource.
    pub fn page_of(&self, kind: &str, name: &str) -> String {
        let query = PageQuery { resource: self.params.resource.clone(), ..PageQuery::default() }.query();
        format!("{}{kind}/{}{}", self.root, utf8_percent_encode(name, RESERVED), query.trim_end_matches('?'))
    }

    /// For a gang whose PodGroup may be of any project, or gone.
    pub fn run_link(&self, namespace: &Text, gang: &Text) -> Markup {
        self.gang_link(&GangKey { namespace: namespace.clone(), name: gang.clone(), api: POD_GROUP_API })
    }

    pub fn gang_link(&self, key: &GangKey) -> Markup {
        let [namespace, name] = [&key.namespace, &key.name].map(|part| utf8_percent_encode(part, RESERVED));
        html! {
            a.gang href={ (self.root) "gangs/" (namespace) "/" (name) @if key.api != POD_GROUP_API { "?api=" (key.api) } } {
                span.faint { (key.namespace) "/" } (key.name)
            }
        }
    }

    pub fn notice(&self, title: &str, text: Markup) -> Markup {
        self.around(
            title,
            html! { section.card.notice { h1 { (title) } p { (text) } p { a href=(self.root) { "Front page" } } } },
        )
    }

    pub fn around(&self, title: &str, content: Markup) -> Markup {
        let root = &self.root;
        let (state, words) = match self.standing {
            Standing::Live => ("live", "Live"),
            Standing::Stale => ("lost", "No answer from the API server"),
            Standing::NotLeading => ("idle", "Not leading"),
            Standing::Unknown => ("idle", ""),
        };
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " · Muster" }
                    link rel="icon" href={ (root) "assets/icon.svg" };
                    link rel="stylesheet" href={ (root) "assets/style.css" };
                    script defer src={ (root) "assets/refresh.js" } {}
                    noscript { meta http-equiv="refresh" content="10"; }
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header.top {
                        a.brand href=(root) { img src={ (root) "assets/icon.svg" } alt="" width="24" height="24"; "Muster" }
                        form role="search" action=(root) {
                            input #search type="search" name="q" value=(self.params.q) aria-keyshortcuts="/"
                                aria-label="Find a job, pod, node or queue" placeholder="Find a job, pod, node or queue";
                            @if let Some(resource) = &self.params.resource {
                                input type="hidden" name="resource" value=(resource);
                            }
                        }
                        span #state class=(state) role="status" { (words) }
                        button #pause type="button" hidden { "Pause" }
                    }
                    main #main tabindex="-1" {
                        @if self.standing == Standing::Stale {
                            p.alarm { (Reason::CacheStale) ". No gang starts, and this page may be behind." }
                        }
                        (content)
                    }
                }
            }
        }
    }
}
