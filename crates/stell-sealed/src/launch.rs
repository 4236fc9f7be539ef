//! One request, from its admission to the adoption of its result.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use stell_base::state::{make_private, now_ms};
use stell_base::text::{canonical, sha256, shown};
use stell_base::{Context, Error, Result};
use stell_sandbox::sealed::{End, Ended, Parked, STREAM_BYTES, Seal};

use crate::tree::{check_ancestors, read_unfollowed};
use crate::{Failure, Job, Limits, Outcome, Record, Store, Why, runtime};

pub(crate) const INPUT: &str = "input";
pub(crate) const OUTPUT: &str = "output";
/// An empty file, made once the package has exited with 0.
pub(crate) const EXITED: &str = "exited";

/// A request to run a package.
pub struct Request<'a> {
    /// The id that its job gets, if it is a new one.
    pub id: &'a str,
    /// The project's root.
    pub project: &'a Path,
    /// `NAME` or `NAME@VERSION`.
    pub package: &'a str,
    /// The input.
    pub input: &'a [u8],
    /// What tells it from an earlier request that is otherwise the same.
    pub label: &'a str,
}

/// A job's scratch folder, which is locked for as long as the job has a supervisor.
pub(crate) struct Scratch {
    pub folder: PathBuf,
    _lock: File,
}

impl Scratch {
    /// `None` if it is missing, or another process has it.
    pub(crate) fn take(folder: PathBuf) -> Option<Self> {
        File::open(&folder)
            .ok()
            .filter(|file| file.try_lock().is_ok())
            .map(|_lock| Self { folder, _lock })
    }

    fn create(folder: PathBuf, input: &[u8]) -> Result<Self> {
        make_private(&folder)?;
        let scratch =
            Self::take(folder).ok_or_else(|| Error::new("cannot lock the job's folder"))?;
        for (name, content) in [(INPUT, input), (OUTPUT, b"")] {
            let path = scratch.folder.join(name);
            fs::write(&path, content).on("write", &path).inspect_err(|_| scratch.discard())?;
        }
        Ok(scratch)
    }

