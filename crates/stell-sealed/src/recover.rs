//! Ends jobs from outside: those that are cancelled, and those whose stell has died.

use std::path::Path;
use std::time::Duration;

use rusqlite::params;
use stell_base::text::shown;
use stell_sandbox::sealed::Identity;

use crate::launch::{EXITED, Scratch};
use crate::spec::JSON_FORMAT;
use crate::{Failure, Job, Outcome, Store};

/// Longer than it takes from making a scratch folder to locking it.
const SETTLED: Duration = Duration::from_secs(1);

impl Job {
    /// Kills its process, and says whether there is proof that it is gone.
    fn stop(&self) -> bool {
        self.process.clone().is_some_and(|process| Identity(process).stop())
    }
}

impl Store {
    /// Whether a stell is still looking after `job`.
    pub fn is_supervised(&self, job: &Job) -> bool {
        let folder = self.scratch(&job.id);
        std::fs::File::open(folder).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Stops a running job. No result of it is adopted afterwards.
    pub fn cancel(&self, job: Job) -> Outcome<Job> {
        let was_running = job.state == "running";
        let job = self.conclude(&job.ended("cancelled", "it was cancelled"), "cancelled")?;
        if !was_running || job.state != "cancelled" {
            return Err(Failure::refused(
                format!("job {} has already ended, as {}", job.id, job.state),
                "there is nothing to stop",
            ));
        }
        job.stop();
        Ok(if self.is_supervised(&job) { job } else { self.clean_up(job) })
    }

    /// Ends each of this user's jobs in `project` whose stell has died, and finishes their
    /// cleanup. Nothing is run again. Returns those that it ended.
    pub fn recover(&self, project: &Path) -> Outcome<Vec<Job>> {
        let mut ended = Vec::new();
        let filter = "project = ? AND owner = ? AND (state = 'running' OR cleanup != 'done')";
        for job in self.select(filter, params![shown(project), self.host.uid])? {
            let scratch = Scratch::take(self.scratch(&job.id));
            if scratch.is_none() && self.is_supervised(&job) {
                continue;
            }
            if job.state != "running" {
                self.clean_up(job);
                continue;
            }
            let job = Job { recovered: true, ..job };
            let job = match self.salvage(&job, scratch.as_ref())? {
                Ok(output) => Job { state: "succeeded".into(), output: Some(output), ..job },
                Err(cause) => job.ended("unknown", format!("its stell died, and {cause}")),
            };
            ended.extend(
                Some(self.clean_up(self.conclude(&job, "unknown")?)).filter(|job| job.recovered),
            );
        }
        self.sweep().map(|()| ended)
    }

    /// The output that a job without a supervisor has left, or why it cannot be taken.
    fn salvage(&self, job: &Job, scratch: Option<&Scratch>) -> Outcome<Result<String, String>> {
        let cause = match (job.stop(), self.lapse(job)?, scratch) {
            (false, ..) => "there is no proof that its process is gone".into(),
            (_, Some(cause), _) => cause,
            (.., None) => "its files are gone".into(),
            // Only the bundled package's output shows by itself that it is complete.
            (.., Some(scratch))
                if job.name != JSON_FORMAT && !scratch.folder.join(EXITED).exists() =>
            {
                "the package had not finished".into()
            }
            (.., Some(scratch)) => {
                return Ok(self.verified_output(job, &self.package(&job.name)?, scratch));
            }
        };
        Ok(Err(cause))
    }

    /// Removes the scratch folders of requests that died before they had a job.
    fn sweep(&self) -> Outcome<()> {
        let folders = std::fs::read_dir(self.folder.join("jobs")).into_iter().flatten().flatten();
        let is_old = |it: &std::fs::DirEntry| {
            it.metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > SETTLED))
        };
        let unowned: Vec<Scratch> =
            folders.filter(is_old).filter_map(|it| Scratch::take(it.path())).collect();
        let needed: Vec<_> =
            self.select("state = 'running'", [])?.iter().map(|job| self.scratch(&job.id)).collect();
        unowned
            .iter()
            .filter(|scratch| !needed.contains(&scratch.folder))
            .for_each(Scratch::discard);
        Ok(())
    }
}
