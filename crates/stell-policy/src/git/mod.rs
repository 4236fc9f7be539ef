//! Reads git's files without running git, which would obey whatever a command planted in them.

mod config;
mod index;
mod objects;
mod refs;
mod repo;
mod user;
mod vet;

pub(crate) use config::Config;
pub use index::{Index, IndexEntry};
pub use refs::{Becomes, Branches, packed_values};
pub use repo::Repo;
pub(crate) use user::UserConfig;
pub use vet::vet;
