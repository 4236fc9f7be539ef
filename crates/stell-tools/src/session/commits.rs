//! The commits that steps make, and how they are taken back. Git only ever runs in a sandbox.

use std::path::PathBuf;

use stell_base::text::shown;
use stell_base::{Cause, Result};
use stell_engine::{Actor, Project};
use stell_git::Repo;
use stell_ledger::Event;
use stell_plan::{Backend, Limits};
use stell_policy::{Flags, Policy};

use super::bounds::{Bounds, Git};
use super::progress::{Commit, Progress, Reached, folder_of};
use super::state::{Caller, Output, Session};
use super::stop::Stop;
use crate::step::Declared;
use crate::tier::Tier;

/// Given a ref, a commit and its parent, prints a word for the commit's [`Fate`].
const SOFT_RESET: &str = r#"
git merge-base --is-ancestor "$2" "$1" 2> /dev/null || { echo absent; exit; }
git merge-base --is-ancestor "$2" "$3" 2> /dev/null && { echo rewound; exit; }
test -z "$(git for-each-ref --contains "$2" refs/remotes)" || { echo published; exit; }
test "$(git rev-parse "$1")" = "$2" || { echo buried; exit; }
test "$(git symbolic-ref --quiet HEAD || echo HEAD)" = "$1" || { echo elsewhere; exit; }
if test -n "$3"; then git update-ref -m 'stell: soft reset' "$1" "$3" "$2"; else git update-ref -d "$1" "$2"; fi &&
echo reset"#;

