//! Lets a command change the files that the host obeys, and gives the host only what is harmless.
//! The rest waits for `stell apply`.

pub(crate) mod config;
mod judge;
mod origins;
mod reverting;
mod screen;
pub(crate) mod staged;
mod staged_repos;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use stell_base::text::{shown, some_of};
use stell_base::{Context, Host, Result, RunId};
use stell_changes::{
    Copies, Earlier, Ending, Journal, Kind, Sight, Stage, Store, Waits, earlier_changes,
    git_folder_of, is_dot_git,
};
use stell_git::{KeyChange, is_git_config};
use stell_plan::{Plan, Watch};
use stell_sandbox::Remounter;

pub(crate) use judge::Judge;
pub(crate) use origins::Origins;

use crate::prepared::Prepared;
use crate::project::Project;
use crate::terms::Terms;
use config::Copied;
use screen::{Mounted, Unmounted};

/// How soon after a change the host gets it, and how often what waits is looked at again.
const SOON: Duration = Duration::from_millis(50);
const SELDOM: Duration = Duration::from_millis(500);
/// With no mount, the command itself sees a change only once the host has it.
const AT_ONCE: Duration = Duration::from_millis(1);

pub(crate) struct Reviewing {
    plan: Arc<Plan>,
    pub copies: Copies,
    pub judge: Judge,
    configs: BTreeMap<PathBuf, Copied>,
    /// What waits from earlier runs, and this one sees.
    pub earlier: BTreeMap<PathBuf, Earlier>,
    /// The keys that waited in each config when the run began.
    earlier_keys: BTreeMap<PathBuf, Vec<KeyChange>>,
    /// With no mounts: the copies that have not been judged.
    fresh: BTreeSet<PathBuf>,
    /// When the copies are next to be settled.
    due: Option<Instant>,
    host: Host,
    store: Store,
    /// Whether the files of new repositories are judged.
    guards_new_repos: bool,
}

impl Reviewing {
    /// Takes on what waits from earlier runs, which is to be mounted before the command starts.
    pub(crate) fn begin(run: &Prepared, journal: &mut Journal) -> Result<Self> {
        let Prepared { plan, project, target, .. } = run;

        let mut reviewing = Self {
            plan: plan.clone(),
            copies: Copies::new(&project.store, &target.run, &plan.reviewed, Terms::later(run)),
            judge: Judge::new(plan.clone(), project, &target.run),
            configs: BTreeMap::new(),
            earlier_keys: BTreeMap::new(),
            fresh: BTreeSet::new(),
            due: None,
            host: project.host.clone(),
            store: project.store.clone(),
            earlier: BTreeMap::new(),
            guards_new_repos: run.policy.manifest.protects_host_run_files(),
        };
        reviewing.take_on_earlier(journal).step("show the changes that wait for review")?;
        if plan.makes_copies() {
            announce_removals(project, &reviewing.earlier);
        }
        Ok(reviewing)
    }

    fn take_on_earlier(&mut self, journal: &mut Journal) -> io::Result<()> {
        let plan = &self.plan;
        // A check finds them in the layers of the run that it checks.
        if plan.reviewed.is_empty() || plan.overlays.iter().any(|it| it.over.is_some()) {
            return Ok(());
        }
        self.earlier = earlier_changes(&self.store, |path, kind| may_show(plan, path, kind))?;
        if !plan.makes_copies() {
            return Ok(());
        }
        self.copies.take_on_earlier(journal, &self.earlier)?;
        for (_, path) in self.shown().into_iter().filter(|(_, path)| is_git_config(path)) {
            self.note_config(&path)?;
            self.earlier_keys.insert(path.clone(), self.configs[&path].changes());
        }
        Ok(())
    }

    /// Each copy, and its path in the sandbox.
    pub(crate) fn shown(&self) -> Vec<(PathBuf, PathBuf)> {
        self.copies.shown().map(|(path, source)| (source.into(), path.into())).collect()
    }

    /// Does the rest of what is needed before the command starts.
    pub(crate) fn prepare(&mut self) -> Result<()> {
        note_unwatched(&mut self.judge.origins, &self.plan)
    }

