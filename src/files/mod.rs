//! Files as people save them. Every manifest, snapshot and trace is read through here.

mod manifests;
mod text;

pub use manifests::{Document, parse};
pub(crate) use manifests::{flatten_lists, read_all, yaml_options};
pub(crate) use text::name_of;
pub use text::text;
