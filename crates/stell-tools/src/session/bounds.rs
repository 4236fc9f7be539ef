//! What a transaction may do, and is held to.

use std::path::{Path, PathBuf};

use serde_json::Value;
use stell_ledger::Event;
use stell_policy::Flags;

use crate::step::{Declared, Input, StepFile, Words};
use crate::tier::Tier;

/// What a transaction may do, and is held to.
#[derive(Clone)]
pub(super) struct Bounds<'a> {
    pub tier: Tier,
    pub flags: Flags,
    /// All that it may change, or `None` for anything.
    pub outputs: Option<&'a [Declared]>,
    /// Paths that must still be in the project afterwards.
    pub inputs: &'a [Input],
    /// The step file, which must not change.
    pub file: Option<&'a StepFile>,
    pub checks: &'a [Words],
    pub git: Git,
    /// What its run's events start with.
    pub events: Vec<Event>,
}

/// Whether git's own files may change, which is tier 2.
#[derive(Clone)]
pub(super) enum Git {
    Unchanged,
    Changeable,
    /// But no ref other than the checked-out one, whose file this is.
    OneRef(PathBuf),
    /// If this request is approved.
    OnApproval(Value),
}

impl Bounds<'_> {
    /// The rights of `tier`, which below 2 has no network.
    pub(super) fn of(tier: Tier, flags: &Flags) -> Self {
        let mut flags = flags.clone();
        flags.offline = tier < Tier::Approved;
        Self {
            tier,
            flags,
            outputs: None,
            inputs: &[],
            file: None,
            checks: &[],
            git: Git::Unchanged,
            events: Vec::new(),
        }
    }

    /// Whether `path`, in the project at `root`, is among the outputs and is not the step file.
    pub(super) fn may_change(&self, root: &Path, path: &Path) -> bool {
        if self.file.is_some_and(|file| file.path == path) {
            return false;
        }
        let Some(outputs) = self.outputs else { return true };
        outputs.iter().any(|output| path.starts_with(root.join(&output.0)))
    }
}
