//! Talking to an API server. Nothing here knows of gangs, queues or any other of Muster's types.
//!
//! ```text
//! resource    a kind's descriptor, and the URLs of its objects
//! connection  finding the cluster
//! client      single requests
//! list        a list, page by page
//! watch       list, then watch
//! lease       leader election
//! events      writing an Event
//! conditions  finding and setting a status condition
//! syntax      what may be a name or a label
//! time        times as the API stores them
//! ```

mod client;
pub(crate) mod conditions;
mod connection;
pub(crate) mod events;
pub(crate) mod lease;
mod list;
mod resource;
pub(crate) mod syntax;
pub(crate) mod time;
pub(crate) mod watch;

pub(crate) use client::{Api, ApiError};
pub(crate) use connection::Connection;
pub(crate) use list::{Pages, name_selector};
pub use resource::Resource;

/// How this program names itself, as a user agent and as the source of events.
const COMPONENT: &str = "muster";
