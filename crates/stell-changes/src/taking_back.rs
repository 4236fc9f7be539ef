//! Takes back from the host what the command has written there itself, and the host must not obey.
//!
//! A new repository is made on the host: git must find its own files in it, and most are gone again
//! before the run ends. What is left then is judged, and what is not harmless moves into the stage.
//! No file is taken that was there before the run: what makes git obey it is taken instead.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use stell_base::Host;
use stell_git::{Repo, UserConfig, with_changes};

use crate::host_writer::HostWriter;
use crate::layers::source_in;
use crate::likeness::{Sharing, clone_tree, paths_in, remove_tree};
use crate::new_repos::{GIT_FOLDER_PARTS, Outcome, is_dot_git};
use crate::review::Waits;
use crate::run_span::RunSpan;
use crate::stage::base_of;
use crate::state::Kind;
use crate::tree::{Tree, beneath, content_of, is_empty};

/// What is to be judged when the run ends.
#[derive(Debug, Default)]
pub(crate) struct Unjudged {
    /// The folders that may have become git folders, or been changed as such.
    pub git_folders: BTreeSet<PathBuf>,
    /// Those of them that were git folders already.
    pub users_git_folders: BTreeSet<PathBuf>,
    /// The paths that the command has changed in them, in lower case: a file system may ignore case.
    touched: BTreeSet<PathBuf>,
    /// Each `.git`, and the settings in new repositories.
    pub paths: BTreeSet<PathBuf>,
}

impl Unjudged {
    pub(crate) fn touch(&mut self, path: &Path) {
        self.touched.insert(path.as_os_str().to_ascii_lowercase().into());
    }

    pub(crate) fn has_touched(&self, path: &Path) -> bool {
        self.touched.contains(Path::new(&path.as_os_str().to_ascii_lowercase()))
    }
}

/// What has come of judging it.
#[derive(Debug, Default)]
pub(crate) struct Swept {
    pub waiting: Vec<Waits>,
    /// What is not harmless, and stays on the host all the same since it may be the user's.
    pub left: Vec<PathBuf>,
}

/// Where the stage in `folder` has the user's own version of `path`, from before the run changed it.
pub(crate) fn users_version(folder: &Path, roots: &[PathBuf], path: &Path) -> PathBuf {
    source_in(&folder.join("before"), roots, path)
}

pub(crate) struct TakingBack<'a> {
    pub host: &'a Host,
    /// The stage's.
    pub folder: &'a Path,
    pub roots: &'a [PathBuf],
    /// Where a second copy of all that is taken goes, which outlasts the stage.
    pub keepsakes: PathBuf,
    pub span: RunSpan,
    pub unjudged: &'a Unjudged,
    pub writer: HostWriter<'a>,
    /// Whether a commit of the user's vouches for what the host has at a path.
    pub accepts: &'a mut dyn FnMut(&Path) -> bool,
    pub swept: Swept,
}

