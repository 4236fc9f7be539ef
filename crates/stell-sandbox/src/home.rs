//! Readies the private home, and an agent's private folders: mount points for what appears in it, or links where nothing is mounted.
//!
//! Earlier runs could write anything here, so each name is opened by descriptor and no link is
//! followed.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use stell_policy::paths::bytes;
use stell_policy::{Area, Context, Plan, Result, state};

use crate::sys;

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Folder,
    File,
    Link(&'a Path),
}

/// `state` is stell's state folder, in which the `landlock` backend has its temp folder.
pub(crate) fn prepare(plan: &Plan, state: &Path) -> Result<()> {
    plan.areas.0.iter().try_for_each(|(path, area)| match area {
        Area::Home(kept) | Area::Private(kept) if !kept.is_file() => {
            furnish(plan, state, path, kept)
        }
        _ => Ok(()),
    })
}

/// Readies the private folder that appears at `home`.
fn furnish(plan: &Plan, state: &Path, home: &Path, kept: &Path) -> Result<()> {
    state::make_private(kept)?;
    let top = ensure(CWD, kept.as_os_str(), Wanted::Folder).on("open", kept)?;
    for (path, area) in &plan.areas.0 {
        let directly_in_home = path
            .parent()
            .and_then(|up| plan.areas.covering(up))
            .is_some_and(|(top, _)| top == home);
        let wanted = match area {
            _ if !directly_in_home => continue,
            Area::Link(text) => Wanted::Link(text),
            Area::Folder if !plan.mounts() => continue,
            _ if path.starts_with(state) => continue,
            Area::Generated(file) if !plan.mounts() => Wanted::Link(file),
            _ if !plan.mounts() => Wanted::Link(path),
            Area::Generated(_) => Wanted::File,
            Area::Private(_) => Wanted::Folder,
            _ if path.is_dir() => Wanted::Folder,
            _ => Wanted::File,
        };
        let relative = path.strip_prefix(home).unwrap_or(path);
        make(&top, relative, wanted).on("prepare", &kept.join(relative))?;
    }
    Ok(())
}

fn make(top: &OwnedFd, relative: &Path, wanted: Wanted) -> sys::Result {
    let (mut folder, mut names) = (None, relative.iter().peekable());
    while let Some(name) = names.next() {
        let wanted = if names.peek().is_some() { Wanted::Folder } else { wanted };
        folder = Some(ensure(folder.as_ref().unwrap_or(top), name, wanted)?);
    }
    Ok(())
}

/// Opens `name`, having made it what is wanted. Another run may be doing the same.
fn ensure(
    parent: impl rustix::fd::AsFd + Copy,
    name: &OsStr,
    wanted: Wanted,
) -> sys::Result<OwnedFd> {
    for _ in 0..8 {
        let found = match rustix::fs::openat(
            parent,
            name,
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            Err(Errno::NOENT) => {
                let made = match wanted {
                    Wanted::Folder => rustix::fs::mkdirat(parent, name, Mode::RWXU),
                    Wanted::File => rustix::fs::mknodat(
                        parent,
                        name,
                        FileType::RegularFile,
                        Mode::RUSR | Mode::WUSR,
                        0,
                    ),
                    Wanted::Link(text) => rustix::fs::symlinkat(text, parent, name),
                };
                made.or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
                continue;
            }
            other => other?,
        };
        let stat = rustix::fs::fstat(&found)?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        match (wanted, kind) {
            (Wanted::Folder, FileType::Directory) if stat.st_mode & 0o700 != 0o700 => {
                rustix::fs::chmod(format!("/proc/self/fd/{}", found.as_raw_fd()), Mode::RWXU)?;
                return Ok(found);
            }
            (Wanted::Folder, FileType::Directory) | (Wanted::File, FileType::RegularFile) => {
                return Ok(found);
            }
            (Wanted::Link(text), FileType::Symlink)
                if rustix::fs::readlinkat(&found, "", [])?.as_bytes() == bytes(text) =>
            {
                return Ok(found);
            }
            _ => {}
        }
        // Something else has the name. Only what holds no data is removed.
        let removed = match kind {
            FileType::Directory => rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR),
            FileType::RegularFile if stat.st_size > 0 => Err(Errno::NOTEMPTY),
            _ => rustix::fs::unlinkat(parent, name, AtFlags::empty()),
        };
        if removed == Err(Errno::NOTEMPTY) {
            let mut aside = name.to_owned();
            aside.push(format!(".displaced-{}", stat.st_ino));
            rustix::fs::renameat(parent, name, parent, &aside)?;
        }
    }
    Err(Errno::BUSY)
}
