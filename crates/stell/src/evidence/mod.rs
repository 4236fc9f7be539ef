//! What one run puts on record: its events, its receipt and its entry in the ledger.

#[cfg(target_os = "linux")]
mod changes;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use stell_base::paths::bytes;
use stell_base::text::{canonical, digest_of, sha256, shown};
use stell_base::{Context, Host, Result, RunId, state};
use stell_git::Repo;
use stell_ledger::{
    Author, Event, EventLog, Files, Key, Keys, Ledger, Predicate, Prompt, Redactor, Written,
};
use stell_plan::Backend;

use crate::run::{Run, signal_of};

/// What is known of a run before it starts.
pub(crate) struct Opening<'a> {
    pub host: &'a Host,
    pub root: &'a Path,
    pub run: &'a RunId,
    pub author: &'a Author,
    pub agent: Option<String>,
    pub command: &'a [String],
    /// The digest of `--prompt-file`.
    pub prompt: Option<String>,
    pub manifest: Value,
    pub repo: Option<&'a Repo>,
    pub redactor: Redactor,
}

/// A run's event log, for any thread.
#[derive(Clone)]
pub(crate) struct Recorder {
    log: Arc<Mutex<EventLog>>,
    pub redactor: Arc<Redactor>,
}

impl Recorder {
    pub(crate) fn record(&self, events: &[Event]) -> Result<()> {
        self.log.lock().expect("no holder panics").append(events)
    }
}

/// The record of a run that has begun. If it is dropped, a later run enters it as aborted.
pub(crate) struct Evidence {
    pub recorder: Recorder,
    pub predicate: Predicate,
    ledger: Ledger,
    root: PathBuf,
    files: Files,
    /// The author's and the environment's.
    keys: [Key; 2],
}

/// What a receipt calls `path`.
pub(crate) fn name_in(root: &Path, path: &Path) -> String {
    let relative = path.strip_prefix(root).unwrap_or(path);
    if cfg!(windows) {
        return shown(relative).replace('\\', "/");
    }
    // A backslash of its own must not pass for the start of an escape.
    let parts = bytes(relative).split(|byte| *byte == b'\\');
    parts.map(|part| shown(stell_base::paths::from_bytes(part))).collect::<Vec<_>>().join("\\\\")
}

/// What is at `path` now, as a receipt would have it. `None` unless it is a readable file or a link.
pub(crate) fn written_at(path: &Path) -> Option<Written> {
    match std::fs::read_link(path) {
        Ok(text) => Some(Written { digest: sha256(bytes(&text)), link: true }),
        Err(_) => Some(Written {
            digest: stell_base::paths::open_regular(path).and_then(digest_of).ok()?,
            link: false,
        }),
    }
}

impl Evidence {
    /// Records the start of a run, and `events` after it.
    pub(crate) fn begin(opening: Opening, events: Vec<Event>) -> Result<Self> {
        let Opening { host, root, run, author, agent, command, prompt, manifest, repo, redactor } =
            opening;
        let (ledger, keys) =
            (Ledger::new(&state::project_folder(host, root)), Keys::new(&host.state.real));
        let keys = [keys.get(Some(author))?, keys.get(None)?];
        let manifest = ledger.store_manifest(&manifest)?;
        let prompt = prompt_of(command, prompt);
        let mut predicate =
            Predicate::new(run.clone(), manifest.clone(), prompt, author, keys.each_ref());
        let commit = repo.and_then(Repo::head_commit);
        predicate.workspace.tree =
            repo.zip(commit.as_ref()).and_then(|(repo, commit)| repo.tree_of(commit));
        (predicate.workspace.commit, predicate.agent) = (commit, agent.clone());

        let command = redactor.command_for_event(command);
        let started = Event::Started {
            run: run.clone(),
            author: author.as_str().into(),
            agent,
            command,
            manifest,
        };
        let mut log = ledger.begin(run, &keys[1])?;
        log.append(&[vec![started], events].concat()).inspect_err(|_| log.discard())?;
        let recorder = Recorder { log: Arc::new(Mutex::new(log)), redactor: redactor.into() };
        Ok(Self { recorder, predicate, ledger, root: root.into(), files: Files::default(), keys })
    }

    /// Forgets a run whose command never started.
    pub(crate) fn discard(self) {
        self.recorder.log.lock().expect("no holder panics").discard();
    }

    pub(crate) fn note_reaped(
        &self,
        status: ExitStatus,
        timed_out: bool,
        killed: u32,
    ) -> Result<()> {
        self.recorder.record(&[Event::Reaped {
            code: status.code(),
            signal: signal_of(status),
            timed_out,
            killed,
        }])
    }