impl TakingBack<'_> {
    /// One file that cannot be taken back does not spare the others.
    pub(crate) fn sweep(mut self) -> io::Result<Swept> {
        let outcome = Outcome::on_host(self.host, self.roots);
        let unjudged = self.unjudged;
        let (dot_gits, mut settings): (BTreeSet<PathBuf>, BTreeSet<PathBuf>) =
            unjudged.paths.iter().cloned().partition(|path| is_dot_git(path));
        let mut results = Vec::new();
        // A `.git` that waits whole must not have lost any of its files first.
        for dot_git in &dot_gits {
            results.push(self.judge_work_tree(dot_git, &mut settings));
        }
        for folder in unjudged.git_folders.iter().filter(|it| outcome.is_git_folder(it)) {
            results.extend(self.judge_git_folder(&outcome, folder));
        }
        for dot_git in &dot_gits {
            if !self.is_harmless(&outcome, dot_git) {
                results.push(self.take_gits_file(&outcome, dot_git));
            }
        }
        for path in &settings {
            if self.is_unvouched(path) {
                results.push(self.withhold(path));
            }
        }
        results.into_iter().collect::<io::Result<()>>()?;
        // A folder of settings goes if it has lost them all.
        for path in settings.iter().rev() {
            let has_lost_any = self.swept.waiting.iter().any(|it| it.path().starts_with(path));
            if has_lost_any && is_empty(&mut Tree::default(), path)? && self.span.has_made(path) {
                self.writer.remove(path)?;
            }
        }
        remove_tree(&self.folder.join("before"))?;
        Ok(self.swept)
    }

    fn judge_git_folder(&mut self, outcome: &Outcome, folder: &Path) -> Vec<io::Result<()>> {
        let mut paths = outcome.obeyed_in(folder);
        let was_one = self.unjudged.users_git_folders.contains(folder);
        if was_one {
            paths.retain(|path| self.unjudged.has_touched(path));
        }
        paths.retain(|path| !self.is_harmless(outcome, path));
        let (dormant, mut runs): (Vec<PathBuf>, Vec<PathBuf>) =
            paths.into_iter().partition(|path| !was_one && self.was_dormant(outcome, path));
        let (moved_in, untouched): (Vec<PathBuf>, Vec<PathBuf>) =
            dormant.iter().cloned().partition(|path| self.unjudged.has_touched(path));
        let mut results = Vec::new();
        if !dormant.is_empty() {
            results.push(self.unmake_git_folder(outcome, folder, !untouched.is_empty()));
        }
        if outcome.is_git_folder(folder) {
            runs.extend(moved_in);
            self.swept.left.extend(untouched);
        }
        runs.retain(|path| exists(path));
        results.extend(runs.iter().map(|path| self.take_gits_file(outcome, path)));
        results
    }

    /// Withholds what the run has added to make a git folder of `folder`. If that `must` succeed, what
    /// it has only moved there goes too.
    fn unmake_git_folder(
        &mut self,
        outcome: &Outcome,
        folder: &Path,
        must: bool,
    ) -> io::Result<()> {
        let mut parts = GIT_FOLDER_PARTS.map(|name| folder.join(name)).to_vec();
        parts.retain(|part| {
            self.span.has_added(part) || (must && self.unjudged.has_touched(part) && exists(part))
        });
        parts.sort_by_key(|part| !self.span.has_added(part));
        for part in parts {
            if outcome.is_git_folder(folder) {
                self.withhold(&part)?;
            }
        }
        Ok(())
    }

    /// Whether git's file at `path` is as the user had it, leads nowhere new, or is in their commits.
    fn is_harmless(&mut self, outcome: &Outcome, path: &Path) -> bool {
        let before = users_version(self.folder, self.roots, path);
        let states = [path, &before].map(|it| Tree::default().read_as(it, false));
        matches!(&states, [Ok(now), Ok(before)] if now.is_same(before))
            || outcome.is_harmless_pointer(path)
            || (self.accepts)(path)
    }

    /// Whether the file at `path` is older than the run, and git did not obey it then and must not now.
    fn was_dormant(&self, outcome: &Outcome, path: &Path) -> bool {
        let is_routine = |text: Vec<u8>| outcome.sort_keys(path, [&[], &text]).1.is_empty();
        !exists(&users_version(self.folder, self.roots, path))
            && !outcome.config_at(path).is_some_and(is_routine)
            && !self.span.has_added(path)
    }

    /// Leaves the host with the user's version of `path`, and with the harmless keys if it is a config.
    fn take_gits_file(&mut self, outcome: &Outcome, path: &Path) -> io::Result<()> {
        let before = users_version(self.folder, self.roots, path);
        let Some(new) = outcome.config_at(path) else {
            self.withhold(path)?;
            return self.writer.put_back(&before, path).map(drop);
        };
        let old = content_of(&before).unwrap_or_default();
        let (harmless, others) = outcome.sort_keys(path, [&old, &new]);
        // Only the keys are the run's: git might read more in its text than stell does.
        let for_host = with_changes(&old, &harmless);
        if for_host.eq_ignore_ascii_case(&new) && !Tree::default().look(path)?.has_other_names() {
            return Ok(());
        }
        if !self.take(path)? {
            return Ok(());
        }
        let staged = source_in(self.folder, self.roots, path);
        let base = base_of(self.folder, &staged);
        fs::create_dir_all(base.parent().unwrap_or(&base))?;
        fs::write(&base, for_host)?;
        fs::set_permissions(&base, staged.metadata()?.permissions())?;
        self.writer.put(&base, path, Sharing::Copy)?;
        if others.is_empty() {
            return remove_tree(&staged);
        }
        self.swept.waiting.push(Waits::Keys(path.into(), others));
        Ok(())
    }

    /// Adds to `settings` the programs that the run has put in the work tree of `dot_git`. An older one
    /// can be kept from git only by keeping the repository from it.
    fn judge_work_tree(
        &mut self,
        dot_git: &Path,
        settings: &mut BTreeSet<PathBuf>,
    ) -> io::Result<()> {
        let (added, mut older): (Vec<PathBuf>, Vec<PathBuf>) =
            self.programs_beside(dot_git).into_iter().partition(|it| self.span.has_added(it));
        settings.extend(added);
        older.retain(|path| !settings.contains(path) && self.is_unvouched(path));
        if !older.is_empty() && self.span.has_made(dot_git) {
            return self.withhold(dot_git);
        }
        self.swept.left.extend(older);
        Ok(())
    }

    /// The files that the user's config has git run in the work tree of `dot_git`, and the links to them.
    fn programs_beside(&self, dot_git: &Path) -> Vec<PathBuf> {
        let tree = &mut Tree::default();
        let Some(repo) = dot_git.parent().and_then(Repo::at) else { return Vec::new() };
        let mut paths = Vec::new();
        let mut configs = UserConfig::load(self.host, None).files().to_vec();
        // A key of the run's that names a program is about to be taken back itself.
        let own = [repo.common_dir.join("config"), repo.git_dir.join("config.worktree")];
        for config in own {
            let folder = config.parent().unwrap_or(&config);
            let is_judged = self.unjudged.git_folders.contains(folder)
                && (self.unjudged.has_touched(&config)
                    || !self.unjudged.users_git_folders.contains(folder));
            configs.push(if is_judged {
                users_version(self.folder, self.roots, &config)
            } else {
                config
            });
        }
        for program in repo.programs_named_in(self.host, &configs) {
            let way = program.ancestors().take_while(|it| *it != repo.top);
            let is_link = |it: &&Path| tree.look(it).is_ok_and(|found| found.kind == Kind::Link);
            paths.extend(way.filter(is_link).map(Path::to_owned));
            paths.extend(tree.descendants(&program).unwrap_or_default());
            paths.push(program);
        }
        paths
    }

    fn is_unvouched(&mut self, path: &Path) -> bool {
        let kind = Tree::default().look(path).map(|found| found.kind);
        !matches!(kind, Ok(Kind::Missing | Kind::Folder)) && !(self.accepts)(path)
    }

    /// Has all of `path` wait.
    fn withhold(&mut self, path: &Path) -> io::Result<()> {
        if self.take(path)? {
            self.swept.waiting.push(Waits::Copy(path.into()));
        }
        Ok(())
    }

    /// Moves the host's entry at `path` into the stage, unless it has changed since the run died. Says
    /// whether it did.
    fn take(&mut self, path: &Path) -> io::Result<bool> {
        let entries: Vec<PathBuf> = paths_in(path)?.iter().map(|it| beneath(path, it)).collect();
        for entry in &entries {
            if self.span.has_changed_since(entry, self.roots)? {
                self.swept.left.push(path.into());
                return Ok(false);
            }
        }
        // The command may have seen to it that there is no room in the stage or in the journal. The
        // entry then gets a name that nothing obeys.
        if let Err(error) = self.move_to_stage(path, &entries) {
            let mut aside = path.as_os_str().to_owned();
            aside.push(".unreviewed");
            Tree::default().rename(path, aside.as_ref())?;
            let aside = stell_base::text::shown(aside);
            return Err(io::Error::other(format!("{error}; see {aside}")));
        }
        Ok(true)
    }

    fn move_to_stage(&mut self, path: &Path, entries: &[PathBuf]) -> io::Result<()> {
        for folder in [&self.keepsakes, self.folder] {
            let copy = source_in(folder, self.roots, path);
            fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
            clone_tree(path, &copy)?;
        }
        entries.iter().rev().try_for_each(|entry| self.writer.remove(entry))
    }
}

fn exists(path: &Path) -> bool {
    Tree::default().look(path).is_ok_and(|found| found.kind != Kind::Missing)
}
