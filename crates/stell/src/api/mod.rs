//! The library's way to start a run.

mod child;
mod command;
mod stdio;

pub use child::{Child, Output, Report};
pub use command::Command;
pub use stdio::Stdio;
