//! From a placement to bound pods. There is one path: prove, confirm, queue, check, send, learn the outcome.
//!
//! | File | Job |
//! |---|---|
//! | `attempts` | moving a gang's attempt from its holds to its commit, or to its end |
//! | `pinning` | filter's part: sending each member to a node that its gang holds |
//! | `calls` | the bind verb: whether to keep kube-scheduler's call open |
//! | `queue` | sending Bindings, and what follows from each answer |

mod attempts;
mod calls;
pub mod pinning;
mod queue;

pub use attempts::{Attempts, Progress};
pub use calls::BindCall;
pub use queue::{BindQueue, Sent};
