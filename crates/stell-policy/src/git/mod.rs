//! Reads git's files without running git, which would obey whatever a command planted in them.

mod config;
mod index;
mod repo;
mod user;

pub(crate) use config::Config;
pub use index::{Index, IndexEntry};
pub use repo::Repo;
pub(crate) use user::UserConfig;
