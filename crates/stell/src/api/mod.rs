//! The library.

mod child;
mod command;
mod gate;
mod history;
mod stdio;

pub use child::{Child, Output, Report};
pub use command::Command;
pub use gate::{Gate, Reply};
pub use history::{Done, FileDiff, History};
pub use stdio::Stdio;
