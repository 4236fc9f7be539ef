//! Puts holds back in place while the host works on the project.
//!
//! When the host renames a file over a held one, the kernel takes the mount off it, and a secret
//! that the host creates never had one. A thread hears of both through inotify, and has init mount
//! them. Writes are refused by the watcher meanwhile; reads are not. Folders of which inotify hears
//! nothing are listed again in turn. A secret that cannot be hidden ends the run.
//!
//! A dotenv file is hidden first, like any secret, and masked after that. It is masked anew whenever
//! the host saves it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use stell_base::errno_text;
use stell_base::paths::{exists, from_bytes};
use stell_base::text::shown;
use stell_plan::{Arrival, Plan, Rule, RuleKind};
use stell_sandbox::Remounter;

use super::masks::Masks;
use super::plain::PlainFolders;
use super::rounds::Rounds;

/// Most commands are over by then, and pay nothing.
const DELAY: Duration = Duration::from_millis(10);
/// Lets a burst of the command's own files arrive as one batch.
const BREATH: Duration = Duration::from_millis(5);

/// The paths with a held name that the run itself has made.
type Own = Arc<Mutex<HashSet<PathBuf>>>;

/// A file's inode, size and change time.
type Version = (u64, u64, i64, i64);

/// How the thread fell short.
enum Failure {
    Deaf(std::io::Error),
    /// This path could not be hidden, so the run was ended.
    Exposed(PathBuf, Errno),
}

pub(super) struct Reholder {
    plan: Arc<Plan>,
    own: Own,
    pub masks: Masks,
    due: Option<(Instant, Remounter)>,
    /// Closing the pipe ends the thread.
    running: Option<(PipeWriter, JoinHandle<Option<Failure>>)>,
    failure: Option<Failure>,
}

impl Reholder {
    pub(super) fn new(plan: Arc<Plan>) -> Self {
        let masks = Masks::of(&plan);
        Self { plan, own: Own::default(), masks, due: None, running: None, failure: None }
    }

    pub(super) fn arm(&mut self, remounter: Remounter) {
        if self.plan.mounts() {
            self.due = Some((Instant::now() + DELAY, remounter));
        }
    }

    /// Notes that the run itself is making `path`.
    pub(super) fn disregard(&self, path: &Path) {
        self.own.lock().expect("no holder panics").insert(path.into());
    }

    /// Whether the run has made `path`.
    pub(super) fn is_own(&self, path: &Path) -> bool {
        self.own.lock().expect("no holder panics").contains(path)
    }

    /// How long is left until the thread is to start.
    pub(super) fn patience(&self) -> Option<Duration> {
        Some(self.due.as_ref()?.0.saturating_duration_since(Instant::now()))
    }

    pub(super) fn start_when_due(&mut self) {
        let Some((_, remounter)) = self.due.take_if(|(due, _)| *due <= Instant::now()) else {
            return;
        };
        let plan = self.plan.clone();
        let own = self.own.clone();
        let masks = self.masks.clone();
        let started = std::io::pipe().and_then(|(stop, stopper)| {
            let listen = move || {
                let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
                Listening {
                    plan: &plan,
                    own,
                    masks,
                    remounter,
                    failure: inotify.as_ref().err().map(|errno| Failure::Deaf((*errno).into())),
                    inotify: inotify.ok(),
                    folders: HashMap::new(),
                    dotenv_files: HashMap::new(),
                    masked_versions: HashMap::new(),
                    masks_made: 0,
                    rounds: Rounds::of(&plan.seen.unheard),
                }
                .until(&stop)
            };
            Ok((stopper, std::thread::Builder::new().spawn(listen)?))
        });
        match started {
            Ok(running) => self.running = Some(running),
            Err(error) => self.failure = Some(Failure::Deaf(error)),
        }
    }

