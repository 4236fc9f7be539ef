//! A project's journals on disk: finding, reading, recovering and removing them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use stell_base::state::{make_private, now_ms};
use stell_base::text::shown;
use stell_base::{Context, Error, Result, RunId};
use stell_plan::Retention;

use crate::content::Contents;
use crate::finish::still_undoable;
use crate::record::{Line, VERSION};
use crate::{Change, Ending, Header, Journal, Scope, State};

/// How long a killed run's init may need to kill the tree and let go of the journal.
const DYING: Duration = Duration::from_secs(2);
/// With no word from init, the command may have written for this many seconds after the last line.
const UNSEEN_SECONDS: i64 = 2;

/// The journals of one project.
#[derive(Debug, Clone)]
pub struct Store {
    pub(crate) folder: PathBuf,
}

/// Where a run is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// It is still going.
    Running,
    /// stell was killed before it could end the journal.
    Killed,
    /// It ended.
    Finished,
}

/// The first and last lines of a journal.
#[derive(Debug, Clone)]
pub struct Summary {
    /// The first.
    pub header: Header,
    /// The last, if it has been written.
    pub ending: Option<Ending>,
    /// Where the run is in its life.
    pub status: Status,
    pub(crate) name: String,
}

/// A whole journal.
#[derive(Debug, Clone)]
pub struct Run {
    /// Its first and last lines.
    pub summary: Summary,
    /// What changed, in path order. Empty while it is running.
    pub changes: Vec<Change>,
    /// The build folders whose changes were not kept.
    pub left_out: Vec<PathBuf>,
    /// Every path that it was about to change.
    pub(crate) touched: BTreeSet<PathBuf>,
    /// By inode, a name of each file with several that it touched and left as it was.
    pub(crate) unchanged_names: HashMap<(u64, u64), PathBuf>,
    pub(crate) kept: PathBuf,
}

impl Run {
    /// How the run changed `path`, if it did.
    pub(crate) fn change(&self, path: &Path) -> Option<&Change> {
        let found = self.changes.binary_search_by(|change| change.path.as_path().cmp(path));
        found.ok().map(|at| &self.changes[at])
    }
}

/// What [`Store::collect`] removed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Collected {
    /// Runs.
    pub runs: usize,
    /// Bytes of old content.
    pub bytes: u64,
}

/// Reads a file from its start up to the length that it has now, without moving its offset.
struct FromStart(File, u64);

impl Read for FromStart {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|length| self.1 += *length as u64)
    }
}

/// The lines that `file` has now. One that a crash cut short was never acted on, and is passed over.
pub(crate) fn lines_of(file: &File) -> io::Result<impl Iterator<Item = io::Result<Line>> + use<>> {
    let text = BufReader::new(FromStart(file.try_clone()?, 0).take(file.metadata()?.len()));
    Ok(text.split(b'\n').filter_map(|text| match text.map(|text| serde_json::from_slice(&text)) {
        Ok(Err(error)) if error.is_eof() => None,
        Ok(parsed) => Some(parsed.map_err(io::Error::other)),
        Err(error) => Some(Err(error)),
    }))
}

