//! Puts what a run's journal knows into its evidence.

use stell_base::Result;
use stell_base::paths::bytes;
use stell_base::text::sha256;
use stell_changes::{Change, Finished, Kind};
use stell_ledger::{Event, Written};

use super::{Evidence, name_in};

impl Evidence {
    /// Puts a change into the receipt.
    pub(crate) fn note(&mut self, change: &Change) {
        if change.in_git {
            return;
        }
        let (name, after) = (name_in(&self.root, &change.path), &change.after);
        let written = match (after.kind, &after.digest) {
            (Kind::File, Some(digest)) => Written { digest: digest.clone(), link: false },
            (Kind::Link, _) => Written { digest: sha256(bytes(&after.target.0)), link: true },
            (Kind::File, None) => return self.files.left_out.push(name),
            _ if matches!(change.before.kind, Kind::File | Kind::Link) => {
                return self.files.removed(&name);
            }
            _ => return,
        };
        self.files.wrote(name, written, change.foreign);
    }

    /// Ends a run whose journal is closed.
    pub(crate) fn conclude(mut self, Finished { ending, left_out }: &Finished) -> Result<()> {
        let redactor = &self.recorder.redactor;
        // Each connection over the network has had an event of its own.
        let denials =
            ending.denials.iter().filter(|it| it.action != "connect" || it.path.starts_with('/'));
        let events = denials.map(|it| Event::Denied {
            action: it.action.clone(),
            path: redactor.for_event(&it.path),
            count: it.count,
            rule: redactor.for_event(&it.rule),
        });
        let events = events.collect();
        self.files.left_out.extend(left_out.iter().map(|folder| name_in(&self.root, folder)));
        self.seal(ending.exit_code.unwrap_or_default(), ending.ended_ms, events)
    }
}
