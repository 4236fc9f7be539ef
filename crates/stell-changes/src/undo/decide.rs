//! What undo does about one path. Everything here is a pure function of facts that others gather.

use crate::change::Reason;

/// How a path is now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Now {
    AsBefore,
    AsLeft,
    /// Between the two, since an earlier attempt was cut short.
    HalfDone,
    /// Anything else, which is someone's work.
    Changed,
}

/// What a path is to git.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Ordinary,
    /// The run added it to the objects of a repository that was there before.
    AddedObject,
    /// The run removed it from a repository's objects, or changed it there.
    OldObject,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Facts {
    pub now: Now,
    pub role: Role,
    /// Whether someone else changed it during the run too.
    pub is_shared: bool,
    /// Whether its old content, if it had any, can still be had.
    pub has_old_content: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Decision {
    Leave,
    Restore,
    /// Restore it only if the user insists.
    Conflict(Reason),
    /// It cannot be restored.
    Lost,
}

pub(super) fn decide(facts: Facts) -> Decision {
    match (facts.role, facts.now) {
        (_, Now::AsBefore) => Decision::Leave,
        // The user may have tagged a commit that the run made, and objects do no harm.
        (Role::AddedObject, _) => Decision::Leave,
        // Git has repacked since.
        (Role::OldObject, Now::Changed) => Decision::Leave,
        _ if !facts.has_old_content => Decision::Lost,
        (_, Now::Changed) => Decision::Conflict(Reason::ChangedSince),
        (_, Now::AsLeft) if facts.is_shared => Decision::Conflict(Reason::ChangedByBoth),
        (_, Now::AsLeft | Now::HalfDone) => Decision::Restore,
    }
}

/// What is known of a file that undo might write to, in place of making a new one.
#[derive(Debug, Clone, Copy)]
pub(super) struct Names {
    /// Whether it is the very file that was there before the run.
    pub is_original: bool,
    /// Whether the run edited the original in place, and this file is as the run left that. An undo
    /// of a later run may have put a copy there.
    pub stands_for_original: bool,
    /// How many names the original had.
    pub before: u32,
    /// The most names that this file can have if each is taken care of by the undo.
    pub accounted_for: u32,
    pub now: u32,
}

/// Whether the file is mended in place. That keeps it alive for a process that has it open, and
/// mends all its names at once; so it must have no name that should stay as it is.
pub(super) fn mends_in_place(names: Names) -> bool {
    let is_candidate = names.is_original || names.stands_for_original;
    let had_other_names = names.before > 1;
    is_candidate && (had_other_names || names.now <= names.accounted_for.max(1))
}

#[cfg(test)]
mod tests {
    use super::Decision::{Conflict, Leave, Lost, Restore};
    use super::Now::{AsBefore, AsLeft, Changed, HalfDone};
    use super::Role::{AddedObject, OldObject, Ordinary};
    use super::*;

    #[test]
    fn each_path_gets_its_decision() {
        #[rustfmt::skip]
        let table = [
            // role      now       shared old content
            (Ordinary,    AsBefore, false, true,  Leave),
            (Ordinary,    AsBefore, true,  false, Leave),
            (Ordinary,    AsLeft,   false, true,  Restore),
            (Ordinary,    AsLeft,   true,  true,  Conflict(Reason::ChangedByBoth)),
            (Ordinary,    AsLeft,   false, false, Lost),
            (Ordinary,    HalfDone, false, true,  Restore),
            (Ordinary,    HalfDone, true,  true,  Restore),
            (Ordinary,    HalfDone, false, false, Lost),
            (Ordinary,    Changed,  false, true,  Conflict(Reason::ChangedSince)),
            (Ordinary,    Changed,  true,  true,  Conflict(Reason::ChangedSince)),
            (Ordinary,    Changed,  false, false, Lost),
            (AddedObject, AsLeft,   false, true,  Leave),
            (AddedObject, Changed,  true,  true,  Leave),
            (OldObject,   AsLeft,   false, true,  Restore),
            (OldObject,   AsLeft,   false, false, Lost),
            (OldObject,   Changed,  false, false, Leave),
        ];
        for (role, now, is_shared, has_old_content, expected) in table {
            let facts = Facts { now, role, is_shared, has_old_content };
            assert_eq!(decide(facts), expected, "{facts:?}");
        }
    }

    #[test]
    fn a_file_is_mended_in_place_unless_that_would_change_a_strangers_name() {
        #[rustfmt::skip]
        let table = [
            // original, stands for it, names before, accounted for, now
            (true,  true,  1, 1, 1, true),
            (true,  false, 1, 0, 1, true),
            (false, true,  1, 1, 1, true),
            (false, false, 1, 1, 1, false),
            // The run gave it a second name, which the undo removes.
            (true,  true,  1, 2, 2, true),
            // The user has linked a backup to it since.
            (true,  true,  1, 1, 2, false),
            (true,  true,  2, 2, 3, true),
            (false, false, 2, 2, 2, false),
        ];
        for (is_original, stands_for_original, before, accounted_for, now, expected) in table {
            let names = Names { is_original, stands_for_original, before, accounted_for, now };
            assert_eq!(mends_in_place(names), expected, "{names:?}");
        }
    }
}
