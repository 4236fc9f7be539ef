//! The evidence that runs leave. This crate is internal to `stell`, and its interface may change
//! in any release.
#![forbid(unsafe_code)]

mod event;
mod log;

pub use event::Event;
pub use log::EventLog;
