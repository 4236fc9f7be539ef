//! Puts what happens to sealed packages and their jobs into a project's ledger.

use serde_json::json;
use stell_base::text::sha256;
use stell_base::{Error, Result};
use stell_ledger::{Author, Event};
use stell_sealed::{Change, Failure, Job, Outcome, Package, Request, ReviewedPackage, Store, Why};

use crate::evidence::Evidence;
use crate::project::Project;
use crate::run::new_id;
use crate::session::is_reserved;

/// The user's tool store, used from one project.
pub(crate) struct Sealed {
    pub store: Store,
    pub project: Project,
    author: Author,
}

fn changed(ReviewedPackage { spec, digests, state, .. }: ReviewedPackage) -> Event {
    let stell_sealed::Digests { package, runtime, profile } = digests;
    Event::PackageChanged {
        name: spec.name,
        version: spec.version,
        state: state.to_string(),
        package,
        runtime,
        profile,
    }
}

fn ended(job: &Job) -> Event {
    Event::JobEnded {
        job: job.id.clone(),
        state: job.state.to_string(),
        output: job.output.as_ref().map(sha256),
    }
}

/// Ends the entry that `evidence` has begun, or forgets it if nothing happened.
fn enter(evidence: Evidence, events: Vec<Event>, exit_code: u8) -> Result<()> {
    if events.is_empty() {
        evidence.discard();
        return Ok(());
    }
    let entered = evidence.recorder.record(&events).and_then(|()| evidence.close(exit_code));
    entered.map_err(unrecorded)
}

fn unrecorded(error: Error) -> Error {
    Error::new(format!("that was done, but is not in the ledger: {error}"))
        .with_hint(error.hint().unwrap_or("run `stell verify`"))
}

impl Sealed {
    pub(crate) fn open(project: Project, author: Author) -> Outcome<Self> {
        Ok(Self { store: Store::open(&project.host)?, project, author })
    }

    /// Begins an entry for `stell tool` with `words`. It has no journal, so `undo` passes over it.
    fn begin(&self, words: &[&str]) -> Result<Evidence> {
        let header = self.project.own_header(&[&["tool"], words].concat())?;
        self.project.begin_own(&header, &self.author, json!({"version": 1, "tool": words[0]}))
    }

    /// Does `act` within an entry. What only takes authority away, `is_urgent`, is done even if no entry can be made.
    fn recorded<T>(
        &self,
        words: &[&str],
        is_urgent: bool,
        act: impl FnOnce() -> Outcome<(T, Vec<Event>)>,
    ) -> Outcome<T> {
        let evidence = match self.begin(words) {
            Err(error) if is_urgent => return act().and(Err(unrecorded(error).into())),
            other => other?,
        };
        let result = act();
        enter(evidence, result.as_ref().map(|(_, events)| events.clone()).unwrap_or_default(), 0)?;
        result.map(|(value, _)| value)
    }

    pub(crate) fn review(&self, package: &Package) -> Outcome<ReviewedPackage> {
        let name = &package.spec.name;
        if is_reserved(name) {
            let error = Error::new(format!("the name {name} is reserved"))
                .with_hint("give the package another name in tool.yaml");
            return Err(Failure { why: Why::Invalid, error });
        }
        self.recorded(&["review", name], false, || {
            let (record, is_new) = self.store.review(package, &self.project.root)?;
            Ok((record.clone(), is_new.then(|| changed(record)).into_iter().collect()))
        })
    }

    pub(crate) fn change(
        &self,
        seen: &ReviewedPackage,
        change: Change,
    ) -> Outcome<ReviewedPackage> {
        self.recorded(
            &[&format!("{change:?}").to_lowercase(), &seen.spec.name],
            !change.grants(),
            || {
                let record = self.store.change(seen, change)?;
                Ok((
                    record.clone(),
                    (record.state != seen.state).then(|| changed(record)).into_iter().collect(),
                ))
            },
        )
    }

    pub(crate) fn revoke_replaced(&self, wanted: &str) -> Outcome<Vec<ReviewedPackage>> {
        self.recorded(&["revoke", wanted], true, || {
            let records = self.store.revoke_replaced(wanted)?;
            Ok((records.clone(), records.into_iter().map(changed).collect()))
        })
    }

    pub(crate) fn cancel(&self, job: Job) -> Outcome<Job> {
        self.recorded(&["cancel", &job.id.clone()], true, || {
            self.store.cancel(job).map(|job| (job.clone(), vec![ended(&job)]))
        })
    }

    pub(crate) fn recover(&self) -> Outcome<Vec<Job>> {
        self.recorded(&["recover"], false, || {
            let jobs = self.store.recover(&self.project.root)?;
            let events = jobs.iter().map(ended).collect();
            Ok((jobs, events))
        })
    }

    /// The job for this request, and whether it was made now.
    pub(crate) fn run(&self, package: &str, input: &[u8], label: &str) -> Outcome<(Job, bool)> {
        let (id, mut evidence) = (new_id()?.to_string(), None);
        let request = Request { id: &id, project: &self.project.root, package, input, label };
        let result = self.store.run(&request, |job| {
            let event = Event::JobRequested {
                job: id.clone(),
                package: job.digests.package.clone(),
                input: job.input_digest.clone(),
            };
            evidence.insert(self.begin(&["run", &job.name])?).recorder.record(&[event])
        });
        let own = result.as_ref().ok().filter(|job| job.id == id);
        // A job whose end could not be stored leaves its entry to be found aborted.
        if let Some(evidence) =
            evidence.filter(|_| own.is_some() || self.store.job(&self.project.root, &id).is_err())
        {
            enter(
                evidence,
                own.map(ended).into_iter().collect(),
                own.is_none_or(|job| job.output.is_none()).into(),
            )?;
        }
        let is_new = own.is_some();
        result.map(|job| (job, is_new))
    }
}
