//! Matches secrets against the patterns of `reveal`, and says when one of those does nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use stell_base::text::shown;
use stell_plan::{Hold, Origin, Patterns};

use crate::compile::inputs::{Inputs, Remarks};
use crate::patterns;

pub(super) struct Revealed {
    pub patterns: Patterns,
    /// The patterns that have matched a secret.
    used: BTreeSet<String>,
    files: BTreeSet<PathBuf>,
}

impl Revealed {
    pub(super) fn new(inputs: &Inputs) -> Self {
        let all = patterns::revealing(inputs.manifest);
        let ignores_case = !inputs.caseless.is_empty();
        let patterns = patterns::assemble(all, inputs.host, inputs.root, ignores_case);
        Self { patterns, used: BTreeSet::new(), files: BTreeSet::new() }
    }

    /// Whether the secret with this name, which leads to the file `real`, is revealed by either.
    pub(super) fn covers(&mut self, root: &Path, [name, real]: [&PathBuf; 2]) -> bool {
        let mut rules = self.patterns.covering(root, name);
        rules.extend(self.patterns.covering(root, real));
        if rules.is_empty() {
            return false;
        }
        self.used.extend(rules.iter().map(|(rule, _)| rule.pattern.clone()));
        self.files.insert(real.clone());
        true
    }

    /// `holds` are final.
    pub(super) fn warn_if_in_vain(&self, holds: &BTreeMap<PathBuf, Hold>, remarks: &mut Remarks) {
        // A policy file also serves checkouts that do not have the secret.
        for rule in self.patterns.rules.iter().filter(|rule| rule.origin == Origin::Flag) {
            if !self.used.contains(&rule.pattern) {
                let pattern = shown(&rule.pattern);
                remarks.warn(format!("--reveal `{pattern}` matches no secret in the project"));
            }
        }
        for file in &self.files {
            let mut above = file.ancestors().filter_map(|path| holds.get(path));
            if let Some(hold) = above.find(|hold| hold.rule.hides) {
                remarks.warn(format!(
                    "{} is not revealed, as a deny always wins: {}",
                    shown(file),
                    hold.rule
                ));
            }
        }
    }
}