    pub(crate) fn discard(&self) {
        // What stays is swept up by a recovery.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

impl Store {
    /// Runs `request`, or finds the job that it already has. `admitted` is told of a new job just
    /// before its row is stored, and can refuse it.
    pub fn run(
        &self,
        request: &Request,
        admitted: impl FnOnce(&Job) -> Result<()>,
    ) -> Outcome<Job> {
        let record = self.runnable(request.package)?;
        record.spec.check_input(request.input).map_err(|cause| {
            Failure::invalid(Error::new(cause).with_hint(format!(
                "`stell tool list --json` shows the schema and limits of {}",
                record.spec.name
            )))
        })?;
        let (job, deadline) = self.draft(request, &record);
        if let Some(same) = self.same_as(&job)? {
            return Ok(same);
        }
        let scratch = Scratch::create(self.scratch(&job.id), request.input)?;
        let (job, parked) = match self.preflight(&record, &scratch) {
            Ok(parked) => (Job { process: Some(parked.identity.0.clone()), ..job }, Some(parked)),
            Err(error) => (job.ended("blocked", error), None),
        };
        let admit = || match self.same_as(&job)? {
            Some(same) => Ok(Some(same)),
            None if self.runnable(request.package)?.epoch != job.epoch => Err(Failure::busy()),
            None => self.insert(&job).map(|()| None),
        };
        let same = admitted(&job).map_err(Failure::from).and_then(|()| self.write(admit));
        if !matches!(same, Ok(None)) {
            scratch.discard();
        }
        match (same?, parked) {
            (Some(same), _) => Ok(same),
            (None, None) => Ok(self.clean_up(job)),
            (None, Some(parked)) => {
                let job = self.judge(job, &record, &scratch, parked.run(deadline));
                self.adopt(&job, deadline).map(|job| self.clean_up(job))
            }
        }
    }

    /// The job that `request` would be, and its deadline on a clock that cannot be set.
    fn draft(&self, request: &Request, record: &Record) -> (Job, Instant) {
        let (project, input_digest) = (shown(request.project), sha256(request.input));
        let (admitted_ms, wall_ms) = (now_ms() as i64, record.spec.limits.wall_ms);
        let job = Job {
            id: request.id.into(),
            request: sha256(canonical(&(
                self.host.uid,
                &project,
                &record.digests,
                &input_digest,
                request.label,
            ))),
            owner: self.host.uid,
            project,
            name: record.spec.name.clone(),
            version: record.spec.version,
            digests: record.digests.clone(),
            epoch: record.epoch,
            input_digest,
            admitted_ms,
            deadline_ms: admitted_ms + wall_ms as i64,
            process: None,
            state: "running".into(),
            reason: None,
            output: None,
            stdout: String::new(),
            stderr: String::new(),
            recovered: false,
            cleanup: "pending".into(),
        };
        (job, Instant::now() + Duration::from_millis(wall_ms))
    }

    /// A blocked job ran nothing, so it answers its request only while that is blocked for the same reason.
    fn same_as(&self, job: &Job) -> Outcome<Option<Job>> {
        let filter = "request = ? AND (state != 'blocked' OR reason = ?)";
        Ok(self.select(filter, rusqlite::params![job.request, job.reason])?.into_iter().next())
    }

    /// Builds the job's sandbox, and checks all that it rests on. No code of the package has run when this returns.
    fn preflight(&self, record: &Record, scratch: &Scratch) -> Result<Parked> {
        let ([package, runtime], limits) = (self.trees(&record.digests), record.spec.limits);
        check_ancestors(&scratch.folder)?;
        let building = Seal {
            runtime: &runtime.folder,
            package: &package.folder,
            input: &scratch.folder.join(INPUT),
            output: &scratch.folder.join(OUTPUT),
            argv: &runtime::argv(),
            cpu: limits.cpu_seconds.min(Limits::MOST.cpu_seconds),
            memory: limits.memory_bytes.min(Limits::MOST.memory_bytes),
            file_size: limits.output_bytes.min(Limits::MOST.output_bytes),
        }
        .start()?;
        self.verify(&record.digests)?;
        building.park()
    }

    /// Why no job of `record` can run on this host, if so.
    pub fn obstacle(&self, record: &Record, id: &str) -> Option<Error> {
        let trial = |scratch: Scratch| {
            let parked = self.preflight(record, &scratch).map(drop);
            scratch.discard();
            parked
        };
        Scratch::create(self.scratch(id), b"").and_then(trial).err()
    }

    /// `job` as its process has left it.
    fn judge(
        &self,
        job: Job,
        record: &Record,
        scratch: &Scratch,
        Ended { end, streams }: Ended,
    ) -> Job {
        let [stdout, stderr] = streams.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let job = Job { stdout, stderr, ..job };
        let output = match end {
            End::Exited(0) => {
                // Without it a recovery adopts less, and no more.
                let _ = File::create(scratch.folder.join(EXITED));
                self.verified_output(&job, record, scratch)
            }
            End::Exited(_) if job.stderr.contains("\nModuleNotFoundError") => {
                Err("the package lacks a module; name that in an import statement, and review the package again".into())
            }
            End::Exited(code) => Err(format!("the package exited with {code}")),
            End::ForeignCall => {
                Err("the kernel killed the package for a 32-bit or x32 call".into())
            }
            End::Signalled(9) => Err(format!(
                "the package was killed, as the kernel does after {} s of CPU",
                record.spec.limits.cpu_seconds
            )),
            End::Signalled(signal) => Err(format!("the package died of signal {signal}")),
            End::Late => Err("the package was killed at its deadline".into()),
            End::Flooded(stream) => Err(format!(
                "the package was killed for more than {STREAM_BYTES} bytes on {stream}"
            )),
        };
        match output {
            Ok(output) => Job { state: "succeeded".into(), output: Some(output), ..job },
            Err(reason) => job.ended("failed", reason),
        }
    }

    /// The output of a process that is gone, if it passes every check.
    pub(crate) fn verified_output(
        &self,
        job: &Job,
        record: &Record,
        scratch: &Scratch,
    ) -> Result<String, String> {
        let read = |name, most| {
            read_unfollowed(&scratch.folder.join(name), most).map_err(|error| error.to_string())
        };
        let (input, output) = (
            read(INPUT, record.spec.limits.input_bytes)?,
            read(OUTPUT, record.spec.limits.output_bytes)?,
        );
        if sha256(&input) != job.input_digest {
            return Err("the input has changed since it was admitted".into());
        }
        record.spec.check_output(&input, &output)?;
        self.verify(&job.digests).map_err(|error| error.to_string())?;
        String::from_utf8(output).map_err(|error| error.to_string())
    }

    /// A result is worth waiting for the lock until its deadline.
    fn adopt(&self, job: &Job, deadline: Instant) -> Outcome<Job> {
        loop {
            match self.conclude(job, "failed") {
                Err(Failure { why: Why::Busy, .. }) if Instant::now() < deadline => {}
                Err(Failure { why, error }) => {
                    let hint = format!(
                        "job {} has ended, but that is not stored; run `stell tool recover`",
                        job.id
                    );
                    return Err(Failure { why, error: error.with_hint(hint) });
                }
                done => return done,
            }
        }
    }
}