    /// Ends the thread, and says if it fell short.
    pub(super) fn stop(&mut self) -> Option<String> {
        if let Some((stopper, thread)) = self.running.take() {
            drop(stopper);
            self.failure = thread.join().expect("the thread does not panic");
        }
        Some(match self.failure.take()? {
            Failure::Deaf(error) => format!(
                "files that the host replaced or made during the run may have been hidden late, or not at all: inotify: {error}"
            ),
            Failure::Exposed(path, errno) => format!(
                "the run was stopped, as {} appeared and could not be hidden: {}; the command may have read it",
                shown(path),
                errno_text(&errno.into())
            ),
        })
    }
}

/// Whether the file at `path` has changed since the plan's scan, or an entry of the folder there has
/// come or gone.
pub(super) fn has_changed(plan: &Plan, path: &Path) -> bool {
    #[allow(clippy::unnecessary_cast, reason = "the field's type differs between architectures")]
    rustix::fs::lstat(path)
        .is_ok_and(|found| (found.st_ctime, found.st_ctime_nsec as i64) >= plan.seen.at)
}

struct Listening<'a> {
    plan: &'a Plan,
    own: Own,
    masks: Masks,
    remounter: Remounter,
    /// `None` if the user has no instance left.
    inotify: Option<OwnedFd>,
    folders: HashMap<i32, PathBuf>,
    /// The masked files, each of which has a watch for writes in place.
    dotenv_files: HashMap<i32, PathBuf>,
    /// The version of each that was masked last.
    masked_versions: HashMap<PathBuf, Version>,
    masks_made: usize,
    rounds: Rounds,
    failure: Option<Failure>,
}

