//! Gives each file one path for a whole run, where a file system ignores case. Otherwise a
//! protected file could be changed by another spelling, and the journal would keep one file twice.

use std::path::Path;

use stell_base::case::ignores_case;
use stell_plan::Spellings;
use stell_sandbox::Action;

/// Puts the paths that `action` changes in the known spelling, and learns those that are new.
pub(super) fn respell(spellings: &mut Spellings, action: &mut Action) {
    let places = match action {
        _ if spellings.tops().is_empty() => return,
        Action::Make(place, _)
        | Action::MakeNameless(place)
        | Action::Write(place)
        | Action::Remove(place, _)
        | Action::Mode(place)
        | Action::Metadata(place)
        | Action::Read(place) => vec![place],
        Action::Rename { from, to, .. } | Action::Link { from, to } => vec![from, to],
        _ => return,
    };
    for place in places {
        let known = spellings.respell(&place.path).into_owned();
        if is_same_file(&place.path, &known) {
            place.path = known;
        }
        spellings.learn(&place.path);
    }
}

/// A folder that tells names apart may lie beneath one that does not.
fn is_same_file(path: &Path, other: &Path) -> bool {
    let pairs = path.ancestors().zip(other.ancestors());
    let mut differing = pairs.filter(|(own, other)| own.file_name() != other.file_name());
    differing.all(|(own, _)| own.parent().and_then(ignores_case) != Some(false))
}
