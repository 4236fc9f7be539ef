//! The library's way to call tools.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use stell_engine::{Actor, Project, Silent, load_policy};
use stell_plan::Backend;
use stell_policy::Flags;
use stell_tools::{Caller, Output, Refusal, Toolbox, recover_steps};

use crate::error::Error;

/// stell's tools for one project. Each call passes the policy's gates, runs in a sandbox, and is on
/// record. What it changes lands whole or not at all.
///
/// ```no_run
/// let mut gate = stell::Gate::open(".")?;
/// let reply = gate.call("read_file", &serde_json::json!({"path": "README.md"}))?;
/// println!("{}", reply.text);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Gate(Toolbox);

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
        let caller = Caller {
            flags: Flags::default(),
            backend: Backend::Auto,
            actor: Actor::default(),
            output: Output::Inherited,
            frontend: Arc::new(Silent),
        };
        let policy = load_policy(None, Some(dir.as_ref()), &caller.flags).map_err(Error::of)?;
        let project = Project::of(&policy, caller.frontend.clone());
        project.recover().map_err(Error::of)?;
        // A commit that cannot be taken back now stays on record, and is no reason to offer no tools.
        let _ = recover_steps(&project);
        Toolbox::open(policy, caller, &["serve"]).map(Self).map_err(Error::of)
    }

    /// Each tool that can be called: its `name`, its `description`, and its `inputSchema`.
    pub fn tools(&self) -> Vec<Value> {
        self.0.tools()
    }

    /// Calls `tool` if it is declared, registered, given arguments that fit its schema, and within
    /// the budget.
    pub fn call(&mut self, tool: &str, arguments: &Value) -> Result<Reply, Refusal> {
        Ok(match self.0.call(tool, arguments)? {
            Ok(text) => Reply { ok: true, text },
            Err(text) => Reply { ok: false, text },
        })
    }

    /// Renews the budget of `tools.calls_per_step`.
    pub fn begin_step(&mut self) {
        self.0.begin_step();
    }
}

impl std::fmt::Debug for Gate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gate").field("run", self.0.id()).finish_non_exhaustive()
    }
}
