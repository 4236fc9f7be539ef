//! Control groups, which bound the processes and memory of a whole tree.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use stell_base::mounts::Mounts;
use stell_base::{Context, Result, RunId, leftovers};
use stell_plan::{Bound, Plan};

/// The command is in a child of the group that has the limits, so that a control group
/// namespace of its own would not show them.
const LEAF: &str = "command";

/// A folder in which this user can make a group with some controller.
pub(crate) struct Parent {
    folder: PathBuf,
    version_2: bool,
}

/// Where a group with `controller` can be made, if anywhere.
pub(crate) fn parent_for(controller: &str) -> Option<Parent> {
    let mounts = Mounts::read().ok()?;
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let names = |list: &str| list.split([',', ' ', '\n']).any(|name| name == controller);
    let writable = |folder: &Path| {
        [folder, &folder.join("cgroup.procs")]
            .iter()
            .all(|path| rustix::fs::access(*path, Access::WRITE_OK).is_ok())
    };
    // A line is `ID:CONTROLLERS:GROUP`, and that of version 2 names no controller.
    memberships.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let version_2 = controllers.is_empty();
        let mount = mounts.0.iter().rfind(|mount| {
            if version_2 {
                mount.kind == "cgroup2"
            } else {
                mount.kind == "cgroup" && names(&mount.options) && names(controllers)
            }
        })?;
        let own = mount.point.join(Path::new(group).strip_prefix(&mount.root).ok()?);
        // In version 2 a group that holds processes cannot hand controllers down, so the new
        // group usually goes beside this process's own.
        let hands_down = |folder: &&Path| {
            !version_2
                || fs::read_to_string(folder.join("cgroup.subtree_control"))
                    .is_ok_and(|list| names(&list))
        };
        let folder = own.ancestors().take(2).find(hands_down).filter(|folder| writable(folder))?;
        Some(Parent { folder: folder.into(), version_2 })
    })
}

/// The groups of one run. Dropping it removes them.
#[derive(Debug, Default)]
pub(crate) struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    /// Makes the groups that `plan` needs, and opens the file that joins each.
    pub(crate) fn create(plan: &Plan, run: &RunId) -> Result<(Self, Vec<OwnedFd>)> {
        let mut groups = Self::default();
        let mut joins = Vec::new();
        for (controller, bound) in [("pids", plan.processes), ("memory", plan.memory)] {
            let Some(Bound::Cgroup(most)) = bound else { continue };
            let parent = parent_for(controller).ok_or(std::io::ErrorKind::NotFound);
            let parent = parent.step(&format!("find the {controller} control group"))?;
            let group = parent.folder.join(leftovers::name(run));
            // In version 2 both controllers share one group.
            if !groups.0.contains(&group) {
                leftovers::sweep(&parent.folder, remove);
                groups.0.push(group.clone());
                fs::create_dir_all(group.join(LEAF)).on("create", &group)?;
                let members = group.join(LEAF).join("cgroup.procs");
                joins.push(
                    fs::File::options().write(true).open(&members).on("open", &members)?.into(),
                );
            }
            // The second file bounds swap, and exists only where swap is accounted.
            let (limit, swap) = match (controller, parent.version_2) {
                ("pids", _) => ("pids.max", None),
                (_, true) => ("memory.max", Some(("memory.swap.max", 0))),
                (_, false) => {
                    ("memory.limit_in_bytes", Some(("memory.memsw.limit_in_bytes", most)))
                }
            };
            let set = |file: &str, value: u64| {
                let path = group.join(file);
                fs::write(&path, value.to_string()).on("write", &path)
            };
            set(limit, most)?;
            if let Some((file, value)) = swap
                && group.join(file).exists()
            {
                set(file, value)?;
            }
        }
        Ok((groups, joins))
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for group in &self.0 {
            remove(group);
        }
    }
}

/// The kernel refuses to remove a group that is in use.
fn remove(group: &Path) {
    let _ = fs::remove_dir(group.join(LEAF));
    let _ = fs::remove_dir(group);
}
