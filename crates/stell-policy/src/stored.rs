//! Reads a record of the project's state that a crash or a full disk may have damaged.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use stell_base::{IoFailure, Result, state};

pub(crate) enum Stored<T> {
    Missing,
    /// It is there, and says nothing. This is never the same as missing.
    Damaged,
    Sound(T),
}

/// Fails if the file cannot be read, or is of a version that this stell does not know.
pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Result<Stored<T>> {
    match state::load(path) {
        Ok(Some(record)) => Ok(Stored::Sound(record)),
        Ok(None) => Ok(Stored::Missing),
        Err(error) if error.cause::<IoFailure>().is_some() || has_other_version(path) => Err(error),
        Err(_) => Ok(Stored::Damaged),
    }
}

fn has_other_version(path: &Path) -> bool {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    let json = std::fs::read(path).unwrap_or_default();
    serde_json::from_slice::<Header>(&json)
        .is_ok_and(|header| header.version != u64::from(state::VERSION))
}
