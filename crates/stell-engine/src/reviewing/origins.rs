//! The record of what runs have brought into a project's repositories: commits and remotes. Nothing
//! on it counts as the user's.
//!
//! Before a run first changes a repository's refs, they go into a file of that run's. When it ends,
//! the commits that the refs have gained go on the record, and the file is removed. One that is left
//! is of a run that goes on, or was killed, and all that has been gained since then counts as its.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stell_base::paths::bytes;
use stell_base::{Context, Result, RunId, state};
use stell_changes::Text;
use stell_git::{Brought, Remotes, Tips, brought, tips_of};

const VERSION: u32 = 1;
const FOLDER: &str = "origins";
const RECORD: &str = "record";

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    commits: BTreeSet<String>,
    unread: BTreeSet<String>,
    remotes_used: BTreeSet<String>,
    remotes_of_runs: BTreeMap<String, String>,
}

/// For each repository by its shared git folder, the refs before a run changed any.
#[derive(Default, Serialize, Deserialize)]
struct Start {
    repos: Vec<(Text, Vec<(Text, String)>)>,
}

/// One run's dealings with the record.
pub(crate) struct Origins {
    folder: PathBuf,
    run: RunId,
    before: BTreeMap<PathBuf, Tips>,
    /// The run's own file, locked while the run lasts.
    start: Option<File>,
}

impl Record {
    fn add(&mut self, brought: Brought) {
        self.commits.extend(brought.commits);
        self.unread.extend(brought.unread);
    }
}

impl Origins {
    /// `project` is the project's state folder.
    pub(crate) fn new(project: &Path, run: &RunId) -> Self {
        Self {
            folder: project.join(FOLDER),
            run: run.clone(),
            before: BTreeMap::new(),
            start: None,
        }
    }

    /// A quick test that most paths fail.
    pub(crate) fn may_hold_refs(path: &Path) -> bool {
        bytes(path).windows(4).any(|part| part == b"/ref" || part == b"refs" || part == b"HEAD")
    }

    /// To be called before the run changes `path`, in case git keeps refs there.
    pub(crate) fn note_change(&mut self, path: &Path) -> Result<()> {
        let Some(common_dir) = holder_of_refs(path) else { return Ok(()) };
        if self.before.contains_key(common_dir) {
            return Ok(());
        }
        if common_dir.join("HEAD").exists() {
            self.note_repo(common_dir)
        } else if path == common_dir.join("HEAD") {
            // It is about to become a repository, and has had no refs.
            self.note(common_dir, Tips::new())
        } else {
            Ok(())
        }
    }

    /// To be called before the run may change any ref of the repository in `common_dir`.
    pub(crate) fn note_repo(&mut self, common_dir: &Path) -> Result<()> {
        self.note(common_dir, tips_of(common_dir))
    }

    fn note(&mut self, common_dir: &Path, tips: Tips) -> Result<()> {
        let all = self.before.iter().map(|(it, tips)| (it.as_path(), tips));
        let stored = |(common_dir, tips): (&Path, &Tips)| {
            let tips = tips.iter().map(|(path, id)| (Text(path.clone()), id.clone()));
            (Text(common_dir.into()), tips.collect())
        };
        let start = Start { repos: all.chain([(common_dir, &tips)]).map(stored).collect() };
        let _turn = self.take_turn()?;
        let path = self.folder.join(self.run.as_str());
        state::replace(&path, &state::encode(VERSION, &start).on("encode", &path)?)?;
        let file = File::open(&path).on("lock", &path)?;
        file.lock().on("lock", &path)?;
        self.start = Some(file);
        self.before.insert(common_dir.into(), tips);
        Ok(())
    }

    /// One run at a time reads and writes the folder.
    fn take_turn(&self) -> Result<File> {
        state::make_private(&self.folder)?;
        let folder = File::open(&self.folder).on("lock", &self.folder)?;
        folder.lock().on("lock", &self.folder)?;
        Ok(folder)
    }

    fn update<T>(&self, change: impl FnOnce(&mut Record) -> Result<T>) -> Result<T> {
        let _turn = self.take_turn()?;
        let path = self.folder.join(RECORD);
        let old: Record = state::load_up_to(&path, VERSION)?.unwrap_or_default();
        let mut new = old.clone();
        let done = change(&mut new)?;
        if new != old {
            state::store_synced(&path, VERSION, &new)?;
        }
        Ok(done)
    }

