//! A reviewed package's row.

use rusqlite::Row;
use serde::Serialize;

use crate::error::SealedError;
use crate::{Failure, PackageState, Spec};

/// What an approval binds to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Digests {
    /// Of the package's manifest.
    pub package: String,
    /// Of the runtime's manifest.
    pub runtime: String,
    /// Of the sandbox and the command.
    pub profile: String,
}

fn damaged(column: &str) -> rusqlite::Error {
    rusqlite::types::FromSqlError::Other(format!("a row's {column} is damaged").into()).into()
}

impl Digests {
    pub(crate) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        // They name folders, so a damaged one must not lead anywhere else.
        let digest = |name| match row.get::<_, String>(name)? {
            text if text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                Ok(text)
            }
            _ => Err(damaged(name)),
        };
        Ok(Self {
            package: digest("package")?,
            runtime: digest("runtime")?,
            profile: digest("profile")?,
        })
    }
}

/// A package that has been reviewed.
#[derive(Debug, Clone, Serialize)]
pub struct ReviewedPackage {
    /// What it says of itself.
    #[serde(flatten)]
    pub spec: Spec,
    /// What was reviewed.
    pub digests: Digests,
    /// Where it is in its life.
    pub state: PackageState,
    /// The user who approved it.
    pub owner: Option<u32>,
    /// Grows with each change, so that a job can tell that its authority is the original one.
    #[serde(skip)]
    pub(crate) epoch: i64,
}

impl ReviewedPackage {
    pub(crate) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        let spec =
            serde_json::from_str(&row.get::<_, String>("spec")?).map_err(|_| damaged("spec"))?;
        Ok(Self {
            spec,
            digests: Digests::from_row(row)?,
            state: row.get("state")?,
            owner: row.get("owner")?,
            epoch: row.get("epoch")?,
        })
    }

    /// Whether `version` is its number, or the start of its package's digest.
    pub(crate) fn has_version(&self, version: &str) -> bool {
        version == self.spec.version.to_string()
            || version.len() >= 8 && self.digests.package.starts_with(version)
    }

    /// Says that its state stands in the way.
    pub(crate) fn refusal(&self) -> Failure {
        Failure::refused(SealedError::WrongState {
            name: self.spec.name.clone(),
            state: self.state,
        })
    }
}
