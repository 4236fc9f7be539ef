//! Extends holds to the other names of what they hold: link targets, hard links, second mounts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stell_base::mounts::Mounts;
use stell_base::os::{FileType, MetadataExt};
use stell_base::paths::{Identity, identity};
use stell_base::text::{count, shown};
use stell_base::walk::search;
use stell_plan::{Area, Rule, RuleKind, Shape};

use super::Compiler;
use crate::scan::links::hard_links;

/// A held file that has more than one name.
struct Linked {
    total: u64,
    names: BTreeSet<PathBuf>,
    rule: Arc<Rule>,
}

enum Inside {
    Link(PathBuf),
    Linked(PathBuf, Identity, u64),
}

fn inspect(path: PathBuf) -> Option<Inside> {
    let found = path.symlink_metadata().ok()?;
    if found.is_symlink() {
        return Some(Inside::Link(path));
    }
    (found.is_file() && found.nlink() > 1)
        .then(|| Inside::Linked(path, identity(&found), found.nlink()))
}

impl Compiler<'_> {
    pub(super) fn spread_holds(&mut self) {
        let linked = self.look_inside_holds();
        if !linked.is_empty() {
            self.hold_hard_links(linked);
        }
        self.hold_second_mounts();
    }

    /// Holds the targets of the links in protected folders, as with `hooks/pre-commit -> ../../lint`,
    /// and gathers the held files that have hard links.
    fn look_inside_holds(&mut self) -> BTreeMap<Identity, Linked> {
        let (mut linked, mut done) = (BTreeMap::new(), BTreeSet::new());
        loop {
            let new = self.plan.holds.iter().filter(|(path, hold)| {
                let in_project = hold.rule.kind.is_users()
                    || matches!(
                        hold.rule.kind,
                        RuleKind::Git | RuleKind::HostRun | RuleKind::SecretName
                    );
                in_project && hold.shape != Shape::Link && done.insert((*path).clone())
            });
            let (mut folders, mut inside) = (Vec::new(), Vec::new());
            let mut any = false;
            for (path, hold) in new {
                any = true;
                match hold.shape {
                    Shape::Folder => folders.push((path.clone(), &hold.rule)),
                    _ => {
                        inside.extend(inspect(path.clone()).map(|found| (found, hold.rule.clone())))
                    }
                }
            }
            if !any {
                return linked;
            }
            inside.extend(search(folders, |folder, entry, rule| {
                let may_alias = matches!(entry.kind, FileType::RegularFile | FileType::Symlink);
                Some((may_alias.then(|| inspect(folder.join(entry.name)))??, rule.clone()))
            }));
            for (found, rule) in inside {
                match found {
                    // A link in a hidden folder cannot be read, and says nothing about its target.
                    Inside::Link(_) if rule.hides => {}
                    Inside::Link(link) => self.hold_place(&self.policy.host.resolve(link), &rule),
                    Inside::Linked(path, identity, total) => {
                        let new = || Linked { total, names: BTreeSet::new(), rule: rule.clone() };
                        let file: &mut Linked = linked.entry(identity).or_insert_with(new);
                        file.names.insert(path);
                        if rule.hides {
                            file.rule = rule;
                        }
                    }
                }
            }
        }
    }

    fn hold_hard_links(&mut self, mut linked: BTreeMap<Identity, Linked>) {
        if linked.values().any(|file| (file.names.len() as u64) < file.total) {
            let granted =
                self.plan.areas.of(&Area::Write).filter(|path| !self.plan.root.starts_with(path));
            let folders = granted.chain([&*self.plan.root]).map(Path::to_owned).collect();
            for (identity, path) in hard_links(folders, &linked) {
                linked.entry(identity).and_modify(|file| file.names.extend([path]));
            }
        }
        let mut unfound = Vec::new();
        for file in linked.values() {
            file.names.iter().for_each(|path| self.hold_as(path, Shape::File, &file.rule));
            unfound.extend(file.names.first().filter(|_| (file.names.len() as u64) < file.total));
        }
        if let Some(first) = unfound.iter().min() {
            self.warn(format!(
                "{} in held paths, such as {}, can also be reached by a hard link outside the project, which is not held",
                count(unfound.len(), "file"),
                shown(first)
            ));
        }
    }

    fn hold_second_mounts(&mut self) {
        let mounts = match Mounts::read() {
            Ok(mounts) => mounts,
            Err(_) if !cfg!(target_os = "linux") => return,
            Err(_) => {
                return self.warn(
                    "cannot read the mount table, so a second mount of the project is not held"
                        .into(),
                );
            }
        };
        let host = &self.policy.host;
        let mut held: Vec<_> =
            self.plan.holds.iter().map(|(path, hold)| (path.clone(), hold.rule.clone())).collect();
        held.push((host.state.real.clone(), Rule::built_in(RuleKind::Own, true)));
        held.push((host.config.real.clone(), Rule::built_in(RuleKind::Own, false)));
        for (path, rule) in held {
            mounts.aliases(&path).iter().for_each(|alias| self.hold(alias, &rule));
        }
    }
}
