//! Decides which paths within the areas are read-only or hidden all the same.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stell_base::Result;
use stell_base::os::MetadataExt;
use stell_base::paths::{Resolved, resolve};
use stell_base::text::shown;
use stell_git::Repo;
use stell_plan::{Area, Bound, Hold, Level, Network, Rule, RuleKind, Shape, Sockets, Watch};

use super::Compiler;
use crate::AGENT_LOCK;
use crate::preset::CATALOG;
use crate::scan::sockets;

impl Compiler<'_> {
    pub(super) fn place_holds(&mut self) -> Result<()> {
        let mut sighted = self.hold_matches()?;
        if self.policy.manifest.switches.protect_host_run {
            let granted = self.plan.areas.of(&Area::Write).filter(|path| **path != *self.plan.root);
            sighted.repos.extend(granted.filter_map(Repo::at));
            self.hold_git_files(&sighted.repos);
        }
        self.hold_own_files();
        self.hold_agent_settings();
        self.hide_credentials();
        if !self.plan.carves() {
            self.hide_sockets(sighted.sockets);
        }
        self.spread_holds();
        self.drop_covered_holds();
        self.ignore_hidden_files(&sighted.repos);
        self.warn_of_overruled_grants();
        self.pin_folders();
        self.plan.seen.repos = sighted.repos;
        self.plan.seen.user_excludes = self.user_git.excludes(&self.policy.host);
        Ok(())
    }

    /// Holds the link-free `path`, if the command could otherwise do what `rule` forbids.
    pub(super) fn hold(&mut self, path: &Path, rule: &Arc<Rule>) {
        let metadata = path.symlink_metadata().ok();
        self.hold_place(&Resolved { real: path.into(), links: Vec::new(), metadata }, rule);
    }

    pub(super) fn hold_as(&mut self, path: &Path, shape: Shape, rule: &Arc<Rule>) {
        let areas = &self.plan.areas;
        let hides = rule.hides && shape != Shape::Link;
        let writable_beneath =
            || shape == Shape::Folder && areas.of(&Area::Write).any(|area| area.starts_with(path));
        if !(areas.writes(path) || areas.shows(path) && (hides || writable_beneath())) {
            return;
        }
        if self.plan.root.starts_with(path) {
            // A link to `..`, or `core.hooksPath = .`, would make the whole project read-only.
            return self.warn(format!(
                "{} is not held, as it holds the whole project ({rule})",
                shown(path)
            ));
        }
        let hold = Hold { shape, rule: rule.clone(), level: self.level_of(rule) };
        if self.plan.holds.get(path).is_none_or(|old| strength(old) < strength(&hold)) {
            self.plan.holds.insert(path.to_owned(), hold);
        }
    }

    /// Landlock alone can hold a path only by sealing the folders above it, which the user's own
    /// rules are worth and a built-in one is not.
    fn level_of(&self, rule: &Rule) -> Level {
        let (manifest, watched) = (&self.policy.manifest, self.plan.watch != Watch::Off);
        let sealed_anyway = !manifest.protect.is_empty()
            || !manifest.hide.is_empty()
            || self.policy.files.contains(&AGENT_LOCK);
        match rule.kind {
            _ if !self.plan.carves() => Level::Kernel,
            RuleKind::Git | RuleKind::HostRun | RuleKind::AgentSetting if !watched => Level::None,
            RuleKind::Git | RuleKind::HostRun | RuleKind::AgentSetting => Level::Watched,
            RuleKind::PolicyFile if watched && !sealed_anyway => Level::Watched,
            _ => Level::Kernel,
        }
    }

    /// Holds what `path`, in a link-free folder, leads to, and each link on the way.
    pub(super) fn hold_with_links(&mut self, path: &Path, rule: &Arc<Rule>) {
        if let Some((folder, name)) = path.parent().zip(path.file_name()) {
            self.hold_place(&resolve(folder, name), rule);
        }
    }

    pub(super) fn hold_place(&mut self, place: &Resolved, rule: &Arc<Rule>) {
        self.hold_links(place, rule);
        match &place.metadata {
            Some(found) => self.hold_as(&place.real, shape(found), rule),
            None if self.plan.areas.writes(&place.real) => {
                self.plan.reserved.entry(place.real.clone()).or_insert_with(|| rule.clone());
            }
            None => {}
        }
    }

    pub(super) fn hold_links(&mut self, place: &Resolved, rule: &Arc<Rule>) {
        place.links.iter().for_each(|(link, _)| self.hold_as(link, Shape::Link, rule));
    }

    fn hold_git_files(&mut self, repos: &[Repo]) {
        let (host, rule) = (&self.policy.host, Rule::built_in(RuleKind::Git, false));
        let user_hooks = self.user_git.hooks(host);
        let mut paths = self.user_git.files().to_vec();
        paths.extend(
            repos.iter().flat_map(|repo| repo.obeyed(host, &self.policy.root, &user_hooks)),
        );
        for path in paths {
            let known = repos
                .iter()
                .find_map(|repo| Some((&repo.git_dir, path.strip_prefix(&repo.git_dir).ok()?)));
            let place =
                known.map_or_else(|| host.resolve(&path), |(folder, rest)| resolve(folder, rest));
            self.hold_place(&place, &rule);
        }
    }

    fn hold_own_files(&mut self) {
        let host = &self.policy.host;
        // Neither folder may exist yet. They are made before the command starts.
        for (folder, hides) in [(&host.state, true), (&host.config, false)] {
            let rule = Rule::built_in(RuleKind::Own, hides);
            self.hold_links(folder, &rule);
            self.hold_as(&folder.real, Shape::Folder, &rule);
        }
        if host.config_file().is_symlink() {
            self.hold_place(
                &host.resolve(host.config_file()),
                &Rule::built_in(RuleKind::Own, false),
            );
        }
        if [self.plan.processes, self.plan.memory]
            .iter()
            .any(|bound| matches!(bound, Some(Bound::Cgroup(_))))
        {
            self.hold("/sys/fs/cgroup".as_ref(), &Rule::built_in(RuleKind::Cgroup, false));
        }
    }

    fn hide_credentials(&mut self) {
        let (host, manifest) = (&self.policy.host, &self.policy.manifest);
        if !manifest.switches.hide_secrets {
            return;
        }
        let rule = Rule::built_in(RuleKind::SecretPath, true);
        for place in CATALOG.secret_paths.iter().filter_map(|path| host.find(path)) {
            let closed = |found: &Metadata| {
                found.uid() != host.uid && std::fs::File::open(&place.real).is_err()
            };
            let mut named = manifest.read.keys().chain(manifest.write.keys());
            if place.metadata.as_ref().is_some_and(|found| !closed(found))
                && !named.any(|grant| host.resolve(grant).real == place.real)
            {
                self.hold_place(&place, &rule);
            }
        }
    }

    fn hide_sockets(&mut self, mut candidates: Vec<PathBuf>) {
        let (host, manifest) = (&self.policy.host, &self.policy.manifest);
        let rule = Rule::built_in(RuleKind::Socket, true);
        let listed: Vec<PathBuf> =
            manifest.sockets.keys().map(|path| host.resolve(path).real).collect();
        if self.plan.sockets == Sockets::Open {
            let runtime = host.path_var("XDG_RUNTIME_DIR").map(Path::to_owned);
            let runtime = runtime.unwrap_or_else(|| format!("/run/user/{}", host.uid).into());
            // A resolver would look up any name for the command.
            let resolvers =
                CATALOG.resolver_sockets.iter().filter(|_| manifest.network != Network::Open);
            for place in CATALOG
                .daemon_sockets
                .iter()
                .chain(resolvers)
                .filter_map(|path| host.find(runtime.join(host.expand(path))))
            {
                if !listed.iter().any(|socket| socket.starts_with(&place.real)) {
                    self.hold(&place.real, &rule);
                }
            }
            if !manifest.switches.confine_sockets {
                return;
            }
        }
        let (absolute, relative): (Vec<_>, Vec<_>) =
            sockets::bound().into_iter().partition(|path| path.is_absolute());
        candidates.extend(absolute.iter().map(|path| host.resolve(path).real));
        if !relative.is_empty() {
            // The kernel lists a path as it was given to `bind`, so these could be anywhere.
            let granted = manifest.read.keys().chain(manifest.write.keys());
            candidates.extend(sockets::beneath(granted.map(|path| host.resolve(path).real)));
        }
        for path in candidates {
            if self.plan.areas.shows(&path) && !listed.contains(&path) && sockets::is_live(&path) {
                self.hold(&path, &rule);
            }
        }
    }

    /// Drops each hold that a held folder above it already covers.
    fn drop_covered_holds(&mut self) {
        let mut kept: BTreeMap<PathBuf, Hold> = BTreeMap::new();
        let mut above: Vec<(PathBuf, Hold)> = Vec::new();
        for (path, hold) in std::mem::take(&mut self.plan.holds) {
            above.retain(|(folder, _)| path.starts_with(folder));
            if above.iter().any(|(_, outer)| outer.rule.hides || strength(outer) >= strength(&hold))
            {
                continue;
            }
            if hold.shape == Shape::Folder {
                above.push((path.clone(), hold.clone()));
            }
            kept.insert(path, hold);
        }
        self.plan.holds = kept;
    }

    fn warn_of_overruled_grants(&mut self) {
        let (host, manifest) = (&self.policy.host, &self.policy.manifest);
        for (verb, list) in
            [("write", &manifest.write), ("read", &manifest.read), ("socket", &manifest.sockets)]
        {
            for path in list.keys() {
                let real = host.resolve(path).real;
                let overruling =
                    self.plan.hold_on(&real, verb != "write").map(|hold| hold.rule.clone());
                if let Some(rule) = overruling {
                    self.warn(format!(
                        "{verb} {} has no effect, as a deny always wins: {rule}",
                        shown(path)
                    ));
                }
            }
        }
    }

    /// Renaming a folder would carry a held path away, and free its name.
    fn pin_folders(&mut self) {
        let plan = &mut self.plan;
        if plan.carves() {
            return;
        }
        for path in plan.holds.keys() {
            for folder in path.ancestors().skip(1) {
                let movable = plan.areas.writes(folder)
                    && !(plan.mounts() && plan.areas.0.contains_key(folder));
                let held = || folder.ancestors().any(|above| plan.holds.contains_key(above));
                if !movable || !held() && !plan.pins.insert(folder.to_owned()) {
                    break;
                }
            }
        }
    }
}

fn shape(found: &Metadata) -> Shape {
    match found.file_type() {
        kind if kind.is_dir() => Shape::Folder,
        kind if kind.is_symlink() => Shape::Link,
        _ => Shape::File,
    }
}

fn strength(hold: &Hold) -> (bool, Level, bool) {
    (hold.rule.hides, hold.level, hold.rule.kind.is_users())
}
