//! Each kind
