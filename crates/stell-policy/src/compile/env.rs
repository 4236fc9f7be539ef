//! The command's environment, and the settings that keep git away from hidden files.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use stell_base::RUN_ID_VARIABLE;
use stell_base::paths::{bytes, read_bounded};
use stell_base::text::shell_word;
use stell_git::{Config, Index, Repo};
use stell_plan::{Area, RuleKind};

use super::Compiler;

/// Where git inside finds the list of hidden files. stell builds `/dev` under every preset.
const EXCLUDES: &str = "/dev/.stell/ignore";

impl Compiler<'_> {
    /// What is passed or set, and the run's id.
    pub(super) fn inherit_env(&mut self) {
        let (host, manifest) = (&self.policy.host, &self.policy.manifest);
        let passes = |(name, _): &(&OsString, &OsString)| {
            !manifest.switches.filter_env
                || self.policy.may_inherit(&name.to_string_lossy()).allowed()
        };
        let env = &mut self.plan.env;
        env.extend(
            host.env.iter().filter(passes).map(|(name, value)| (name.clone(), value.clone())),
        );
        self.plan.dropped_variables = host.env.len() - env.len();

        let set =
            manifest.env.iter().filter_map(|(name, value)| Some((name.into(), value.clone()?)));
        env.insert("PWD".into(), host.cwd.clone().into());
        env.extend(set);
        env.insert(RUN_ID_VARIABLE.into(), self.target.run.as_str().into());
    }

    pub(super) fn build_env(&mut self) {
        self.inherit_env();
        let (host, manifest) = (&self.policy.host, &self.policy.manifest);
        let (mounts, inside) = (self.plan.mounts(), self.home_inside());
        let temp = manifest
            .contains_writes()
            .then(|| if mounts { "/tmp".into() } else { self.target.temp.clone() });
        let home = match self.plan.areas.0.get(&inside) {
            Some(Area::Home(kept)) if !mounts => Some(kept.clone()),
            Some(Area::Home(_)) if inside != host.home.real => Some(inside),
            _ => None,
        };
        for (name, path) in [("TMPDIR", temp), ("HOME", home)] {
            let is_set = manifest.env.get(name).is_some_and(Option::is_some);
            self.plan.env.extend(path.filter(|_| !is_set).map(|path| (name.into(), path.into())));
        }
    }

    /// `git add -A` fails on a file that it cannot read, so git inside is told to ignore them.
    pub(super) fn ignore_hidden_files(&mut self, repos: &[Repo]) {
        let host = &self.policy.host;
        let (mut list, mut warnings) = (Vec::new(), Vec::new());
        let mut replaced = self.user_git.excludes(host);
        for repo in repos {
            let hidden = self.plan.holds.iter().filter(|(_, hold)| hold.rule.hides);
            let hidden = hidden.filter(|(_, hold)| hold.rule.kind != RuleKind::Socket);
            let hidden: Vec<_> = hidden
                .filter_map(|(path, hold)| Some((path.strip_prefix(&repo.top).ok()?, hold)))
                .collect();
            if hidden.is_empty()
                || !repo.top.starts_with(&self.plan.root) && !self.plan.areas.shows(&repo.top)
            {
                continue;
            }
            hidden.iter().for_each(|(relative, _)| exclude(relative, &mut list));
            let local = Config::load(&[repo.common_dir.join("config")], host, &|_, _| false);
            if let Some(file) = local
                .paths("core", "excludesfile")
                .last()
                .filter(|_| self.plan.root.starts_with(&repo.top))
            {
                replaced = repo.top.join(host.expand(file));
            }
            let named: Vec<_> =
                hidden.iter().filter(|(_, hold)| hold.rule.kind == RuleKind::Pattern).collect();
            if !named.is_empty() {
                let wanted: std::collections::HashSet<_> =
                    named.iter().map(|(relative, _)| bytes(relative)).collect();
                let index = Index::read(repo, &|path| wanted.contains(path));
                warnings.extend(index.0.first().map(|entry| {
                    format!(
                        "git tracks the hidden file {0}, so its history shows it and `git add -A` fails on it",
                        shell_word(stell_base::paths::from_bytes(&entry.path))
                    )
                }));
            }
        }
        warnings.into_iter().for_each(|warning| self.warn(warning));
        if list.is_empty() {
            return;
        }
        // A command may have pointed the setting at a secret.
        let own = host.resolve(replaced);
        let readable = self.plan.may_read(&own.real).allowed();
        let own = read_bounded(&own.real, 1 << 20).ok().filter(|_| readable).unwrap_or_default();
        let kept = self.generate([own, b"\n".into(), list].concat());
        let path: PathBuf = if self.plan.mounts() { EXCLUDES.into() } else { kept.clone() };
        self.plan.areas.0.insert(path.clone(), Area::Generated(kept));

        let env = &mut self.plan.env;
        let count =
            env.get(OsStr::new("GIT_CONFIG_COUNT")).and_then(|count| count.to_str()?.parse().ok());
        let count: u64 = count.map_or(0, |count: u32| count.into());
        env.insert(format!("GIT_CONFIG_KEY_{count}").into(), "core.excludesFile".into());
        env.insert(format!("GIT_CONFIG_VALUE_{count}").into(), path.into());
        env.insert("GIT_CONFIG_COUNT".into(), (count + 1).to_string().into());
    }
}

/// Appends a line of an ignore file that matches exactly `relative`.
fn exclude(relative: &Path, list: &mut Vec<u8>) {
    list.push(b'/');
    for &byte in bytes(relative) {
        match byte {
            b'\n' | b'\r' => list.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => list.extend([b'\\', byte]),
            _ => list.push(byte),
        }
    }
    list.push(b'\n');
}
