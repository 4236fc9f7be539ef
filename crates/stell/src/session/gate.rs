//! The way in for tool calls, from a step, a client of `stell serve`, or a program.

use std::path::Path;

use serde_json::{Value, json};
use stell_plan::Backend;
use stell_policy::{Flags, Policy};
use stell_tools::{Action, Refusal, Tier};

use super::Session;
use super::tools::BUILT_IN;
use super::transaction::{Bounds, Landed};
use crate::Error;
use crate::run::{Request, load_policy};

/// stell's tools for one project. Each call passes the policy's gates, runs in a sandbox, and is on
/// record. What it changes lands whole or not at all.
///
/// ```no_run
/// let mut gate = stell::Gate::open(".")?;
/// let reply = gate.call("read_file", &serde_json::json!({"path": "README.md"}))?;
/// println!("{}", reply.text);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Gate {
    pub(super) gates: stell_tools::Gate,
    pub(super) session: Session,
}

/// What a tool answered.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Reply {
    /// Whether it did what was asked.
    pub ok: bool,
    /// Its output, or why it failed.
    pub text: String,
}

impl Gate {
    /// The tools of the project around `dir`, under its policy.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let policy = load_policy(None, Some(dir.as_ref()), &Flags::default())?;
        crate::project::Project::new(policy.host.clone(), &policy.root)
            .recover()
            .map_err(Error::failed)?;
        Self::begin(policy, Flags::default(), Request::any(Backend::Auto), &["serve"])
    }

    pub(crate) fn begin(
        policy: Policy,
        flags: Flags,
        request: Request,
        words: &[&str],
    ) -> Result<Self, Error> {
        let mut tools = BUILT_IN.to_vec();
        // What is wrong with the store must not take the other tools away.
        match super::sealed::active(&policy.host) {
            Ok(active) => tools.extend(active),
            Err(failure) => {
                (request.tell)(&format!("warning: no sealed tool is offered: {}", failure.error))
            }
        }
        let gates = stell_tools::Gate::new(policy.manifest.tools.clone(), tools);
        Ok(Self {
            gates,
            session: Session::begin(policy, flags, request, words).map_err(Error::refused)?,
        })
    }

    /// Each tool that can be called: its `name`, its `description`, and its `inputSchema`.
    pub fn tools(&self) -> Vec<Value> {
        let describe = |tool: &stell_tools::Tool| {
            let hints = json!({"readOnlyHint": tool.tier == Tier::Read});
            json!({"name": tool.name, "description": tool.description, "inputSchema": tool.schema(), "annotations": hints})
        };
        self.gates.offered().map(describe).collect()
    }

    /// Calls `tool` if it is declared, registered, given arguments that fit its schema, and within
    /// the budget.
    pub fn call(&mut self, tool: &str, arguments: &Value) -> Result<Reply, Refusal> {
        let bounds = Bounds::of(self.tier_of(tool).min(Tier::Write), &self.session.flags);
        self.pass(tool, arguments, &bounds).map(|(reply, _)| reply)
    }

    /// Renews the budget of `tools.calls_per_step`.
    pub fn begin_step(&mut self) {
        self.gates.begin_step();
    }

    pub(super) fn tier_of(&self, name: &str) -> Tier {
        let built_in = BUILT_IN.iter().find(|tool| tool.name == name).map(|tool| tool.tier);
        built_in.or(Action::named(name).map(Action::tier)).unwrap_or(Tier::Read)
    }

    pub(super) fn pass(
        &mut self,
        tool: &str,
        arguments: &Value,
        bounds: &Bounds,
    ) -> Result<(Reply, Landed), Refusal> {
        let (recorder, mut landed) = (self.session.recorder().clone(), Landed::default());
        let result = self.gates.call(
            (tool, arguments),
            (&recorder.redactor, |event| recorder.record(&[event])),
            |tool| {
                let (text, own) = self
                    .session
                    .perform(tool, arguments, bounds)
                    .map_err(|stop| stop.to_string())?;
                landed = own;
                Ok(text)
            },
        )?;
        Ok((Reply { ok: result.is_ok(), text: result.unwrap_or_else(|reason| reason) }, landed))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // A session that cannot be ended goes into the ledger as aborted.
        let _ = self.session.end(0);
    }
}

impl std::fmt::Debug for Gate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gate").field("run", &self.session.id).finish_non_exhaustive()
    }
}
