//! Reads git's files without running git, which would obey whatever a command planted in them.
//! This crate is internal to `stell`, and its interface may change in any release.
#![forbid(unsafe_code)]

mod config;
mod index;
mod objects;
mod refs;
mod repo;
mod user;
mod vet;

pub use config::Config;
pub use index::{Index, IndexEntry};
pub use refs::{Becomes, Branches, packed_values};
pub use repo::Repo;
pub use user::UserConfig;
pub use vet::vet;