    /// The refs of the repository in `common_dir` before this run, and what other runs have brought.
    pub(crate) fn history_of(&self, common_dir: &Path) -> Result<(Tips, Brought)> {
        let tips = self.before.get(common_dir).cloned().unwrap_or_else(|| tips_of(common_dir));
        let mut ended = Vec::new();
        let known = self.update(|record| {
            let mut known = Brought::default();
            for entry in fs::read_dir(&self.folder).on("list", &self.folder)?.flatten() {
                let name = entry.file_name();
                let run = name.to_str().filter(|name| *name != RECORD).map(str::parse::<RunId>);
                if !run.is_some_and(|run| run.is_ok_and(|run| run != self.run)) {
                    continue;
                }
                let path = entry.path();
                let is_over = File::open(&path).on("read", &path)?.try_lock().is_ok();
                let start: Start = state::load_up_to(&path, VERSION)?.unwrap_or_default();
                for (Text(repo), old) in start.repos {
                    let old = old.into_iter().map(|(path, id)| (path.0, id)).collect();
                    if is_over {
                        record.add(brought(&repo, &old, &tips_of(&repo)));
                    } else if repo == common_dir {
                        known.extend(brought(&repo, &old, &tips));
                    }
                }
                if is_over {
                    ended.push(path);
                }
            }
            known
                .extend(Brought { commits: record.commits.clone(), unread: record.unread.clone() });
            Ok(known)
        })?;
        for path in ended {
            let _ = fs::remove_file(path);
        }
        Ok((tips, known))
    }

    /// Puts what the run has brought on the record. `has_touched` says whether it may have changed a
    /// path: what the user has committed meanwhile stays theirs.
    pub(crate) fn conclude(&mut self, has_touched: impl Fn(&Path) -> bool) -> Result<()> {
        let mut all = Brought::default();
        for (common_dir, old) in &self.before {
            let in_tables = ["packed-refs", "reftable/tables.list"].map(|it| common_dir.join(it));
            let may_be_any = old.is_empty() || in_tables.iter().any(|path| has_touched(path));
            let mut new = tips_of(common_dir);
            // A work tree has reftables of its own.
            new.retain(|path, _| {
                let mut way = path.ancestors().take_while(|above| above != common_dir);
                may_be_any || path.ends_with("HEAD") || way.any(&has_touched)
            });
            all.extend(brought(common_dir, old, &new));
        }
        if all != Brought::default() {
            self.update(|record| {
                record.add(all);
                Ok(())
            })?;
        }
        if let Some(_locked) = self.start.take() {
            let _turn = self.take_turn()?;
            let path = self.folder.join(self.run.as_str());
            fs::remove_file(&path).on("remove", &path)?;
        }
        Ok(())
    }

    /// Has `judge` go by the record of remotes, and stores the one that it returns.
    pub(crate) fn with_remotes<T>(&self, judge: impl FnOnce(Remotes) -> (Remotes, T)) -> Result<T> {
        self.update(|record| {
            let raw = |text: &String| text.clone().into_bytes();
            let (remotes, verdict) = judge(Remotes {
                used: record.remotes_used.iter().map(raw).collect(),
                of_runs: record.remotes_of_runs.iter().map(|(a, b)| (raw(a), raw(b))).collect(),
            });
            // A run may use only names that are ASCII.
            let text = |raw: &Vec<u8>| String::from_utf8_lossy(raw).into_owned();
            record.remotes_used = remotes.used.iter().map(text).collect();
            record.remotes_of_runs =
                remotes.of_runs.iter().map(|(a, b)| (text(a), text(b))).collect();
            Ok(verdict)
        })
    }
}

/// The shared git folder of the repository that would keep refs at `path`, going by its names.
fn holder_of_refs(path: &Path) -> Option<&Path> {
    if !Origins::may_hold_refs(path) {
        return None;
    }
    let is_storage = |it: &&Path| {
        ["refs", "reftable", "packed-refs", "HEAD"].iter().any(|name| it.ends_with(name))
    };
    let stores = path.ancestors().filter(is_storage).filter_map(Path::parent);
    // A project may lie in a folder with such a name, and a ref may have one.
    let is_git_dir = |folder: &&Path| folder.join("HEAD").exists() || path == folder.join("HEAD");
    let git_dir = stores.filter(is_git_dir).last()?;
    let git_dir = if git_dir.ends_with("logs") { git_dir.parent()? } else { git_dir };
    match git_dir.parent() {
        Some(above) if above.ends_with("worktrees") && above.with_file_name("HEAD").exists() => {
            above.parent()
        }
        _ => Some(git_dir),
    }
}