impl Listening<'_> {
    fn until(mut self, stop: &PipeReader) -> Option<Failure> {
        let known = self.plan.folders_to_watch();
        for folder in &known {
            self.watch(folder.as_ref());
        }
        for path in self.plan.secrets.masks.keys() {
            self.watch_dotenv(path);
            if has_changed(self.plan, path) {
                self.look_at(path);
            }
        }
        let mut missed_some = true;
        let mut plain = PlainFolders::default();
        loop {
            if std::mem::take(&mut missed_some) {
                let changed = self.folders.values().filter(|folder| has_changed(self.plan, folder));
                let changed: Vec<PathBuf> = changed.cloned().collect();
                for folder in changed {
                    self.look(&folder, None, &|inner| known.contains(inner.as_os_str()));
                }
            }
            self.go_round();
            if self.wait(stop).is_break() {
                if let Some(inotify) = self.inotify {
                    stell_sandbox::close_in_background(inotify);
                }
                return self.failure;
            }
            let Some(inotify) = &self.inotify else { continue };
            let mut buffer = [MaybeUninit::uninit(); 32 << 10];
            let mut arrivals = Vec::new();
            let mut saved = Vec::new();
            let mut events = inotify::Reader::new(inotify, &mut buffer);
            while let Ok(event) = events.next() {
                missed_some |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                if let Some(name) = event.file_name() {
                    let name = from_bytes(name.to_bytes()).to_owned();
                    arrivals.push((event.wd(), name, event.events().contains(ReadFlags::ISDIR)));
                } else if event.events().contains(ReadFlags::CLOSE_WRITE) {
                    saved.extend(self.dotenv_files.get(&event.wd()).cloned());
                }
            }
            for (id, name, is_folder) in &arrivals {
                let Some(folder) = self.folders.get(id) else { continue };
                if *is_folder || !plain.is_plain(self.plan, folder, name.as_os_str()) {
                    self.look(&folder.clone(), Some(name.as_os_str()), &|_| false);
                }
            }
            for path in saved {
                self.masked_versions.remove(&path);
                self.look_at(&path);
            }
            std::thread::sleep(if arrivals.len() > 4 { BREATH } else { BREATH / 10 });
        }
    }

    /// Waits for an event, for the next round, or for the end.
    fn wait(&self, stop: &PipeReader) -> ControlFlow<()> {
        let mut ready = vec![PollFd::new(stop, PollFlags::IN)];
        ready.extend(self.inotify.iter().map(|inotify| PollFd::new(inotify, PollFlags::IN)));
        let patience = self.rounds.patience().and_then(|time| Timespec::try_from(time).ok());
        let _ = rustix::event::poll(&mut ready, patience.as_ref());
        if ready[0].revents().is_empty() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    fn go_round(&mut self) {
        let Some(end) = self.rounds.begin_spell() else { return };
        while let Some(folder) = self.rounds.next_folder() {
            if !exists(&folder) {
                self.rounds.remove(&folder);
            }
            self.look(&folder, None, &|_| false);
            if Instant::now() >= end {
                break;
            }
        }
    }

    fn watch(&mut self, folder: &Path) {
        if folder.parent().is_some_and(|above| self.rounds.has(above)) {
            self.rounds.add(folder);
        }
        let Some(inotify) = &self.inotify else { return self.rounds.add(folder) };
        let flags = WatchFlags::CREATE
            | WatchFlags::MOVED_TO
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        match inotify::add_watch(inotify, folder, flags) {
            Ok(id) => drop(self.folders.insert(id, folder.into())),
            Err(errno @ (Errno::NOSPC | Errno::NOMEM)) => {
                self.failure.get_or_insert(Failure::Deaf(errno.into()));
                self.rounds.add(folder);
            }
            Err(_) => {}
        }
    }

    fn watch_dotenv(&mut self, path: &Path) {
        let flags = WatchFlags::CLOSE_WRITE | WatchFlags::DONT_FOLLOW;
        // Without the watch its mask can only go out of date.
        if let Some(Ok(id)) = self.inotify.as_ref().map(|it| inotify::add_watch(it, path, flags)) {
            self.dotenv_files.insert(id, path.into());
        }
    }

    fn look_at(&mut self, file: &Path) {
        if let Some(folder) = file.parent() {
            self.look(folder, file.file_name(), &|_| false);
        }
    }

    fn look(&mut self, folder: &Path, only: Option<&OsStr>, is_watched: &dyn Fn(&Path) -> bool) {
        let mut todo = stell_policy::look_again(self.plan, folder, only);
        while let Some(arrival) = todo.pop() {
            match arrival {
                Arrival::Folder(inner) if is_watched(&inner) => {}
                // It has a turn of its own, unless an event has just announced it.
                Arrival::Folder(inner) if only.is_none() && self.rounds.has(&inner) => {}
                Arrival::Folder(inner) => {
                    self.watch(&inner);
                    todo.extend(stell_policy::look_again(self.plan, &inner, None));
                }
                Arrival::Match(path, _)
                    if self.own.lock().expect("no holder panics").contains(&path) => {}
                Arrival::Match(path, rule) if !self.plan.needs_mount(&path, &rule) => {}
                Arrival::Match(path, rule) => {
                    self.hold(path.clone(), rule.hides);
                    self.mask(&path, &rule);
                }
            }
        }
    }

    /// Masks `path` if it is a dotenv file that `rule` hides. If that fails, it stays covered as it is.
    fn mask(&mut self, path: &Path, rule: &Rule) {
        if !rule.hides || rule.kind != RuleKind::SecretName {
            return;
        }
        let Ok(found) = path.symlink_metadata() else { return };
        let version = (found.ino(), found.size(), found.ctime(), found.ctime_nsec());
        let is_new = self.masked_versions.insert(path.into(), version) != Some(version);
        if !is_new || !stell_policy::is_maskable(self.plan, path) {
            return;
        }
        // The host may still be writing it, so the watch comes before the reading.
        self.watch_dotenv(path);
        let Some(text) = stell_policy::masked_file(path) else { return };
        self.masks_made += 1;
        if self.remounter.mask(path, &text, self.masks_made).is_ok() {
            self.masks.add(path, text);
        }
    }

    fn hold(&mut self, path: PathBuf, hides: bool) {
        match self.remounter.hold(&path, hides) {
            // The host has moved or removed it again, or the command cannot get there either.
            Ok(())
            | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::STALE | Errno::ACCESS) => {}
            // The run is over.
            Err(Errno::SRCH) => {}
            // The watcher refuses writes, with a mount or without.
            Err(_) if !hides => {}
            Err(errno) => {
                self.remounter.end_run();
                self.failure = Some(Failure::Exposed(path, errno));
            }
        }
    }
}