    pub(crate) fn show_with(&mut self, remounter: Remounter) {
        let mounts = self.plan.mounts();
        self.copies.set_screen(if mounts {
            Box::new(Mounted(remounter))
        } else {
            Box::new(Unmounted)
        });
        // Init answers nothing until the program has been executed, which then takes the watcher.
        if self.plan.watch != Watch::Everything {
            self.note_call();
        }
    }

    /// Notes that the command is running, so that its copies are looked after.
    pub(crate) fn note_call(&mut self) {
        if self.due.is_none() && self.copies.shown().next().is_some() {
            self.due = Some(Instant::now() + SELDOM);
        }
    }

    /// Notes that the copy at `path` has been made or changed.
    pub(crate) fn note_change(&mut self, path: &Path) {
        if self.plan.mounts() {
            self.due = Some(Instant::now() + SOON);
        } else {
            self.fresh.insert(path.into());
        }
    }

    /// To be called before the command changes the host's `path`, in case a repository comes of it.
    /// `is_in_new_repo` is whether settings there are left to the command.
    pub(crate) fn note_for_new_repo(
        &mut self,
        path: &Path,
        is_in_new_repo: bool,
    ) -> io::Result<()> {
        let plan = &self.plan;
        let git_folder = git_folder_of(path);
        let is_of_interest = is_in_new_repo || git_folder.is_some() || is_dot_git(path);
        if !is_of_interest
            || !self.guards_new_repos
            || !plan.makes_copies()
            || !plan.reviewed.iter().any(|root| path.starts_with(root))
        {
            return Ok(());
        }
        if let Some(folder) = git_folder.filter(|folder| !plan.holds_git_folder(folder)) {
            self.copies.note_git_folder(&self.host, folder, path)?;
        }
        let is_setting =
            is_in_new_repo && (plan.is_reviewed(path) || plan.is_reviewable_link(path));
        if is_setting || (is_dot_git(path) && !plan.knows_work_tree_of(path)) {
            self.copies.note_unjudged(path)?;
        }
        Ok(())
    }

    /// To be called before the command moves the folder `from`, with these `entries`, to `to`.
    pub(crate) fn note_folder_move(
        &mut self,
        from: &Path,
        to: &Path,
        entries: &[PathBuf],
    ) -> io::Result<()> {
        self.judge.origins.note_move(from, to);
        if !self.plan.reviewed.iter().any(|root| to.starts_with(root)) {
            return Ok(());
        }
        for entry in entries.iter().filter(|entry| git_folder_of(entry).is_some()) {
            self.note_for_new_repo(&from.join(entry), false)?;
            self.copies.carry_users_version(&from.join(entry), &to.join(entry))?;
        }
        Ok(())
    }

