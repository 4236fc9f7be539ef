//! The commits that steps make, and how they are taken back. Git only ever runs in a sandbox.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stell_base::text::shown;
use stell_base::{Context, Error, Result, state};
use stell_changes::{Change, Kind, Stage};
use stell_git::{RefFile, Repo, View, read_refs, ref_storage};
use stell_ledger::Event;
use stell_plan::Backend;
use stell_policy::{Flags, Policy};
use stell_tools::{Declared, Tier};

use super::transaction::{Bounds, Git};
use super::{Session, Stop};
use crate::project::Project;
use crate::run::Request;

/// Given a ref, a commit and its parent, prints what became of the commit.
const SOFT_RESET: &str = r#"
git merge-base --is-ancestor "$2" "$1" 2> /dev/null || { echo absent; exit; }
git merge-base --is-ancestor "$2" "$3" 2> /dev/null && { echo rewound; exit; }
test -z "$(git for-each-ref --contains "$2" refs/remotes)" || { echo published; exit; }
test "$(git rev-parse "$1")" = "$2" || { echo buried; exit; }
if test -n "$3"; then git update-ref -m 'stell: soft reset' "$1" "$3" "$2"; else git update-ref -d "$1" "$2"; fi &&
echo reset"#;

/// How far the steps of one file have come.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// The file's digest.
    pub digest: String,
    /// Whether it waits for an approval. Otherwise it is running, or has crashed.
    pub blocked: bool,
    /// The steps that have landed.
    pub done: Vec<String>,
    commits: Vec<Commit>,
}

/// A move of the checked-out branch. It is noted before it lands.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Commit {
    /// The ref that moved.
    branch: String,
    id: String,
    parent: Option<String>,
}

/// The record of the steps that are running. No others can run in the project meanwhile.
pub(super) struct Progress {
    _lock: File,
    path: PathBuf,
    repo: Option<Repo>,
    pub record: Record,
}

fn folder_of(project: &Project) -> PathBuf {
    project.folder.join("steps")
}

impl Progress {
    /// `None` if other steps are running.
    fn open(project: &Project, path: PathBuf) -> Result<Option<Self>> {
        let folder = folder_of(project);
        state::make_private(&folder)?;
        let lock = File::open(&folder).on("open", &folder)?;
        if lock.try_lock().is_err() {
            return Ok(None);
        }
        let record = state::load(&path)?.unwrap_or_default();
        Ok(Some(Self { _lock: lock, path, repo: Repo::around(&project.root), record }))
    }

    /// That of the step file called `name`.
    pub(super) fn of(project: &Project, name: &str) -> Result<Self> {
        let path =
            folder_of(project).join(format!("{}.json", &stell_base::text::sha256(name)[..32]));
        Self::open(project, path)?.ok_or_else(|| {
            Error::new("other steps are running in this project").with_hint("wait for them to end")
        })
    }

    pub(super) fn save(&self) -> Result<()> {
        state::store(&self.path, &self.record)
    }

    pub(super) fn remove(&self) -> Result<()> {
        std::fs::remove_file(&self.path)
            .or_else(|error| if self.path.exists() { Err(error) } else { Ok(()) })
            .on("remove", &self.path)
    }

    /// The commits so far.
    pub(super) fn commits(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.record.commits.iter().map(|commit| &*commit.id)
    }

    /// Notes the commit that applying `stage` would make.
    pub(super) fn foresee(&mut self, stage: &Stage) -> Result<()> {
        let Some(repo) = &self.repo else { return Ok(()) };
        let Some((branch, id)) = repo.head_if(|path| once_applied(stage, path)) else {
            return Ok(());
        };
        let parent = repo.commit_at(&branch).or_else(|| repo.head_commit());
        if Some(&id) != parent.as_ref() {
            self.record.commits.push(Commit { branch, id, parent });
            self.save()?;
        }
        Ok(())
    }
}

/// Where the content is that `path` would have once `stage` is applied, if it would be a file.
fn once_applied(stage: &Stage, path: &Path) -> Option<PathBuf> {
    match stage.change(path) {
        Some(change) if change.after.kind == Kind::File => Some(stage.source(path)),
        Some(_) => None,
        None => Some(path.into()),
    }
}

/// The refs that these `changes` to git's files would move within reftables, whose file names do
/// not tell. Each is given as the path that it would have as a loose ref.
pub(super) fn changed_in_reftables(stage: &Stage, changes: &[&Change]) -> Result<Vec<PathBuf>> {
    let mut git_dirs = BTreeSet::new();
    for top in &stage.header.git_dirs {
        for change in changes {
            if let Some((git_dir, RefFile::Table)) = ref_storage(&top.0, &change.path) {
                git_dirs.insert(git_dir);
            }
        }
    }
    let mut changed = Vec::new();
    for git_dir in git_dirs {
        let read = |view: View| read_refs(git_dir, view, &[]).on("read the refs in", git_dir);
        let before = read(&|path| Some(path.into()))?;
        let after = read(&|path| once_applied(stage, path))?;
        for name in before.keys().chain(after.keys()) {
            // The others, such as `AUTO_MERGE`, are git's notes to itself.
            let matters = name == "HEAD" || name.starts_with("refs/");
            if matters && before.get(name) != after.get(name) {
                changed.push(git_dir.join(name));
            }
        }
    }
    Ok(changed)
}