/// What became of a commit that was to be taken back.
enum Fate {
    /// It never landed, or someone has taken it off the branch.
    Absent,
    Reset,
    /// It stays, for this reason.
    Left(&'static str),
}

impl Fate {
    fn named(word: &str) -> Option<Self> {
        Some(match word {
            "absent" => Self::Absent,
            "reset" => Self::Reset,
            "rewound" => Self::Left("a step moved the branch back to it, and made no commit"),
            "published" => Self::Left("a remote branch contains it"),
            "buried" => Self::Left("another commit rests on it"),
            "elsewhere" => Self::Left(
                "that is no longer checked out, so a reset would leave its changes nowhere",
            ),
            _ => return None,
        })
    }
}

/// A commit that could not even be tried.
#[derive(Debug, thiserror::Error)]
#[error("commit {} and any before it are still there, and the next command tries again: {reason}", &.commit[..12])]
pub(super) struct StillThere {
    commit: String,
    reason: String,
}

impl Cause for StillThere {}

/// What came of taking commits back.
#[derive(Default)]
pub(super) struct Compensation {
    /// What became of each.
    pub said: Vec<String>,
    pub failure: Option<StillThere>,
}

/// Commits `paths` alone, whatever else is staged in git's index. A hook may change `outputs`.
pub(super) fn commit(
    session: &mut Session,
    message: &str,
    paths: &[PathBuf],
    outputs: Option<&[Declared]>,
    flags: &Flags,
) -> Result<(), Stop> {
    // An ignored file, or nothing left to commit, is no reason to fail.
    let script = r#"cat > "$TMPDIR/asked"; export GIT_LITERAL_PATHSPECS=1
        xargs -0 git ls-files -z --cached --others --exclude-standard -- < "$TMPDIR/asked" > "$TMPDIR/paths" || exit
        test -s "$TMPDIR/paths" || exit 0
        git add --all --pathspec-file-nul --pathspec-from-file="$TMPDIR/paths" || exit
        test -n "$(xargs -0 git diff --cached --name-only -- < "$TMPDIR/paths")" || exit 0
        git -c gc.auto=0 -c maintenance.auto=false commit --quiet --message "$1" --pathspec-file-nul --pathspec-from-file="$TMPDIR/paths""#;
    let input: Vec<u8> =
        paths.iter().flat_map(|path| [stell_base::paths::bytes(path), b"\0"].concat()).collect();
    let own = Repo::around(&session.project.root).map(|repo| match repo.branch() {
        Some(name) => repo.common_dir.join("refs/heads").join(name),
        None => repo.git_dir.join("HEAD"),
    });
    let bounds = Bounds {
        outputs,
        git: own.map_or(Git::Unchanged, Git::OneRef),
        ..Bounds::of(Tier::Write, flags)
    };
    session
        .script(script, &[message], &input, &bounds)
        .map(drop)
        .map_err(|stop| Stop::Failed(format!("its changes are applied, but not committed: {stop}")))
}

/// Whether what is checked out still has the commits of `progress`.
pub(super) fn still_has(session: &mut Session, progress: &Progress) -> bool {
    let bounds = Bounds::of(Tier::Read, &session.caller.flags);
    progress.commits().next_back().is_none_or(|last| {
        session.script("git merge-base --is-ancestor \"$1\" HEAD", &[last], &[], &bounds).is_ok()
    })
}

/// Takes the commits of `progress` back, last first. One that cannot be tried stays on record, with
/// those before it.
pub(super) fn compensate(session: &mut Session, progress: &mut Progress) -> Result<Compensation> {
    let mut done = Compensation::default();
    progress.reached.blocked = false;
    while let Some(commit) = progress.reached.commits.last().cloned() {
        let short = &commit.id[..12];
        match soft_reset(session, &commit) {
            Ok(Fate::Absent) => {}
            Ok(Fate::Reset) => {
                done.said.push(format!("took back commit {short} by a soft reset; its changes stay in the index and the files"));
                session.record(Event::Compensated { commit: commit.id })?;
            }
            Ok(Fate::Left(reason)) => {
                done.said
                    .push(format!("left commit {short} on {}: {reason}", shown(&commit.branch)));
                session.record(Event::CompensationRefused {
                    commit: commit.id,
                    reason: reason.into(),
                })?;
            }
            Err(stop) => {
                let reason = session.for_event(&stop.to_string());
                session.record(Event::CompensationRefused { commit: commit.id.clone(), reason })?;
                done.failure =
                    Some(StillThere { commit: commit.id, reason: shown(stop.to_string()) });
                return progress.save().map(|()| done);
            }
        }
        progress.reached.commits.pop();
        progress.save()?;
    }
    progress.reached = Reached::default();
    progress.remove().map(|()| done)
}

fn soft_reset(session: &mut Session, Commit { branch, id, parent }: &Commit) -> Result<Fate, Stop> {
    // A limit that made a step fail must not keep its commit from being taken back.
    let flags = Flags { limits: Limits::default(), ..session.caller.flags.clone() };
    let bounds =
        Bounds { outputs: Some(&[]), git: Git::Changeable, ..Bounds::of(Tier::Write, &flags) };
    let arguments = [branch, id, parent.as_deref().unwrap_or_default()];
    let output = session.script(SOFT_RESET, &arguments, &[], &bounds)?.output;
    let output = String::from_utf8_lossy(&output);
    let word = output.lines().last().unwrap_or_default();
    Fate::named(word).ok_or_else(|| Stop::Failed(word.into()))
}

/// Takes back the commits of steps whose stell was killed, and tells the user. Says whether there
/// were any.
pub fn recover_steps(project: &Project) -> Result<bool> {
    let files = std::fs::read_dir(folder_of(project)).into_iter().flatten().flatten();
    let records = files
        .map(|file| file.path())
        .filter(|path| path.extension().is_some_and(|it| it == "json"));
    let mut had_commits = false;
    for path in records {
        let Some(mut progress) = Progress::open(project, path)?.filter(|it| !it.reached.blocked)
        else {
            continue;
        };
        if progress.reached.commits.is_empty() {
            progress.remove()?;
            continue;
        }
        let caller = Caller {
            flags: Flags::default(),
            backend: Backend::Mount,
            actor: Actor::default(),
            output: Output::ToStderr,
            frontend: project.frontend.clone(),
        };
        let policy = Policy::load(project.host.clone(), &project.root, &caller.flags)?;
        let mut session = Session::begin(policy, caller, &["step", "(recovery)"])?;
        let Compensation { said, failure } = compensate(&mut session, &mut progress)?;
        for line in &said {
            project.warn(&format!("steps were cut short: {line}"));
            had_commits = true;
        }
        session.end(failure.is_some().into())?;
        if let Some(failure) = failure {
            return Err(failure.into());
        }
    }
    Ok(had_commits)
}
