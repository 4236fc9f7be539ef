//! The calls of a staged run that go into an overlay.

use std::path::Path;

use rustix::fs::FileType;
use stell_base::paths::exists;
use stell_sandbox::{Action, Place};

use super::{Answer, Watcher};

impl Watcher {
    /// The places that `action` changes, if it goes into an overlay.
    pub(super) fn staged_places<'a>(&self, action: &'a Action) -> Option<[&'a Place; 2]> {
        let places = match action {
            _ if self.plan.overlays.is_empty() => return None,
            Action::Write(place)
            | Action::Remove(place, _)
            | Action::Mode(place)
            | Action::Metadata(place) => [place, place],
            // A socket that the run binds must be known for its own.
            Action::Make(place, kind) if *kind != FileType::Socket => [place, place],
            Action::Rename { from, to, .. } | Action::Link { from, to } => [from, to],
            _ => return None,
        };
        Some(places).filter(|places| places.iter().all(|place| self.plan.stages(&place.path)))
    }

    /// What goes into an overlay is judged when it is applied. Here a refusal is only named.
    pub(super) fn note_staged(&mut self, action: &Action, places: [&Place; 2]) -> Answer {
        if matches!(action, Action::Make(place, _) if place.kind.is_some()) {
            return Ok(());
        }
        let is_held =
            |path: &Path| self.plan.hold_on(path, false).is_some() && !self.plan.is_reviewed(path);
        if let Some(held) = places.iter().find(|it| is_held(&it.path)) {
            self.referee.denials.add("write", &held.path, self.plan.may_write(&held.path, exists));
        }
        for Place { path, .. } in places {
            let overlay = self.plan.overlays.iter().find(|overlay| path.starts_with(&overlay.path));
            let noted =
                overlay.map(|overlay| self.recording.journal().note_staged(&overlay.path, path));
            noted.transpose().map_err(|error| self.refuse_unkept(path, error.into()))?;
        }
        let [from, to] = places.map(|place| &place.path);
        // `mv` clears the way before it copies a folder, and removes the folder's entries after.
        if matches!(action, Action::Remove(place, _) if place.kind.is_some_and(|kind| !kind.is_dir()))
        {
            let noted = self.recording.journal().note_staged_removal(from);
            noted.map_err(|error| self.refuse_unkept(from, error.into()))?;
        }
        let moves = match action {
            Action::Rename { swaps: true, .. } => &[(from, to), (to, from)][..],
            Action::Rename { .. } | Action::Link { .. } => &[(from, to)],
            _ => &[],
        };
        for (from, to) in moves {
            let noted = self.recording.journal().note_staged_move(from, to);
            noted.map_err(|error| self.refuse_unkept(to, error.into()))?;
        }
        Ok(())
    }
}
