//! Where the command has no mounts of its own, leads two uses of the host's shared folders into the
//! run's temp folder: shared memory and semaphores in `/dev/shm`, and nameless files in `/tmp`.
//!
//! The broker sees no reads, so a file that it put elsewhere could not be read by its name. These
//! are the files that programs use through a descriptor alone.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stell_plan::Plan;

const SHARED_MEMORY: &str = "/dev/shm";
const TEMP: [&str; 2] = ["/tmp", "/var/tmp"];

pub(super) struct Detours {
    pub temp: PathBuf,
    /// What the policy gives of the host's own shared folders.
    granted: Vec<PathBuf>,
}

impl Detours {
    pub(super) fn new(plan: &Plan) -> Option<Self> {
        let temp = plan.state.temp.clone().filter(|_| !plan.fence.brokered.is_empty())?;
        let granted = plan.areas.0.keys().filter(|path| path.starts_with(SHARED_MEMORY));
        Some(Self { temp, granted: granted.cloned().collect() })
    }

    /// The file that stands for `path`, if that is how libc names a piece of shared memory.
    pub(super) fn for_shared_memory(&self, path: &Path) -> Option<PathBuf> {
        let is_granted = self.granted.iter().any(|granted| path.starts_with(granted));
        if path.parent()? != Path::new(SHARED_MEMORY) || is_granted {
            return None;
        }
        let mut name = OsString::from(".shm-");
        name.push(path.file_name()?);
        Some(self.temp.join(name))
    }

    /// The folder for a nameless file that is wanted in `folder`. `tmpfile` ignores `TMPDIR`.
    pub(super) fn for_nameless_file(&self, folder: &Path) -> Option<PathBuf> {
        if TEMP.map(Path::new).contains(&folder) { Some(self.temp.clone()) } else { None }
    }
}
