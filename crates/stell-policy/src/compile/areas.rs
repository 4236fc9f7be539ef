//! Lays out the file tree that the command is given.

use std::path::{Path, PathBuf};

use stell_base::os::{FileTypeExt, MetadataExt};
use stell_base::paths::{Resolved, lexical};
use stell_base::text::{shell_word, shown};
use stell_base::{Error, Result};
use stell_plan::{Area, Areas, Sockets};

use super::Compiler;
use crate::preset::CATALOG;

/// Grants as they are gathered, with the links that lead to them.
#[derive(Default)]
pub(super) struct Grants {
    pub areas: Areas,
    links: Vec<(PathBuf, PathBuf)>,
}

impl Grants {
    pub(super) fn add(&mut self, place: Resolved, area: Area) {
        let rank = |area: &Area| match area {
            Area::Home(_) => 0,
            Area::Read => 1,
            Area::Cache => 2,
            Area::Private(_) => 3,
            Area::Write => 4,
            _ => 5,
        };
        let slot = self.areas.0.entry(place.real).or_insert_with(|| area.clone());
        if rank(&area) > rank(slot) {
            *slot = area;
        }
        self.links.extend(place.links);
    }

    /// A link on the way to `place` that a command could have made, to be granted its target.
    pub(super) fn planted<'a>(
        &self,
        writable: &[PathBuf],
        place: &'a Resolved,
    ) -> Option<&'a Path> {
        let within = |path: &Path| writable.iter().any(|folder| path.starts_with(folder));
        let link = place.links.iter().map(|(link, _)| &**link).find(|link| within(link))?;
        (!self.areas.writes(&place.real)).then_some(link)
    }

    /// Drops each area that adds nothing to the one above it, then restores the links.
    fn settle(self) -> Areas {
        let mut areas = Areas::default();
        for (path, area) in self.areas.0 {
            let needless = match (areas.covering(&path), &area) {
                (Some((_, above)), Area::Read | Area::Generated(_)) => above.shows_host(),
                (Some((_, above)), Area::Write | Area::Cache) => *above == Area::Write,
                _ => false,
            };
            if !needless {
                areas.0.insert(path, area);
            }
        }
        for (link, text) in self.links {
            if matches!(
                areas.covering(&link),
                None | Some((_, Area::Home(_) | Area::Private(_) | Area::Temp))
            ) {
                areas.0.entry(link).or_insert(Area::Link(text));
            }
        }
        areas
    }
}

