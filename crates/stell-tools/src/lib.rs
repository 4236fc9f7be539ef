//! Decides what may be done, and who must agree first. Nothing is run here. This crate is internal
//! to `stell`, and its interface may change in any release.
#![forbid(unsafe_code)]

mod approvals;
mod gate;
mod step;
mod tier;

pub use approvals::{Approval, Approvals, Standing};
pub use gate::{Gate, Parameter, Refusal, Tool};
pub use step::{Declared, Input, Step, StepFile, Words};
pub use tier::{Action, Tier};
