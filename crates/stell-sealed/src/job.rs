//! A job's row: reading it, making it, and ending it.

use std::path::{Path, PathBuf};

use rusqlite::{Params, Row, params};
use serde::Serialize;
use stell_base::Error;
use stell_base::state::now_ms;
use stell_base::text::shown;

use crate::{Digests, Failure, Outcome, Store};

/// One attempt at one request.
#[derive(Debug, Clone, Serialize)]
pub struct Job {
    /// Its id.
    pub id: String,
    #[serde(skip)]
    pub(crate) request: String,
    /// The user.
    pub owner: u32,
    /// The project's root.
    pub project: String,
    /// The package.
    pub name: String,
    /// Its version.
    pub version: u32,
    /// What was approved.
    pub digests: Digests,
    #[serde(skip)]
    pub(crate) epoch: i64,
    /// The SHA-256 of the input.
    pub input_digest: String,
    /// When it was admitted.
    pub admitted_ms: i64,
    /// When it is out of time.
    pub deadline_ms: i64,
    /// Its process, unless it was blocked.
    pub process: Option<String>,
    /// `running`, `succeeded`, `failed`, `blocked`, `cancelled` or `unknown`.
    pub state: String,
    /// Why it did not succeed.
    pub reason: Option<String>,
    /// The result that was adopted.
    pub output: Option<String>,
    /// What the package printed.
    pub stdout: String,
    /// What it printed as errors.
    pub stderr: String,
    /// Whether it was ended by a recovery.
    pub recovered: bool,
    /// `pending`, `done`, or why its scratch files could not be removed.
    pub cleanup: String,
}

impl Job {
    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            request: row.get("request")?,
            owner: row.get("owner")?,
            project: row.get("project")?,
            name: row.get("name")?,
            version: row.get("version")?,
            digests: Digests::from_row(row)?,
            epoch: row.get("epoch")?,
            input_digest: row.get("input")?,
            admitted_ms: row.get("admitted_ms")?,
            deadline_ms: row.get("deadline_ms")?,
            process: row.get("process")?,
            state: row.get("state")?,
            reason: row.get("reason")?,
            output: row.get("output")?,
            stdout: row.get("stdout")?,
            stderr: row.get("stderr")?,
            recovered: row.get("recovered")?,
            cleanup: row.get("cleanup")?,
        })
    }

    /// Itself, ended in `state` for `reason`.
    pub(crate) fn ended(self, state: &str, reason: impl ToString) -> Self {
        Self { state: state.into(), reason: Some(reason.to_string()), output: None, ..self }
    }
}

impl Store {
    /// The jobs that `filter` selects, newest first.
    pub(crate) fn select(&self, filter: &str, values: impl Params) -> Outcome<Vec<Job>> {
        let mut query =
            self.db.prepare(&format!("SELECT * FROM jobs WHERE {filter} ORDER BY rowid DESC"))?;
        Ok(query.query_map(values, Job::from_row)?.collect::<Result<_, _>>()?)
    }

    /// This user's jobs in `project`, newest first.
    pub fn jobs(&self, project: &Path) -> Outcome<Vec<Job>> {
        self.select("project = ? AND owner = ?", params![shown(project), self.host.uid])
    }

    /// The job in `project` that `wanted` names: an id, a unique prefix of one, or `last`.
    pub fn job(&self, project: &Path, wanted: &str) -> Outcome<Job> {
        let filter = "project = ?1 AND owner = ?2 AND (instr(id, ?3) = 1 OR rowid = \
            (SELECT max(rowid) FROM jobs WHERE ?3 = 'last' AND project = ?1 AND owner = ?2))";
        let mut found = self.select(filter, params![shown(project), self.host.uid, wanted])?;
        let cause = match found.len() {
            1 => return Ok(found.remove(0)),
            0 => format!("you have no job {} in this project", shown(wanted)),
            many => format!("{many} jobs start with `{}`", shown(wanted)),
        };
        Err(Failure::invalid(Error::new(cause).with_hint("`stell tool jobs` lists them")))
    }

    pub(crate) fn insert(&self, job: &Job) -> Outcome<()> {
        let Digests { package, runtime, profile } = &job.digests;
        self.db.execute(
            "INSERT INTO jobs (id, request, owner, project, name, version, package, runtime, profile, epoch, input, \
             admitted_ms, deadline_ms, process, state, reason, cleanup) VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)",
            params![
                job.id, job.request, job.owner, job.project, job.name, job.version, package, runtime, profile, job.epoch,
                job.input_digest, job.admitted_ms, job.deadline_ms, job.process, job.state, job.reason, job.cleanup
            ],
        )?;
        Ok(())
    }

    /// Why no result of `job` may be adopted now, if so.
    pub(crate) fn lapse(&self, job: &Job) -> Outcome<Option<String>> {
        Ok(match self.runnable(&job.name) {
            Err(Failure { why: crate::Why::Refused | crate::Why::Invalid, error }) => {
                Some(error.to_string())
            }
            Err(failure) => return Err(failure),
            Ok(record)
                if (record.epoch, &record.digests, record.owner)
                    != (job.epoch, &job.digests, Some(job.owner)) =>
            {
                Some("the authority that it was admitted under has changed".into())
            }
            Ok(_) => (!(job.admitted_ms..=job.deadline_ms).contains(&(now_ms() as i64)))
                .then(|| "its deadline has passed".into()),
        })
    }

    /// Stores how `job` ended, unless it has ended already, and returns it as it then stands. This
    /// is the one place where an output is adopted. If it is too late for that, the state is `otherwise`.
    pub(crate) fn conclude(&self, job: &Job, otherwise: &str) -> Outcome<Job> {
        self.write(|| {
            let lapse = if job.output.is_some() { self.lapse(job)? } else { None };
            let job = lapse.map_or(job.clone(), |cause| job.clone().ended(otherwise, format!("its result came too late: {cause}")));
            self.db.execute(
                "UPDATE jobs SET state = ?, reason = ?, output = ?, stdout = ?, stderr = ?, recovered = ? WHERE id = ? AND state = 'running'",
                params![job.state, job.reason, job.output, job.stdout, job.stderr, job.recovered, job.id],
            )?;
            Ok(self.select("id = ?", [&job.id])?.pop().unwrap_or(job))
        })
    }

    /// The folder with the input and output files of the job `id`.
    pub(crate) fn scratch(&self, id: &str) -> PathBuf {
        self.folder.join("jobs").join(stell_base::text::sha256(id))
    }

    /// Removes `job`'s scratch files, and records how that went. Its result stands either way.
    pub(crate) fn clean_up(&self, job: Job) -> Job {
        let cleanup = match std::fs::remove_dir_all(self.scratch(&job.id)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                format!("failed: {error}")
            }
            _ => "done".into(),
        };
        // If a power cut loses this, a recovery does it again.
        let durably = |level| self.db.pragma_update(None, "synchronous", level);
        let stored = durably("NORMAL").is_ok()
            && self
                .write(|| {
                    Ok(self
                        .db
                        .execute("UPDATE jobs SET cleanup = ? WHERE id = ?", [&cleanup, &job.id])?)
                })
                .is_ok();
        if durably("FULL").is_ok() && stored { Job { cleanup, ..job } } else { job }
    }
}