    /// Ends a run that knows of no change to a file.
    pub(crate) fn close(self, exit_code: u8) -> Result<()> {
        self.seal(exit_code, state::now_ms(), Vec::new())
    }

    /// Stores the receipt, and enters the run in the ledger. `events` come before its end.
    fn seal(mut self, exit_code: u8, ended_ms: u64, mut events: Vec<Event>) -> Result<()> {
        let (files, mut predicate) = (std::mem::take(&mut self.files), self.predicate.clone());
        (predicate.ended_ms, predicate.exit_code) = (ended_ms, exit_code);
        let receipt = self.ledger.store_receipt(predicate, files, self.keys.each_ref());
        events.extend(
            receipt.iter().map(|receipt| Event::Ended { exit_code, receipt: receipt.clone() }),
        );
        self.recorder.record(&events).and(receipt).and_then(|_| self.enter())
    }

    /// Enters the run in the ledger as its events now stand.
    pub(crate) fn enter(&self) -> Result<()> {
        self.ledger.append(&mut self.recorder.log.lock().expect("no holder panics"), &self.keys[1])
    }
}

impl Run {
    /// What must not be recorded of this run.
    pub(crate) fn redactor(&self) -> Redactor {
        let (host, plan) = (&self.policy.host, &self.plan);
        let keys = plan.gateway.routes.iter().map(|route| route.key.clone());
        let dropped = host.env.keys().filter(|name| !plan.env.contains_key(*name));
        let secrets: BTreeSet<String> = host.secrets(&plan.env).map(shown).chain(keys).collect();
        Redactor::new(secrets, dropped.map(shown))
    }

    /// Records the start of this run, with its sandbox and then `more`.
    pub(crate) fn begin_evidence(
        &self,
        redactor: Redactor,
        more: Option<Event>,
    ) -> Result<Evidence> {
        let (policy, plan, request) = (&self.policy, &self.plan, &self.request);
        let forced: Vec<String> =
            self.forced().iter().map(|path| name_in(&plan.root, path)).collect();
        let granted = Event::Granted {
            backend: plan.backend,
            network: plan.network,
            guarantees: plan.guarantees.clone(),
            dropped_variables: plan.dropped_variables,
            force_overwrite: redactor.command_for_event(&forced),
        };
        let unenforced = plan
            .unenforced
            .iter()
            .map(|it| Event::Unenforced { guarantee: *it, level: plan.guarantees.level(*it) });
        let rights = || {
            redactor.command_for_event(&policy.manifest.widen.beyond(&<_>::default(), &policy.host))
        };
        let widened = policy.manifest.is_widened.then(|| Event::Widened { rights: rights() });
        let events = match more {
            Some(refusal @ Event::AdmissionRefused { .. }) => vec![refusal],
            more => [granted]
                .into_iter()
                .chain((plan.backend == Backend::None).then_some(Event::Waived))
                .chain(unenforced)
                .chain(widened)
                .chain(request.events.clone())
                .chain(more)
                .collect(),
        };
        let around = plan.seen.repos.iter().find(|repo| plan.root.starts_with(&repo.top));
        let opening = Opening {
            host: &policy.host,
            root: &plan.root,
            run: &self.target.run,
            author: &request.author,
            agent: policy.manifest.agent.as_ref().map(|agent| agent.name.clone()),
            command: &request.argv.iter().map(shown).collect::<Vec<_>>(),
            prompt: self.prompt.clone(),
            manifest: policy.manifest_json(),
            repo: around,
            redactor,
        };
        let mut evidence = Evidence::begin(opening, events)?;
        evidence.predicate.guarantees = plan.guarantees.clone();
        evidence.predicate.unenforced_sandbox = plan.backend == Backend::None;
        Ok(evidence)
    }
}

/// `file` is the digest of `--prompt-file`.
pub(crate) fn prompt_of(command: &[String], file: Option<String>) -> Prompt {
    match file {
        Some(digest) => Prompt { source: "file".into(), digest },
        None => Prompt { source: "command".into(), digest: sha256(canonical(&command)) },
    }
}

/// The digest of `--prompt-file`.
pub(crate) fn prompt_digest(path: &Path) -> Result<String> {
    let digest = std::fs::File::open(path).and_then(digest_of).on("read the prompt file", path);
    digest.map_err(|error| {
        error.with_hint("name the file that holds the prompt, or drop --prompt-file")
    })
}