impl Compiler<'_> {
    pub(super) fn lay_out_areas(&mut self) -> Result<()> {
        let (policy, host) = (self.policy, &self.policy.host);
        let (manifest, temp) = (&policy.manifest, host.shared_temp());
        let mut grants = self.base(&temp);

        let root = host.resolve(&policy.root);
        self.check_writable(&policy.root, &root, &temp).map_err(|cause| {
            Error::new(format!("the project root {} is {cause}", shown(&policy.root)))
                .with_hint("work in a folder of its own, and mark it as the root with `stell init`")
        })?;
        if host.uid == 0
            && root.metadata.as_ref().is_some_and(|it| it.uid() != 0 && it.mode() & 2 == 0)
        {
            self.warn(
                "the project belongs to another user, and root has no special rights inside".into(),
            );
        }
        grants.add(root, Area::Write);
        self.grant_git_folder(&mut grants, &temp);
        let own = self.plan.kept.len();

        let mut writable: Vec<PathBuf> =
            manifest.write.keys().map(|path| host.resolve(path).real).collect();
        writable.push(policy.root.clone());
        self.grant_named(&mut grants, &writable, &temp)?;
        self.grant_agent_files(&mut grants, &writable)?;
        for (path, area) in self.implied() {
            if let Some(place) = host.find(path)
                && self.is_harmless(&place.real, &temp)
                && grants.planted(&writable, &place).is_none()
            {
                let area = self.without_tokens(&place).unwrap_or(area);
                grants.add(place, area);
            }
        }
        self.plan.areas = grants.settle();
        self.show_working_folder();
        self.stage(own)
    }

    /// What the policy's `write`, `read` and `sockets` name.
    fn grant_named(
        &mut self,
        grants: &mut Grants,
        writable: &[PathBuf],
        temp: &[PathBuf],
    ) -> Result<()> {
        let (host, manifest) = (&self.policy.host, &self.policy.manifest);
        let mut sockets = Vec::new();
        for (verb, list) in
            [("write", &manifest.write), ("read", &manifest.read), ("socket", &manifest.sockets)]
        {
            for (path, origin) in list {
                let place = host.resolve(path);
                let refuse = |cause: &str, hint: String| {
                    Error::new(format!(
                        "{origin} cannot grant {verb} {}: it is {cause}",
                        shown(path)
                    ))
                    .with_hint(hint)
                };
                let checked = match verb {
                    "write" => self.check_writable(path, &place, temp),
                    _ => self.check_readable(&place.real, temp),
                };
                checked.map_err(|cause| refuse(cause, "name a narrower path".into()))?;
                if let Some(link) = grants.planted(writable, &place) {
                    return Err(refuse(
                        &format!(
                            "reached through the link {}, which a command can change",
                            shown(link)
                        ),
                        format!("if you mean {}, name that", shell_word(&place.real)),
                    ));
                }
                let Some(kind) = place.metadata.as_ref().map(|found| found.file_type()) else {
                    self.warn(format!(
                        "{verb} {} from {origin} does not exist, so it is not granted",
                        shown(path)
                    ));
                    continue;
                };
                let in_dev = place.real.starts_with("/dev") && !place.real.starts_with("/dev/shm");
                let area = match verb {
                    "socket" if !kind.is_socket() => {
                        return Err(refuse("not a socket", "name the socket itself".into()));
                    }
                    "socket" => {
                        sockets.push(place.real.clone());
                        Area::Read
                    }
                    "read" if in_dev => {
                        return Err(refuse(
                            "a device",
                            "a device can only be granted for writing".into(),
                        ));
                    }
                    "read" => Area::Read,
                    _ if in_dev => Area::Device,
                    _ => {
                        self.plan.kept.push(place.real.clone());
                        Area::Write
                    }
                };
                grants.add(place, area);
            }
        }
        if manifest.switches.confine_sockets && manifest.contains_writes() {
            self.plan.sockets = Sockets::Listed(sockets);
        }
        Ok(())
    }

    /// What the preset gives before the project and the user's grants.
    fn base(&mut self, temp: &[PathBuf]) -> Grants {
        let (host, manifest, mounts) =
            (&self.policy.host, &self.policy.manifest, self.plan.mounts());
        let mut grants = Grants::default();
        let mut add = |path: &Path, area| grants.add(host.resolve(path), area);
        if mounts || manifest.contains_writes() {
            add("/dev".as_ref(), Area::Dev);
            add("/proc".as_ref(), Area::Proc);
        }
        if !manifest.contains_writes() {
            add("/".as_ref(), Area::Write);
            if Path::new("/dev/shm").is_dir() {
                add("/dev/shm".as_ref(), Area::Write);
            }
            return grants;
        }
        if mounts {
            // `$TMPDIR` comes last. It may be any folder, and is out of view if reads are confined.
            let (fixed, own) = temp.split_at(3);
            let own = own.iter().filter(|dir| {
                !self.has_private_home()
                    && !dir.starts_with(&self.policy.root)
                    && !host.home.real.starts_with(dir)
            });
            fixed.iter().chain(own).filter(|dir| dir.is_dir()).for_each(|dir| add(dir, Area::Temp));
        } else {
            add(&self.target.temp, Area::Write);
        }
        if !self.has_private_home() {
            add("/".as_ref(), Area::Read);
            if host.home.metadata.is_some() {
                grants.add(host.home.clone(), Area::Read);
            }
            return grants;
        }
        CATALOG
            .system
            .iter()
            .filter_map(|path| host.find(path))
            .for_each(|place| grants.add(place, Area::Read));
        grants.links.extend(host.home.links.clone());
        // One holds mount points where the other holds links, and both may be in use at once.
        let kept = self.plan.state.folder.join(if mounts { "home" } else { "home-landlock" });
        grants.areas.0.insert(self.home_inside(), Area::Home(kept));
        let identity = self.user_git.without_secrets(host);
        if !identity.is_empty() {
            let file = Area::Generated(self.generate(identity));
            grants.areas.0.insert(self.home_inside().join(".gitconfig"), file);
        }
        grants
    }

    pub(super) fn has_private_home(&self) -> bool {
        self.policy.manifest.switches.confine_reads && self.policy.manifest.contains_writes()
    }

    /// Where the private home appears. A container may give a user `/` for a home.
    pub(super) fn home_inside(&self) -> PathBuf {
        let home = &self.policy.host.home.real;
        if home.parent().is_some() { home.clone() } else { "/home/stell".into() }
    }

    /// A linked worktree or a submodule commits to a git folder outside the project.
    fn grant_git_folder(&mut self, grants: &mut Grants, temp: &[PathBuf]) {
        let (host, root) = (&self.policy.host, &self.policy.root);
        let Some(repo) = self.repo.clone() else { return };
        let granted = |path: &PathBuf| repo.common_dir.starts_with(host.resolve(path).real);
        if repo.top != *root
            || repo.common_dir.starts_with(root)
            || self.policy.manifest.write.keys().any(granted)
        {
            return;
        }
        let claimed = repo.claimed_dir(host).map(|dir| host.resolve(dir));
        match claimed.filter(|dir| self.check_writable(&dir.real, dir, temp).is_ok()) {
            Some(dir) => {
                self.plan.kept.push(dir.real.clone());
                grants.add(dir, Area::Write);
            }
            None if !self.policy.manifest.contains_writes() => {}
            None => self.warn(format!(
                ".git leads to {0}, which does not point back at this project; if it is this project's, add --write {0}",
                shell_word(&repo.common_dir)
            )),
        }
    }

    pub(super) fn check_readable(&self, real: &Path, temp: &[PathBuf]) -> Result<(), &'static str> {
        // `$TMPDIR` may be a folder that the user set aside within the project.
        let own_temp = real != Path::new("/tmp")
            && real.parent().is_some_and(|up| up.starts_with(&self.policy.root));
        if self.policy.manifest.contains_writes() && !own_temp && temp.iter().any(|dir| dir == real)
        {
            Err("the shared temp folder")
        } else if real.starts_with(&self.policy.host.state.real) {
            Err("in stell's own state")
        } else if real.starts_with("/proc") || real == Path::new("/dev") {
            Err("provided by the sandbox itself")
        } else {
            Ok(())
        }
    }

    pub(super) fn check_writable(
        &self,
        written: &Path,
        place: &Resolved,
        temp: &[PathBuf],
    ) -> Result<(), &'static str> {
        let host = &self.policy.host;
        let homes =
            [host.home.real.clone(), lexical("/".as_ref(), host.var("HOME").unwrap_or_default())];
        let forms = [place.real.clone(), lexical("/".as_ref(), written)];
        if forms.iter().any(|form| homes.iter().any(|home| home.starts_with(form))) {
            Err("your home folder or a folder above it")
        } else if place.real.starts_with(&host.config.real) {
            Err("stell's own config")
        } else {
            self.check_readable(&place.real, temp)
        }
    }

    /// `--dir` can select a project that the working folder is not in.
    fn show_working_folder(&mut self) {
        let (cwd, areas) = (&self.plan.cwd, &mut self.plan.areas);
        if !areas.shows(cwd) {
            areas.0.entry(cwd.clone()).or_insert(Area::Folder);
            self.plan.notes.push(format!(
                "the working folder {} is outside the project, so its files are out of view",
                shown(cwd)
            ));
        }
        let outer = self.repo.as_ref().filter(|repo| !self.plan.areas.writes(&repo.common_dir));
        if let Some(repo) = outer
            .filter(|repo| repo.top != self.plan.root && repo.top != self.policy.host.home.real)
        {
            self.plan.notes.push(format!(
                "the project is a part of a larger repository; to commit, add --read {} --write {}",
                shell_word(&repo.top),
                shell_word(&repo.common_dir)
            ));
        }
    }
}