impl Session {
    /// Commits `paths` alone, whatever else is staged in git's index. A hook may change `outputs`.
    pub(super) fn commit(
        &mut self,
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
        let input: Vec<u8> = paths
            .iter()
            .flat_map(|path| [stell_base::paths::bytes(path), b"\0"].concat())
            .collect();
        let own = Repo::around(&self.project.root).map(|repo| match repo.branch() {
            Some(name) => repo.common_dir.join("refs/heads").join(name),
            None => repo.git_dir.join("HEAD"),
        });
        let bounds = Bounds {
            outputs,
            git: own.map_or(Git::Unchanged, Git::OneRef),
            ..Bounds::of(Tier::Write, flags)
        };
        self.script(script, &[message], &input, &bounds).map(drop).map_err(|stop| {
            Stop::Failed(format!("its changes are applied, but not committed: {stop}"))
        })
    }

    /// Whether what is checked out still has the commits of `progress`.
    pub(super) fn still_has(&mut self, progress: &Progress) -> bool {
        let bounds = Bounds::of(Tier::Read, &self.flags);
        progress.commits().next_back().is_none_or(|last| {
            self.script("git merge-base --is-ancestor \"$1\" HEAD", &[last], &[], &bounds).is_ok()
        })
    }

    /// Takes the commits of `progress` back, last first, and says what became of each. One that
    /// cannot be tried stays on record, with those before it.
    pub(super) fn compensate(&mut self, progress: &mut Progress) -> Result<Vec<String>> {
        let (mut said, flags) =
            (Vec::new(), Flags { limits: <_>::default(), ..self.flags.clone() });
        let bounds =
            Bounds { outputs: Some(&[]), git: Git::Changeable, ..Bounds::of(Tier::Write, &flags) };
        progress.record.blocked = false;
        while let Some(Commit { branch, id, parent }) = progress.record.commits.last().cloned() {
            let outcome = self.script(
                SOFT_RESET,
                &[&branch, &id, parent.as_deref().unwrap_or_default()],
                &[],
                &bounds,
            );
            let outcome = outcome.map(|landed| {
                String::from_utf8_lossy(&landed.output)
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .to_owned()
            });
            let (short, commit) = (&id[..12], id.clone());
            let reason = match outcome.as_deref() {
                Ok("absent") => None,
                Ok("reset") => {
                    said.push(format!("took back commit {short} by a soft reset; its changes stay in the index and the files"));
                    self.record(Event::Compensated { commit: commit.clone() }).map(|()| None)?
                }
                Ok("rewound") => Some("a step moved the branch back to it, and made no commit"),
                Ok("published") => Some("a remote branch contains it"),
                Ok("buried") => Some("another commit rests on it"),
                _ => {
                    let cause = outcome.unwrap_or_else(|stop| stop.to_string());
                    self.record(Event::CompensationRefused {
                        commit,
                        reason: self.for_event(&cause),
                    })?;
                    said.push(format!("commit {short} and any before it are still there, and the next command tries again: {}", shown(cause)));
                    return progress.save().map(|()| said);
                }
            };
            if let Some(reason) = reason {
                said.push(format!("left commit {short} on {}: {reason}", shown(&branch)));
                self.record(Event::CompensationRefused { commit, reason: reason.into() })?;
            }
            progress.record.commits.pop();
            progress.save()?;
        }
        progress.record = Record::default();
        progress.remove().map(|()| said)
    }
}

/// Takes back the commits of steps whose stell was killed.
pub(crate) fn recover_steps(project: &Project) -> Result<Vec<String>> {
    let files = std::fs::read_dir(folder_of(project))
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path());
    let mut said = Vec::new();
    for path in files.filter(|path| path.extension().is_some_and(|it| it == "json")) {
        let Some(mut progress) = Progress::open(project, path)?.filter(|it| !it.record.blocked)
        else {
            continue;
        };
        if progress.record.commits.is_empty() {
            progress.remove()?;
            continue;
        }
        let policy = Policy::load(project.host.clone(), &project.root, &Flags::default())?;
        let mut session = Session::begin(
            policy,
            Flags::default(),
            Request::any(Backend::Mount),
            &["step", "(recovery)"],
        )?;
        said.extend(
            session
                .compensate(&mut progress)?
                .into_iter()
                .map(|line| format!("steps were cut short: {line}")),
        );
        session.end(0)?;
    }
    Ok(said)
}
