//! Turns what the patterns match in the project into holds.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stell_base::os::MetadataExt;
use stell_base::paths::bytes;
use stell_base::text::{count, shown};
use stell_base::{Error, Result};
use stell_git::{Index, Repo};
use stell_plan::pattern::{Matcher, Pattern};
use stell_plan::{Origin, Patterns, Rule, RuleKind};

use super::Compiler;
use crate::preset::CATALOG;
use crate::scan::{Found, scan};
use crate::{AGENT_LOCK, STELL_YAML};

/// What the walk of the project met besides matches.
pub(super) struct Sighted {
    pub repos: Vec<Repo>,
    pub sockets: Vec<PathBuf>,
}

impl Compiler<'_> {
    pub(super) fn hold_matches(&mut self) -> Result<Sighted> {
        let root = &self.policy.root;
        self.plan.patterns = self.patterns();
        self.plan.seen.at = file_time();
        let rules = self.plan.patterns.rules.clone();
        let mut sighted =
            Sighted { repos: self.repo.iter().cloned().collect(), sockets: Vec::new() };
        let (mut used, mut secrets) = (vec![false; rules.len()], BTreeMap::new());
        for found in scan(self.policy, &self.plan.patterns, &self.baseline) {
            match found {
                Found::Match(path, at) if rules[at].kind == RuleKind::SecretName => {
                    secrets.insert(path, rules[at].clone());
                }
                Found::Match(path, at) => {
                    used[at] = true;
                    self.hold_with_links(&path, &rules[at]);
                }
                Found::Via(link, at) => {
                    self.hold_links(&self.policy.host.resolve(link), &rules[at])
                }
                Found::Opaque(folder, _) if folder == *root => {
                    return Err(Error::new(format!("cannot list the project {}", shown(root)))
                        .with_hint("make it readable: chmod u+rx"));
                }
                Found::Opaque(folder, at) => self.hide_opaque(&folder, &rules[at]),
                Found::Repo(top) => sighted.repos.extend(Repo::at(&top)),
                Found::Socket(path) => sighted.sockets.push(path),
                Found::Folder(folder) => self.plan.seen.folders.push(folder),
                Found::Marked(folder) => {
                    self.baseline.vouches(root, &folder);
                    self.plan.seen.skipped.push(folder);
                }
            }
        }
        for (rule, _) in
            rules.iter().zip(used).filter(|(rule, used)| rule.kind == RuleKind::Pattern && !used)
        {
            self.warn(format!("`{}` matches nothing", shown(&rule.pattern)));
        }
        self.hide_secrets(secrets, &sighted.repos);
        Ok(sighted)
    }

    fn patterns(&self) -> Patterns {
        let (manifest, switches) = (&self.policy.manifest, self.policy.manifest.switches);
        let mut all: Vec<(Pattern, Rule)> = Vec::new();
        for (list, hides) in [(&manifest.hide, true), (&manifest.protect, false)] {
            all.extend(list.iter().map(|(pattern, origin)| {
                let text = pattern.as_str().to_owned();
                (
                    pattern.clone(),
                    Rule { kind: RuleKind::Pattern, pattern: text, origin: *origin, hides },
                )
            }));
        }
        let mut built_in = |prefix: &str, name: &str, kind| {
            let pattern = format!("{prefix}{name}").parse().expect("a built-in pattern parses");
            let hides = kind == RuleKind::SecretName;
            all.push((
                pattern,
                Rule { kind, pattern: name.into(), origin: Origin::BuiltIn, hides },
            ));
        };
        [STELL_YAML, AGENT_LOCK].iter().for_each(|name| built_in("", name, RuleKind::PolicyFile));
        if switches.protect_host_run {
            CATALOG.host_run.iter().for_each(|name| built_in("**/", name, RuleKind::HostRun));
            let of_agent = manifest.agent.iter().flat_map(|agent| &agent.profile.project_settings);
            of_agent.for_each(|pattern| built_in("", pattern.as_str(), RuleKind::HostRun));
        }
        if switches.hide_secrets && !self.plan.carves() {
            CATALOG
                .secret_names
                .iter()
                .for_each(|name| built_in("**/", name, RuleKind::SecretName));
        }
        let matcher = Matcher::new(all.iter().map(|(pattern, _)| pattern));
        Patterns { matcher, rules: all.into_iter().map(|(_, rule)| Arc::new(rule)).collect() }
    }

    /// A command can take away the right to list a folder in one run and give it back in the
    /// next. What the scan cannot see is therefore hidden whole.
    fn hide_opaque(&mut self, folder: &Path, rule: &Rule) {
        if self.plan.carves() && !rule.kind.is_users() {
            return;
        }
        self.hold(folder, &Arc::new(Rule { hides: true, ..rule.clone() }));
        if folder.symlink_metadata().is_ok_and(|found| found.uid() == self.policy.host.uid) {
            self.warn(format!("{} cannot be listed, so it is hidden whole", shown(folder)));
        }
    }

    fn hide_secrets(&mut self, mut secrets: BTreeMap<PathBuf, Arc<Rule>>, repos: &[Repo]) {
        let root = &self.policy.root;
        let files =
            self.policy.files.iter().filter(|name| self.baseline.vouches(root, &root.join(name)));
        let believed: Vec<Origin> = files.map(|name| Origin::Project(name)).collect();
        // A folder named `.env` is a virtualenv, and a link to a device or to nothing holds no secret.
        secrets.retain(|path, _| path.is_file());

        let innermost = |path: &Path| {
            let holding = repos.iter().enumerate().filter(|(_, repo)| path.starts_with(&repo.top));
            holding.max_by_key(|(_, repo)| bytes(&repo.top).len()).map(|(at, _)| at)
        };
        let mut wanted: BTreeMap<usize, HashSet<&[u8]>> = BTreeMap::new();
        for (path, at) in secrets.keys().filter_map(|path| Some((path, innermost(path)?))) {
            wanted.entry(at).or_default().extend(path.strip_prefix(&repos[at].top).map(bytes));
        }
        let read = |(at, paths): (usize, HashSet<&[u8]>)| {
            (at, Index::read(&repos[at], &|path| paths.contains(path)))
        };
        let indexes: BTreeMap<usize, Index> = wanted.into_iter().map(read).collect();

        for (path, rule) in &secrets {
            let protecting =
                self.plan.patterns.covering(root, path).into_iter().map(|(rule, _)| rule);
            let protecting =
                protecting.filter(|rule| rule.kind == RuleKind::Pattern && !rule.hides);
            let origins: Vec<Origin> = protecting.map(|rule| rule.origin).collect();
            if origins
                .iter()
                .any(|origin| !matches!(origin, Origin::Project(_)) || believed.contains(origin))
            {
                continue;
            }
            let staged = innermost(path)
                .and_then(|at| indexes[&at].get(path.strip_prefix(&repos[at].top).ok()?));
            if let Some(staged) = staged {
                let vouched = self.baseline.vouches(root, path);
                if vouched || self.baseline.is_known_content(root, path, staged) {
                    self.plan.state.provisional.extend((!vouched).then(|| path.clone()));
                    self.plan.seen.spared.insert(path.clone());
                    continue;
                }
            }
            if staged.is_some() || !origins.is_empty() {
                self.plan.withheld.push(path.clone());
            }
            self.baseline.note_hidden(root, path);
            let place = self.policy.host.resolve(path);
            self.hold_links(&place, rule);
            // A link that leaves the project may name a system file, such as the CA bundle.
            if place.real.starts_with(root) || self.plan.areas.writes(&place.real) {
                self.hold(&place.real, rule);
            }
        }
        if let [first, rest @ ..] = &self.plan.withheld[..] {
            let others = if rest.is_empty() {
                String::new()
            } else {
                format!(" and {}", count(rest.len(), "other file"))
            };
            self.warn(format!(
                "still hiding {}{others}: a sandboxed command could have made it tracked or protected; if you did, run `stell trust`",
                shown(first.strip_prefix(root).unwrap_or(first))
            ));
        }
    }
}

/// Now, by the clock that file times come from, which lags the precise one.
fn file_time() -> (i64, i64) {
    #[cfg(target_os = "linux")]
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    #[cfg(target_os = "linux")]
    return (now.tv_sec, now.tv_nsec);
    #[cfg(not(target_os = "linux"))]
    ((stell_base::state::now_ms() / 1000) as i64, 0)
}