impl Store {
    /// The journals in a project's state folder.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn journal_path(&self, name: &str) -> PathBuf {
        self.folder.join("runs").join(format!("{name}.jsonl"))
    }

    fn kept_path(&self, name: &str) -> PathBuf {
        self.folder.join("kept").join(name)
    }

    /// Starts the journal of a run.
    pub fn begin(&self, header: Header, scope: Scope) -> Result<Journal> {
        let nanos = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let name = format!("{nanos:020}-{}", header.id);
        let path = self.journal_path(&name);
        let create =
            || File::options().read(true).append(true).create_new(true).mode(0o600).open(&path);
        let file = create().or_else(|_| {
            make_private(&self.folder.join("runs")).and_then(|()| create().on("create", &path))
        })?;
        let contents = Contents::new(self.kept_path(&name), 0, scope.max_size);
        let started = file.lock().map(|()| Journal::new(header.clone(), file, contents, scope));
        let started =
            started.and_then(|mut journal| journal.append(&Line::Start(header)).map(|()| journal));
        started.inspect_err(|_| drop(fs::remove_file(&path))).on("write", &path)
    }

    /// Removes the journal of a run that never started.
    pub fn discard(&self, id: &RunId) {
        self.names()
            .iter()
            .filter(|name| name.ends_with(&format!("-{id}")))
            .for_each(|name| self.remove(name));
    }

    /// Oldest first.
    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder.join("runs")).into_iter().flatten().flatten();
        let name = |entry: fs::DirEntry| {
            Some(entry.file_name().to_str()?.strip_suffix(".jsonl")?.to_owned())
        };
        let mut names: Vec<String> = entries.filter_map(name).collect();
        names.sort_unstable();
        names
    }

    /// Every run, newest first.
    pub fn list(&self) -> impl Iterator<Item = Result<Summary>> {
        self.names().into_iter().rev().filter_map(|name| self.summary(&name).transpose())
    }

    /// The runs that started after `run`, newest first.
    pub(crate) fn since<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = Summary> + 'a {
        self.list().flatten().take_while(|other| other.header.id != run.summary.header.id)
    }

    /// `None` for a run that was killed before its first line, or has just been removed.
    fn summary(&self, name: &str) -> Result<Option<Summary>> {
        let path = self.journal_path(name);
        let Ok(file) = File::open(&path) else { return Ok(None) };
        let running = file.try_lock_shared().is_err();
        let mut first = Vec::new();
        BufReader::new(&file).read_until(b'\n', &mut first).on("read", &path)?;
        let Ok(mut first) = serde_json::from_slice::<serde_json::Value>(&first) else {
            return Ok(None);
        };
        if first["start"]["version"] != VERSION {
            return Err(Error::new(format!(
                "{} has the unknown version {}",
                shown(&path),
                first["start"]["version"]
            ))
            .with_hint("a later stell wrote it; use that one"));
        }
        let header = serde_json::from_value(first["start"].take()).on("read", &path)?;
        let ending = last_line(&file).on("read", &path)?.and_then(|line| match line {
            Line::End(ending) => Some(ending),
            _ => None,
        });
        let status = match &ending {
            None if running => Status::Running,
            Some(Ending { exit_code: Some(_), .. }) => Status::Finished,
            _ => Status::Killed,
        };
        Ok(Some(Summary { header, ending, status, name: name.into() }))
    }

    /// The run that `wanted` names: an id, a unique prefix of one, or `last`.
    pub fn find(&self, wanted: &str) -> Result<Summary> {
        let not_found = |message: String| {
            Error::new(message).with_hint("`stell log` lists the runs that are kept")
        };
        if wanted == "last" {
            return self
                .list()
                .next()
                .unwrap_or_else(|| Err(not_found("no run is recorded for this project".into())));
        }
        let prefix: RunId = wanted.parse()?;
        let mut names = self.names();
        names.retain(|name| {
            name.split_once('-').is_some_and(|(_, id)| id.starts_with(prefix.as_str()))
        });
        match &names[..] {
            [_, _, ..] => Err(not_found(format!("{} runs start with {prefix}", names.len()))),
            names => names
                .first()
                .map_or(Ok(None), |name| self.summary(name))?
                .ok_or_else(|| not_found(format!("there is no run {prefix}"))),
        }
    }

    /// Gives a run whose stell has just been killed the time to end.
    pub fn await_end(&self, mut summary: Summary) -> Result<Summary> {
        let start = Instant::now();
        while summary.status == Status::Running && start.elapsed() < DYING {
            std::thread::sleep(Duration::from_millis(10));
            summary = self.summary(&summary.name)?.unwrap_or(summary);
        }
        Ok(summary)
    }

    /// Reads a whole journal. That of a killed run is ended first, from the files as they are now.
    pub fn load(&self, mut summary: Summary) -> Result<Run> {
        let path = self.journal_path(&summary.name);
        if summary.status == Status::Killed
            && summary.ending.is_none()
            && summary.header.undoes.is_none()
        {
            self.recover(&summary).on("recover", &path).map_err(still_undoable)?;
            summary = self.summary(&summary.name)?.unwrap_or(summary);
        }
        let (mut before, mut after) = (BTreeMap::new(), BTreeMap::new());
        let (mut foreign, mut left_out) = (BTreeSet::new(), Vec::new());
        for line in File::open(&path).and_then(|file| lines_of(&file)).on("read", &path)? {
            match line.on("read", &path)? {
                Line::Before(path, state) => {
                    before.entry(path.0.into_os_string()).or_insert(state);
                }
                Line::After(path, state) => drop(after.insert(path.0.into_os_string(), state)),
                Line::Foreign(path) => foreign.extend([path.0]),
                Line::LeftOut(folder) => left_out.push(folder.0),
                _ => {}
            }
        }
        let unfinished = summary.ending.is_none();
        let touched = before.keys().filter(|_| unfinished).map(Into::into).collect();
        let change = |(path, after): (std::ffi::OsString, State)| {
            let (before, path) = (before.remove(&path)?, PathBuf::from(path));
            Some(Change {
                before,
                after,
                foreign: foreign.contains(&path),
                in_git: summary.header.is_in_git(&path),
                path,
            })
        };
        let mut changes: Vec<Change> =
            after.into_iter().filter(|_| !unfinished).filter_map(change).collect();
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        let linked = before
            .into_iter()
            .filter(|(_, state)| state.content.is_some() && state.inode.links > 1);
        let unchanged_names = linked.map(|(path, state)| (state.inode.id, path.into())).collect();
        Ok(Run {
            unchanged_names,
            kept: self.kept_path(&summary.name),
            summary,
            changes,
            left_out,
            touched,
        })
    }

    /// Takes over the journal of a run that was killed. `None` if someone else has ended it.
    pub(crate) fn reopen(
        &self,
        summary: &Summary,
        scope: Scope,
    ) -> io::Result<Option<(Journal, (i64, i64))>> {
        let file =
            File::options().read(true).append(true).open(self.journal_path(&summary.name))?;
        file.lock()?;
        let slack = match last_line(&file)? {
            Some(Line::End(_)) => return Ok(None),
            Some(Line::Stopped) => 0,
            _ => UNSEEN_SECONDS,
        };
        let died = file.metadata().map(|found| (found.mtime() + slack, found.mtime_nsec()))?;
        let kept = self.kept_path(&summary.name);
        let numbers = fs::read_dir(&kept).into_iter().flatten().flatten();
        let numbers = numbers.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        let contents =
            Contents::new(kept, numbers.max().map_or(0, |last| last + 1), scope.max_size);
        let mut journal = Journal::new(summary.header.clone(), file, contents, scope);
        journal.append_text(b"\n")?;
        Ok(Some((journal, died)))
    }

    fn recover(&self, summary: &Summary) -> io::Result<()> {
        let scope = Scope { max_size: Retention::default().max_size, ..Scope::default() };
        let Some((journal, died)) = self.reopen(summary, scope)? else { return Ok(()) };
        let ending = Ending { ended_ms: died.0 as u64 * 1000, ..Ending::default() };
        journal.conclude(ending, Some(died), |_| None).map(drop)
    }

    /// Says yes at most once an hour, since [`Store::collect`] lists every run.
    pub fn take_turn_to_collect(&self) -> bool {
        let stamp = self.folder.join("collected");
        let age =
            stamp.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
        age.is_none_or(|age| age.as_secs() > 3600) && File::create(stamp).is_ok()
    }

    /// Removes the runs that are older than `retention` allows, then the oldest until the rest
    /// fit. A run that is still going, and the newest, are never removed.
    pub fn collect(&self, retention: Retention) -> Result<Collected> {
        let (mut names, mut collected, mut total) = (self.names(), Collected::default(), 0);
        let oldest = u128::from(now_ms()).saturating_sub(retention.keep.as_millis()) * 1_000_000;
        let with_content = fs::read_dir(self.folder.join("kept")).into_iter().flatten().flatten();
        let mut with_content: BTreeSet<_> = with_content.map(|entry| entry.file_name()).collect();
        let newest = names.last().cloned();
        while let Some(name) = names.pop() {
            let expired = name
                .split('-')
                .next()
                .and_then(|time| time.parse::<u128>().ok())
                .is_some_and(|time| time < oldest);
            if !with_content.remove(std::ffi::OsStr::new(&name)) && !expired {
                continue;
            }
            let summary = self.summary(&name)?;
            let ending = summary.as_ref().and_then(|summary| summary.ending.as_ref());
            let size = ending
                .map_or_else(|| size_of_folder(&self.kept_path(&name)), |ending| ending.kept_bytes);
            total += size;
            let spared = Some(&name) == newest.as_ref() && !expired
                || summary.is_some_and(|it| {
                    it.status == Status::Running || !expired && self.is_staged(&it.header.id)
                });
            if (expired || total > retention.max_size) && !spared {
                self.remove(&name);
                collected = Collected { runs: collected.runs + 1, bytes: collected.bytes + size };
            }
        }
        self.sweep_stages();
        // What is left had its journal removed by a collection that was cut short.
        let orphans = with_content.iter().filter_map(|name| name.to_str());
        orphans.filter(|name| !self.journal_path(name).exists()).for_each(|name| self.remove(name));
        Ok(collected)
    }

    /// The journal goes first, so that no run is ever listed without its content.
    fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.journal_path(name));
        let _ = fs::remove_dir_all(self.kept_path(name));
        let _ = name
            .split_once('-')
            .and_then(|(_, id)| id.parse().ok())
            .map(|id| self.discard_stage(&id));
    }
}

fn size_of_folder(folder: &Path) -> u64 {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.metadata().ok())
        .map(|found| found.len())
        .sum()
}

/// The last whole line, reading backwards no further than it takes.
fn last_line(file: &File) -> io::Result<Option<Line>> {
    let (length, mut window) = (file.metadata()?.len(), 4096);
    loop {
        let mut tail = vec![0; length.min(window) as usize];
        let from = length - tail.len() as u64;
        file.read_exact_at(&mut tail, from)?;
        let tail = tail.trim_ascii_end();
        match tail.iter().rposition(|byte| *byte == b'\n') {
            None if from > 0 => window *= 8,
            start => return Ok(serde_json::from_slice(&tail[start.unwrap_or(0)..]).ok()),
        }
    }
}
