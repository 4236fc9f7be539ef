//! Takes back from the host what the command has written there itself, and the host must not obey.
//!
//! A new repository is made on the host: git must find its own files in it, and most are gone again
//! before the run ends. What is left then is judged, and what is not harmless moves into the stage.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use stell_base::Host;
use stell_git::{Repo, UserConfig, with_changes};

use crate::host_writer::HostWriter;
use crate::layers::source_in;
use crate::likeness::{Sharing, clone_entry, remove_tree};
use crate::new_repos::{Outcome, is_dot_git};
use crate::review::Waits;
use crate::stage::base_of;
use crate::state::Kind;
use crate::tree::{Tree, content_of, is_empty};

/// What is to be judged when the run ends.
#[derive(Debug, Default)]
pub(crate) struct Unjudged {
    /// The folders that may have become git folders, or been changed as such.
    pub git_folders: BTreeSet<PathBuf>,
    /// Each `.git`, and the settings in new repositories.
    pub paths: BTreeSet<PathBuf>,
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
    pub writer: HostWriter<'a>,
    /// Whether the host may have the settings file or program that it has at a path.
    pub accepts: &'a mut dyn FnMut(&Path) -> bool,
}

impl TakingBack<'_> {
    /// Returns what waits. One file that cannot be taken back does not spare the others.
    pub(crate) fn sweep(mut self, unjudged: &Unjudged) -> io::Result<Vec<Waits>> {
        let outcome = Outcome::on_host(self.host, self.roots);
        let mut taken = Vec::new();
        for folder in unjudged.git_folders.iter().filter(|it| outcome.is_git_folder(it)) {
            for path in outcome.obeyed_in(folder) {
                taken.push(self.judge_gits_file(&outcome, &path));
            }
        }
        let mut settings = BTreeSet::new();
        for path in &unjudged.paths {
            if is_dot_git(path) {
                taken.push(self.judge_gits_file(&outcome, path));
                settings.extend(self.programs_beside(path));
            } else {
                settings.insert(path.clone());
            }
        }
        for path in &settings {
            taken.push(self.judge_setting(path));
        }
        let waiting: Vec<Waits> =
            taken.into_iter().filter_map(Result::transpose).collect::<io::Result<_>>()?;
        // A folder of settings goes if it has lost them all.
        for path in settings.iter().rev() {
            let has_lost_any = waiting.iter().any(|waits| waits.path().starts_with(path));
            if has_lost_any && is_empty(&mut Tree::default(), path)? {
                self.writer.remove(path)?;
            }
        }
        remove_tree(&self.folder.join("before"))?;
        Ok(waiting)
    }

    fn judge_gits_file(&mut self, outcome: &Outcome, path: &Path) -> io::Result<Option<Waits>> {
        let tree = &mut Tree::default();
        let before = users_version(self.folder, self.roots, path);
        let now = tree.read_as(path, false)?;
        if now.is_same(&tree.read_as(&before, false)?) || outcome.is_harmless_pointer(path) {
            return Ok(None);
        }
        let Some(new) = outcome.config_at(path) else {
            self.take(path)?;
            if tree.look(&before)?.kind != Kind::Missing {
                self.writer.put_back(&before, path)?;
            }
            return Ok(Some(Waits::Copy(path.into())));
        };
        let old = content_of(&before).unwrap_or_default();
        let (harmless, others) = outcome.sort_keys(path, [&old, &new]);
        // Only the keys are the run's: git might read more in its text than stell does.
        let for_host = with_changes(&old, &harmless);
        if for_host.eq_ignore_ascii_case(&new) && !now.has_other_names() {
            return Ok(None);
        }
        let staged = source_in(self.folder, self.roots, path);
        let base = base_of(self.folder, &staged);
        self.take(path)?;
        fs::create_dir_all(base.parent().unwrap_or(&base))?;
        fs::write(&base, for_host)?;
        fs::set_permissions(&base, staged.metadata()?.permissions())?;
        self.writer.put(&base, path, Sharing::Copy)?;
        if others.is_empty() {
            return remove_tree(&staged).map(|()| None);
        }
        Ok(Some(Waits::Keys(path.into(), others)))
    }

    /// The files that the user's config has git run in the work tree of `dot_git`, and the links to them.
    fn programs_beside(&self, dot_git: &Path) -> Vec<PathBuf> {
        let tree = &mut Tree::default();
        let Some(repo) = dot_git.parent().and_then(Repo::at) else { return Vec::new() };
        let mut paths = Vec::new();
        for program in repo.programs(self.host, UserConfig::load(self.host, None).files()) {
            let way = program.ancestors().take_while(|it| *it != repo.top);
            let is_link = |it: &&Path| tree.look(it).is_ok_and(|found| found.kind == Kind::Link);
            paths.extend(way.filter(is_link).map(Path::to_owned));
            paths.extend(tree.descendants(&program).unwrap_or_default());
            paths.push(program);
        }
        paths
    }

    fn judge_setting(&mut self, path: &Path) -> io::Result<Option<Waits>> {
        let kind = Tree::default().look(path)?.kind;
        if matches!(kind, Kind::Missing | Kind::Folder) || (self.accepts)(path) {
            return Ok(None);
        }
        self.take(path)?;
        Ok(Some(Waits::Copy(path.into())))
    }

    /// Moves the host's entry at `path` into the stage. The command may have seen to it that there is
    /// no room there or in the journal, and the entry then gets a name that nothing obeys.
    fn take(&mut self, path: &Path) -> io::Result<()> {
        let tree = &mut Tree::default();
        let staged = source_in(self.folder, self.roots, path);
        let taken = fs::create_dir_all(staged.parent().unwrap_or(&staged))
            .and_then(|()| clone_entry(tree, path, &staged, Sharing::Copy))
            .and_then(|()| self.writer.remove(path));
        taken.or_else(|error| {
            let mut aside = path.as_os_str().to_owned();
            aside.push(".unreviewed");
            tree.rename(path, aside.as_ref())?;
            Err(io::Error::other(format!("{error}; see {}", stell_base::text::shown(aside))))
        })
    }
}