    pub(crate) fn patience(&self) -> Option<Duration> {
        if !self.fresh.is_empty() {
            return Some(AT_ONCE);
        }
        Some(self.due?.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn is_behind(&self) -> bool {
        !self.fresh.is_empty() || self.due.is_some_and(|due| due <= Instant::now())
    }

    /// Gives the host what is harmless, and shows again what the host has uncovered.
    pub(crate) fn settle(&mut self, journal: &mut Journal) {
        self.due = None;
        let mounts = self.plan.mounts();
        let fresh = std::mem::take(&mut self.fresh);
        for (_, path) in self.shown() {
            let settled = if is_git_config(&path) {
                self.settle_config(journal, &path).map(|()| Sight::Idle)
            } else if mounts || fresh.contains(&path) {
                self.copies.settle(journal, &path, &mut self.judge)
            } else {
                continue;
            };
            // What fails now is tried again, at the latest when the run ends.
            if !mounts && settled.is_ok_and(|sight| sight == Sight::InUse) {
                self.fresh.insert(path);
            }
        }
        if mounts {
            self.note_call();
        }
    }

    /// Leaves the host with what is harmless, and adds to `ending` what waits.
    pub(crate) fn finish(&mut self, journal: &mut Journal, ending: &mut Ending) {
        self.judge.note_end();
        self.copies.stop_showing();
        let mut failures = Vec::new();
        match self.sum_up(journal) {
            Ok(waiting) => ending.waiting = waiting,
            Err(error) => failures.push(error.to_string()),
        }
        for path in self.copies.left_on_host() {
            let name = shown(path.strip_prefix(&self.plan.root).unwrap_or(path));
            ending.findings.push(format!(
                "the run has made git obey {name}, which was there before; review it before you run git there"
            ));
        }
        let runs: BTreeSet<_> = self.earlier.values().map(|it| it.run.clone()).collect();
        ending.waiting_from =
            runs.into_iter().filter(|it| Stage::exists(&self.store, it)).collect();
        let is_watched = self.plan.watch != Watch::Off;
        let concluded =
            self.judge.origins.conclude(|path| !is_watched || journal.has_touched(path));
        failures.extend(concluded.err().map(|error| error.to_string()));
        failures.extend(self.judge.failure.take().map(|error| error.to_string()));
        for failure in failures {
            ending
                .findings
                .push(format!("changes to settings could not all be reviewed: {failure}"));
        }
    }

    fn sum_up(&mut self, journal: &mut Journal) -> io::Result<Vec<String>> {
        let mut judged = Vec::new();
        for (_, path) in self.shown().into_iter().filter(|(_, path)| is_git_config(path)) {
            self.settle_config(journal, &path)?;
            judged.push(path);
        }
        for (path, earlier) in &self.earlier_keys {
            if self.configs.get(path).is_some_and(|copied| copied.changes() == *earlier) {
                self.copies.forget(path)?;
            } else {
                self.copies.supersede(path)?;
            }
            judged.push(path.clone());
        }
        let waiting = self.copies.finish(journal, &self.host, &mut self.judge, &judged)?;
        let by_key = |waits| match (&waits, self.configs.get(Waits::path(&waits))) {
            (Waits::Copy(path), Some(copied)) => Waits::Keys(path.clone(), copied.changes()),
            _ => waits,
        };
        Ok(waiting.into_iter().map(|waits| describe(&self.plan, &by_key(waits))).collect())
    }
}

/// Says which files the host lacks while this run lasts: the user's own git takes them for deleted.
fn announce_removals(project: &Project, earlier: &BTreeMap<PathBuf, Earlier>) {
    let mut by_run: BTreeMap<&RunId, Vec<String>> = BTreeMap::new();
    for (path, Earlier { run, source }) in earlier {
        if source.is_none() {
            by_run.entry(run).or_default().push(project.name(path));
        }
    }
    for (run, names) in by_run {
        project.note(&format!(
            "until this run ends your project lacks {}, which run {run} removed, and `git commit -a` would commit that; decide with `stell apply {run}` or `stell discard {run}`",
            some_of(names)
        ));
    }
}

/// Whether a run with this `plan` may be shown an earlier change that leaves this `kind` at `path`.
fn may_show(plan: &Plan, path: &Path, kind: Kind) -> bool {
    let can_show = match kind {
        _ if !plan.makes_copies() => true,
        // The host would lack it meanwhile, and git would run without a hook or its config.
        Kind::Missing => !plan.is_in_git_dir(path),
        _ => plan.mounts(),
    };
    let is_link = kind == Kind::Link
        && plan.reviewed.iter().any(|root| path.starts_with(root))
        && plan.is_reviewable_link(path);
    let mut held = plan.holds.keys().filter(|held| held.starts_with(path));
    can_show && (plan.is_reviewed(path) || is_link) && held.all(|held| plan.is_reviewed(held))
}

/// What `waits`, in a few words.
fn describe(plan: &Plan, waits: &Waits) -> String {
    let path = waits.path();
    let name = shown(path.strip_prefix(&plan.root).unwrap_or(path));
    let reason = plan.rule_on(path).map_or("the host obeys it", |rule| rule.danger());
    match waits {
        Waits::Removal(_) => format!("the removal of {name}"),
        Waits::Copy(_) if is_dot_git(path) => {
            format!("{name} (with it, git on the host would run files that you have not reviewed)")
        }
        Waits::Keys(_, keys) if !keys.is_empty() => {
            format!("{} in {name} (git on the host would obey it)", config::names(keys))
        }
        _ => format!("{name} ({reason})"),
    }
}

/// A run with no watcher can change refs unseen, so they are noted before it starts.
pub(crate) fn note_unwatched(origins: &mut Origins, plan: &Plan) -> Result<()> {
    if plan.watch != Watch::Off {
        return Ok(());
    }
    for repo in &plan.seen.repos {
        if plan.areas.writes(&repo.common_dir) && !plan.stages(&repo.common_dir) {
            origins.note_repo(&repo.common_dir)?;
        }
    }
    Ok(())
}
