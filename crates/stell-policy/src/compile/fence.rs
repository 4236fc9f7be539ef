//! The Landlock layer. Landlock can only allow, so a deny is carved out: each folder on the way
//! to it gets no rule, and each of that folder's other entries gets one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stell_base::os::FileType;
use stell_base::text::shown;
use stell_base::walk::list;
use stell_base::{Context, Result};
use stell_plan::{
    ABI_ALONE, ABI_TCP, Area, Backend, Fence, HARMLESS_DEVICES, Level, Right, Syscalls, Watch,
};

use super::Compiler;

/// Paths that get no rule, in order, so that those beneath a folder are adjacent.
type Holes = BTreeSet<PathBuf>;

impl Compiler<'_> {
    pub(super) fn build_fence(&mut self) -> Result<()> {
        if self.plan.backend == Backend::Seatbelt {
            return Ok(());
        }
        let (plan, host, manifest) = (&self.plan, &self.policy.host, &self.policy.manifest);
        let (mounts, abi) = (plan.mounts(), self.target.landlock_abi);
        let (mut unwritable, mut unreadable) = (Holes::new(), Holes::new());
        for (path, hold) in plan.holds.iter().filter(|(_, hold)| hold.level == Level::Kernel) {
            if !mounts || plan.backend == Backend::Both && hold.rule.kind.is_users() {
                unwritable.insert(path.clone());
                unreadable.extend((hold.rule.hides && !mounts).then(|| path.clone()));
            }
        }
        if !mounts && manifest.contains_writes() {
            unwritable
                .extend(host.shared_temp().into_iter().filter(|dir| !dir.starts_with(&plan.root)));
            unreadable.insert("/dev".into());
            unreadable.extend(
                plan.areas
                    .0
                    .iter()
                    .filter(|(_, area)| matches!(area, Area::Home(_)))
                    .map(|(path, _)| path.clone()),
            );
        }

        // Any rule on files forbids mounting, and version 1 forbids renames between folders.
        let usable = abi >= ABI_ALONE && plan.syscalls == Syscalls::Strict;
        let mut fence = Fence {
            abi,
            reads: usable && (self.has_private_home() || !mounts),
            writes: usable && (manifest.contains_writes() || !unwritable.is_empty()),
            tcp: abi >= ABI_TCP && !plan.gateway.on_host.is_empty(),
            ..Fence::default()
        };
        if mounts && self.has_private_home() {
            fence.rules.push(("/".into(), Right::List));
        }
        for (path, area) in &plan.areas.0 {
            let (path, writes) = match area {
                Area::Link(_) | Area::Folder => continue,
                Area::Dev if !mounts => {
                    fence.rules.push((path.clone(), Right::List));
                    fence
                        .rules
                        .extend(HARMLESS_DEVICES.map(|name| (path.join(name), Right::Device)));
                    continue;
                }
                Area::Dev | Area::Device => {
                    fence.rules.push((path.clone(), Right::Device));
                    continue;
                }
                Area::Home(kept) if !mounts => (kept, true),
                Area::Generated(kept) if !mounts => (kept, false),
                Area::Read | Area::Generated(_) => (path, false),
                Area::Proc => (path, mounts),
                Area::Write | Area::Cache | Area::Temp | Area::Home(_) | Area::Private(_) => {
                    (path, true)
                }
            };
            // The private home and temp folder lie in the hidden state folder, and are meant to.
            let private = !area.shows_host() || *path == self.target.temp;
            let overruled = |hidden| {
                !private
                    && !mounts
                    && plan.hold_on(path, hidden).is_some_and(|hold| hold.level == Level::Kernel)
            };
            let none = Holes::new();
            if !overruled(true) {
                carve(&mut fence, path, Right::Read, if private { &none } else { &unreadable })?;
            }
            if writes && !overruled(false) {
                carve(&mut fence, path, Right::Write, if private { &none } else { &unwritable })?;
            }
        }
        fence.rules.retain(|(_, right)| match right {
            Right::List | Right::Read => fence.reads,
            Right::Write => fence.writes,
            Right::Device => fence.reads || fence.writes,
        });
        self.plan.fence = fence;
        if mounts {
            self.warn_of_void_carving();
        }
        Ok(())
    }

    /// A rule covers every mount beneath it, so one on the private home or `/tmp` outweighs the
    /// carving of a project that lies there.
    fn warn_of_void_carving(&mut self) {
        let plan = &self.plan;
        let private =
            |folder: &&Path| matches!(plan.areas.0.get(*folder), Some(Area::Temp | Area::Home(_)));
        if let Some(above) =
            plan.root.ancestors().find(private).filter(|_| !plan.fence.frozen.is_empty())
        {
            let watched = plan.watch != Watch::Off;
            self.warn(format!(
                "the Landlock carve-out is {} here, as the project lies within the writable {}",
                if watched { "only watched" } else { "void" },
                shown(above)
            ));
            self.plan
                .fence
                .frozen
                .retain(|folder| watched || !folder.starts_with(&self.policy.root));
        }
    }
}

fn carve(fence: &mut Fence, path: &Path, right: Right, holes: &Holes) -> Result<()> {
    let next = holes
        .range::<Path, _>((std::ops::Bound::Included(path), std::ops::Bound::Unbounded))
        .next();
    match next.filter(|hole| hole.starts_with(path)) {
        None => fence.rules.push((path.to_owned(), right)),
        Some(hole) if hole == path => {}
        Some(_) => {
            match right {
                Right::Read => fence.rules.push((path.to_owned(), Right::List)),
                _ => drop(fence.frozen.insert(path.to_owned())),
            }
            let mut entries = Vec::new();
            // A rule on a link would land on its target.
            let listed = list(path, |entry| {
                entries.extend((entry.kind != FileType::Symlink).then(|| path.join(entry.name)))
            });
            match listed {
                // Beneath a folder that is missing or closed to the user, only the way on matters.
                Err(error)
                    if matches!(
                        error.kind(),
                        std::io::ErrorKind::NotFound | std::io::ErrorKind::PermissionDenied
                    ) =>
                {
                    let ways = holes.iter().filter_map(|hole| {
                        Some(path.join(hole.strip_prefix(path).ok()?.iter().next()?))
                    });
                    entries.extend(ways.collect::<BTreeSet<_>>());
                }
                other => other.on("list", path)?,
            }
            entries.iter().try_for_each(|entry| carve(fence, entry, right, holes))?;
        }
    }
    Ok(())
}
