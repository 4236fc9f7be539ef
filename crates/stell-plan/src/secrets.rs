//! The files with a secret's name that can be read all the same: as they are, or masked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use stell_base::paths::bytes;

use crate::{Patterns, RuleKind};

const EXAMPLE_ENDINGS: [&str; 4] = [".example", ".sample", ".template", ".dist"];

/// How a run is shown the project's secrets. By default none of them opens.
#[derive(Debug, Clone, Default)]
pub struct Secrets {
    /// The patterns of `reveal`. A secret that one covers is read-only, and not hidden.
    pub revealed: Patterns,
    /// Whether a dotenv file is masked, where it would otherwise fail to open.
    pub is_masking: bool,
    /// The hidden files that are masked from the start, each with the text that covers it.
    pub masks: BTreeMap<PathBuf, String>,
}

/// Whether `path`, which has a secret's name, is a pattern for others to copy, as `.env.example` is.
pub fn is_example(path: &Path) -> bool {
    EXAMPLE_ENDINGS.iter().any(|ending| bytes(path).ends_with(ending.as_bytes()))
}

impl Patterns {
    /// Whether `path` has the name of a dotenv file, and not that of a key too, as `.env.pem` has.
    pub fn names_dotenv(&self, root: &Path, path: &Path) -> bool {
        let mut names = self.covering(root, path);
        names.retain(|(rule, matched)| rule.kind == RuleKind::SecretName && matched == path);
        !names.is_empty() && names.iter().all(|(rule, _)| rule.pattern.starts_with(".env"))
    }
}
