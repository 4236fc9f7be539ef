//! What a run has been shown in the place of its dotenv files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use stell_plan::Plan;

use crate::masked::finding_in_git;

/// Each masked file, with every text that has covered it, the latest last. Clones share them.
#[derive(Clone)]
pub(super) struct Masks(Arc<Mutex<BTreeMap<PathBuf, Vec<String>>>>);

impl Masks {
    pub(super) fn of(plan: &Plan) -> Self {
        let first =
            plan.secrets.masks.iter().map(|(path, text)| (path.clone(), vec![text.clone()]));
        Self(Arc::new(Mutex::new(first.collect())))
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Vec<String>>> {
        self.0.lock().expect("no holder panics")
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.lock().contains_key(path)
    }

    pub(super) fn add(&self, path: &Path, text: String) {
        let mut all = self.lock();
        let texts = all.entry(path.into()).or_default();
        texts.retain(|earlier| *earlier != text);
        texts.push(text);
    }

    pub(super) fn paths(&self) -> Vec<PathBuf> {
        self.lock().keys().cloned().collect()
    }

    /// A finding for each file whose masked text git has been given.
    pub(super) fn findings(&self, started_ms: u64) -> Vec<String> {
        let mut findings = Vec::new();
        for (path, texts) in self.lock().iter() {
            findings.extend(texts.iter().find_map(|text| finding_in_git(path, text, started_ms)));
        }
        findings
    }
}
