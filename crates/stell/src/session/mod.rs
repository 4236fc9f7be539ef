//! A series of transactions under one record: the steps of a file, or the tool calls of a client.

mod commits;
mod gate;
mod sealed;
mod steps;
mod tools;
mod transaction;

use serde_json::Value;
use stell_base::{Context, Result, RunId};
use stell_changes::{Ending, Journal, Scope};
use stell_ledger::Event;
use stell_policy::{Flags, Policy};
use stell_sandbox::Interrupts;
use stell_tools::{Approval, Approvals, Standing};

pub(crate) use commits::recover_steps;
pub use gate::{Gate, Reply};
pub(crate) use sealed::is_reserved;
pub(crate) use steps::{Outcome, StepsReport, run_steps};

use crate::evidence::Evidence;
use crate::project::Project;
use crate::run::Request;
use commits::Progress;

/// Why a transaction did not land.
#[derive(Debug)]
enum Stop {
    Failed(String),
    /// It lacks an approval.
    Blocked(Box<Approval>),
}

impl From<stell_base::Error> for Stop {
    fn from(error: stell_base::Error) -> Self {
        Self::Failed(error.hint().map_or(error.to_string(), |hint| format!("{error}; {hint}")))
    }
}

impl From<crate::Error> for Stop {
    fn from(error: crate::Error) -> Self {
        error.into_inner().into()
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Failed(reason) => f.write_str(reason),
            Self::Blocked(it) if it.status == Standing::Denied => {
                write!(f, "its approval {} was denied", it.id)
            }
            Self::Blocked(it) => {
                let state = if it.status == Standing::Expired {
                    "its approval has expired"
                } else {
                    "it needs an approval"
                };
                write!(
                    f,
                    "{state}; a person gives one with `stell approvals approve {}`, and then it can be run again",
                    it.id
                )
            }
        }
    }
}

struct Session {
    id: RunId,
    project: Project,
    /// As it was at the start.
    policy: Policy,
    flags: Flags,
    request: Request,
    records: Option<(Journal, Evidence)>,
    interrupts: Option<Interrupts>,
    /// Where commits are noted before they land.
    progress: Option<Progress>,
    /// The applies that it has made and not undone.
    applied: Vec<RunId>,
}

impl Session {
    /// `words` follow `stell` in the record of its command.
    fn begin(policy: Policy, flags: Flags, request: Request, words: &[&str]) -> Result<Self> {
        policy.require_trust()?;
        let project = Project::new(policy.host.clone(), &policy.root);
        stell_base::state::create(&project.host, &project.folder)?;
        let header = project.own_header(words)?;
        let evidence = project.begin_own(&header, &request.author, policy.manifest_json())?;
        let (id, records) =
            (header.id.clone(), Some((project.store.begin(header, Scope::default())?, evidence)));
        Ok(Self {
            id,
            project,
            policy,
            flags,
            request,
            records,
            interrupts: None,
            progress: None,
            applied: Vec::new(),
        })
    }

    fn recorder(&self) -> &crate::evidence::Recorder {
        &self.records.as_ref().expect("they are taken only at the end").1.recorder
    }

    fn record(&self, event: Event) -> Result<()> {
        self.recorder().record(&[event])
    }

    fn for_event(&self, text: &str) -> String {
        self.recorder().redactor.for_event(&stell_base::text::shown(text))
    }

    /// Uses up the approval of exactly `request`, or leaves that waiting.
    fn require_approval(&self, request: Value) -> Result<(), Stop> {
        let approval = Approvals::new(&self.project.folder).ask(request)?;
        self.record(Event::Approval {
            id: approval.id.clone(),
            digest: approval.digest.clone(),
            status: approval.status.to_string(),
        })?;
        if approval.status == Standing::Approved {
            Ok(())
        } else {
            Err(Stop::Blocked(approval.into()))
        }
    }

    /// The signal that has told it to stop, if one has.
    fn interrupted(&self) -> Option<i32> {
        self.interrupts.as_ref()?.arrived()
    }

    fn end(&mut self, exit_code: u8) -> Result<()> {
        let Some((journal, evidence)) = self.records.take() else { return Ok(()) };
        let finished =
            journal.finish(Ending { exit_code: Some(exit_code), ..Ending::default() }, |_| None);
        evidence.conclude(&finished.step("end the journal")?)
    }
}
