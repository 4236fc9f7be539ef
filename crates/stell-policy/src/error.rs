//! Why a policy cannot be loaded, or may not be used. A complaint about one line of a file or one
//! flag needs no variant here.

use std::path::PathBuf;

use stell_base::Cause;
use stell_base::text::shown;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("{} is not a folder", shown(.0))]
    NoFolder(PathBuf),
    #[error("unknown agent `{}`", shown(name))]
    UnknownAgent {
        name: String,
        /// The closest built-in name, or all of them, as a hint.
        suggestion: String,
        /// Where the user's own profiles go.
        folder: PathBuf,
    },
    #[error("widen.{key}: {offered} overlaps {deny}")]
    WidenOverlaps { key: &'static str, offered: String, deny: String },
}

impl Cause for LoadError {
    fn hint(&self) -> Option<String> {
        Some(match self {
            Self::NoFolder(_) => "name the project's folder with --dir".into(),
            Self::UnknownAgent { suggestion, folder, .. } => {
                format!(
                    "{suggestion} (a profile of your own goes in {})",
                    shown(folder.join("NAME.yaml"))
                )
            }
            Self::WidenOverlaps { .. } => "a deny always wins; narrow one of the two".into(),
        })
    }
}

/// The project's policy has `grants` that wait for the user's trust.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TrustError {
    #[error("this project's policy grants more than your own:\n  {}", grants.join("\n  "))]
    NotGiven { grants: Vec<String> },
    #[error(
        "stell's record of your trust is damaged, and this project's policy grants more than your own:\n  {}",
        grants.join("\n  ")
    )]
    RecordDamaged { grants: Vec<String> },
}

impl Cause for TrustError {
    fn hint(&self) -> Option<String> {
        Some("if you agree with these, run `stell trust`".into())
    }
}
