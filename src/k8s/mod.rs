//! Talking to an API server. Nothing here knows of gangs, queues or any other of Muster's types.
//!
//! ```text
//! resource    a kind's descriptor, and the URLs of its objects
//! connection  finding the cluster, with kubeconfig, proxy, oidc and transport
//! client      single requests, and error for how they fail
//! backoff     when a write that failed may be sent again
//! list        a list, page by page
//! watch       list, then watch
//! lease       leader election, and fence for the deadline that it sets on writes
//! events      writing an Event
//! conditions  finding and setting a status condition
//! message     cutting messages short
//! syntax      what may be a name or a label
//! time        times as the API stores them
//! ```

mod backoff;
mod client;
pub(crate) mod conditions;
mod connection;
mod error;
pub(crate) mod events;
mod fence;
mod kubeconfig;
pub(crate) mod lease;
mod list;
pub(crate) mod message;
mod oidc;
mod proxy;
mod resource;
pub(crate) mod syntax;
pub(crate) mod time;
mod transport;
pub(crate) mod watch;

pub(crate) use backoff::Backoff;
pub(crate) use client::Api;
pub(crate) use connection::{ClientConfig, Connection};
pub(crate) use error::ApiError;
pub(crate) use fence::Fence;
pub(crate) use list::{Pages, name_selector};
pub use resource::Resource;

/// How this program names itself, as a user agent and as the source of events.
const COMPONENT: &str = "muster";
