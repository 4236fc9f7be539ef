//! Gives an agent its own files. Its folders are private, and only what its profile lists leads to
//! the host, so a setting that nobody has thought of cannot be planted there either.

use std::path::{Path, PathBuf};

use stell_base::paths::{bytes, resolve};
use stell_base::text::{sha256, shown};
use stell_base::{Error, Result};
use stell_plan::{Area, Carried, Rule, RuleKind, Syscalls};

use super::Compiler;
use super::areas::Grants;
use crate::agent::{Entry, StateFolder};

impl Compiler<'_> {
    pub(super) fn grant_agent_files(
        &mut self,
        grants: &mut Grants,
        writable: &[PathBuf],
    ) -> Result<()> {
        let (policy, host) = (self.policy, &self.policy.host);
        let Some(agent) = &policy.manifest.agent else { return Ok(()) };
        let mut settings: Vec<PathBuf> =
            agent.profile.settings.iter().map(|place| host.expand(&place.0)).collect();
        for folder in &agent.profile.state {
            let path = |entry: &Entry| folder.path(host).join(&entry.path);
            settings.extend(
                folder.settings.iter().flat_map(|entry| entry.paths_in(&folder.path(host))),
            );
            let is_granted = |path: &PathBuf| {
                !policy.manifest.contains_writes() || writable.iter().any(|it| path.starts_with(it))
            };
            settings.extend(
                folder
                    .made_if_missing
                    .iter()
                    .map(path)
                    .filter(|path| path.exists() || is_granted(path)),
            );
            let unshown = folder.unshown.iter().map(path).filter(is_granted);
            self.plan
                .agent
                .settings
                .extend(unshown.filter(|_| policy.manifest.switches.protect_host_run));
            // Without a copy to stand in for it, a file that is not all harmless is a setting.
            let mixed = folder.carry.iter().filter(|carried| carried.harmless.is_some());
            settings.extend(mixed.map(|carried| path(&carried.file)).filter(is_granted));
            if policy.manifest.contains_writes() {
                self.grant_state(folder, grants, writable)?;
            }
        }
        let temp = host.shared_temp();
        for place in settings.iter().map(|path| host.resolve(path)) {
            if policy.manifest.switches.protect_host_run {
                let named = place.links.last().map(|(link, _)| link);
                self.plan.agent.settings.extend(named.into_iter().chain([&place.real]).cloned());
            }
            if place.metadata.is_some()
                && self.is_harmless(&place.real, &temp)
                && grants.planted(writable, &place).is_none()
            {
                grants.add(place, Area::Read);
            }
        }
        let is_agent = self.target.program.as_deref().and_then(Path::file_name);
        if is_agent.is_some_and(|name| *name == *agent.name) {
            // With `nested`, the agent's own sandbox can start, and is left on.
            let strict = self.plan.syscalls == Syscalls::Strict;
            let args = agent.profile.without_own_sandbox.iter().filter(|_| strict);
            self.plan.first_args = Some(args.map(Into::into).collect());
        }
        Ok(())
    }

    fn grant_state(
        &mut self,
        folder: &StateFolder,
        grants: &mut Grants,
        writable: &[PathBuf],
    ) -> Result<()> {
        let (host, temp) = (&self.policy.host, self.policy.host.shared_temp());
        let top = host.resolve(folder.path(host));
        let refuse = |path: &Path, cause: &str| {
            Error::new(format!("the agent cannot keep its files in {}: it is {cause}", shown(path)))
                .with_hint("move them, or run with --agent none")
        };
        let is_home = top.real == host.home.real;
        if writable.iter().any(|granted| top.real.starts_with(granted)) {
            self.warn(format!(
                "all of {} is granted, so any key in it can be read, and only the settings that stell knows of are held",
                shown(&top.real)
            ));
            return Ok(());
        }
        let home = grants.areas.home().map(|(_, kept)| kept.to_owned());
        let in_home = home.zip(top.real.strip_prefix(&host.home.real).ok());
        // The private folder that stands in for it, and its place within that.
        let (private, within) = match in_home {
            Some((home, relative)) if is_home || !self.plan.mounts() => (home, relative.to_owned()),
            _ if !self.plan.mounts() => {
                return Err(refuse(&top.real, "outside the private home, and there are no mounts"));
            }
            _ => (self.kept_for("agent", &top.real), PathBuf::new()),
        };
        if !is_home && self.plan.mounts() {
            self.check_writable(&top.real, &top, &temp)
                .map_err(|cause| refuse(&top.real, cause))?;
            self.plan
                .agent
                .mount_points
                .extend((!self.has_private_home()).then(|| top.real.clone()));
            grants.add(top.clone(), Area::Private(private.clone()));
        }
        for entry in &folder.write {
            let place = resolve(&top.real, &entry.path);
            self.check_writable(&place.real, &place, &temp)
                .map_err(|cause| refuse(&place.real, cause))?;
            if grants.planted(writable, &place).is_some() {
                return Err(refuse(
                    &place.real,
                    "reached through a link that a command can change",
                ));
            }
            self.plan.agent.shared.insert(place.real.clone(), entry.is_folder);
            grants.add(place, Area::Write);
        }
        for carried in &folder.carry {
            let place = resolve(&top.real, &carried.file.path);
            let (path, copy) = (place.real.clone(), within.join(&carried.file.path));
            // In a read-only home there is no private folder around it.
            let mounted = is_home && !self.has_private_home();
            if mounted && place.metadata.is_none() {
                continue;
            } else if mounted {
                grants.add(place, Area::Private(private.join(&copy)));
            }
            self.plan.agent.carried.push(Carried {
                base: self.kept_for("carried", &private.join(&copy)),
                path,
                private: private.clone(),
                copy,
                mounted,
                harmless: carried.harmless.clone(),
                unreported: carried.unreported.clone(),
                keys: carried.keys.values().cloned().collect(),
                known_keys: Vec::new(),
            });
        }
        Ok(())
    }

    fn kept_for(&self, kind: &str, path: &Path) -> PathBuf {
        self.plan.state.folder.join(kind).join(&sha256(bytes(path))[..32])
    }

    /// Holds the settings wherever a grant would make them writable, and the profile itself.
    pub(super) fn hold_agent_settings(&mut self) {
        let (host, rule) = (&self.policy.host, Rule::built_in(RuleKind::AgentSetting, false));
        for path in self.plan.agent.settings.clone() {
            self.hold_place(&host.resolve(path), &rule);
        }
        if let Some(file) = self.policy.manifest.agent.as_ref().and_then(|it| it.file.as_ref()) {
            self.hold_place(&host.resolve(file), &Rule::built_in(RuleKind::Own, false));
        }
    }
}
