//! The folders on `PATH`, but for those on a mount that has stopped answering.

use std::path::{Path, PathBuf};
use std::time::Duration;

use stell_base::Host;
use stell_base::mounts::Mounts;

const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct SearchPath {
    pub folders: Vec<PathBuf>,
    /// The mounts that are left out.
    pub hung: Vec<PathBuf>,
}

impl SearchPath {
    pub(super) fn of(host: &Host, mounts: Option<&Mounts>) -> Self {
        let mut found = Self::default();
        for folder in std::env::split_paths(host.var("PATH").unwrap_or_default()) {
            match mounts.and_then(|it| it.holding(&folder)).filter(|it| it.has_other_side()) {
                Some(mount) if found.hung.contains(&mount.point) => {}
                Some(mount) if !answers(&folder) => found.hung.push(mount.point.clone()),
                _ => found.folders.push(folder),
            }
        }
        found
    }
}

/// If it does not, the thread that has asked is left waiting.
fn answers(folder: &Path) -> bool {
    let (done, answer) = std::sync::mpsc::channel();
    let folder = folder.to_owned();
    let ask = move || done.send(folder.read_dir().is_ok());
    std::thread::Builder::new().spawn(ask).is_err() || answer.recv_timeout(PATIENCE).is_ok()
}
