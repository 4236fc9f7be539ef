//! Runs a command in a sandbox that the kernel enforces, and says what was enforced.
//!
//! [`Command`] is a builder in the manner of [`std::process::Command`]. It reads the same policy
//! files as the `stell` program, is safe to use from any thread, and prints nothing.
//!
//! ```no_run
//! use stell::{Command, Guarantee, Level};
//!
//! let report = Command::new("cargo").arg("build").protect("Cargo.toml").status()?;
//! assert_eq!(report.guarantees.level(Guarantee::Network), Level::Kernel);
//! # Ok::<(), stell::Error>(())
//! ```
#![forbid(unsafe_code)]

mod agent;
mod asking;
mod authorship;
mod child;
#[doc(hidden)]
pub mod cli;
mod command;
mod error;
mod evidence;
mod network;
mod project;
mod run;
mod sealed;
mod session;
mod staging;
mod stdio;
mod supervision;
mod watcher;

pub use child::{Child, Output, Report};
pub use command::Command;
pub use error::{Error, ErrorKind};
pub use session::{Gate, Reply};
pub use stdio::Stdio;
pub use stell_policy::{Backend, Guarantee, Guarantees, Level, Network, Preset, Syscalls};
pub use stell_tools::Refusal;
