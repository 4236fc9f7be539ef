//! What a staged run was given, which its apply is held to as well.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stell_base::{Context, Result};
use stell_changes::{LazyTerms, Stage, Text};
use stell_ledger::Prompt;
use stell_plan::Preset;
use stell_policy::Flags;

use crate::invocation::Actor;
use crate::opening::prompt_of;
use crate::prepared::Prepared;

#[derive(Serialize, Deserialize)]
pub(crate) struct Terms {
    preset: Preset,
    pub agent: Option<String>,
    protect: Vec<String>,
    hide: Vec<String>,
    branches: Vec<String>,
    author: String,
    force_overwrite: Vec<Text>,
    pub manifest: Value,
    pub prompt: Prompt,
}

impl Terms {
    /// What gives those of `run`, as a stage stores them.
    pub(crate) fn later(run: &Prepared) -> LazyTerms {
        let policy = run.policy.clone();
        let plan = run.plan.clone();
        let actor = run.invocation.actor.clone();
        let command = run.command();
        let prompt = run.prompt.clone();
        Box::new(move || {
            let [protect, hide] = policy.manifest.patterns_from_flags();
            json!(Self {
                preset: policy.manifest.preset,
                agent: policy.manifest.agent.as_ref().map(|agent| agent.name.clone()),
                protect,
                hide,
                branches: plan.branches.names.clone(),
                author: actor.author.as_str().into(),
                force_overwrite: actor.forced(&policy.host).into_iter().map(Text).collect(),
                manifest: policy.manifest_json(),
                prompt: prompt_of(&command, prompt.clone()),
            })
        })
    }

    pub(crate) fn read(stage: &Stage) -> Result<Self> {
        Self::deserialize(stage.terms()).step("read the staged run's record")
    }

    /// The flags that put the run's own rules on top of the policy as it is now.
    pub(crate) fn flags(&self, stage: &Stage) -> Flags {
        // A git folder outside the project may have been staged only because a flag granted it.
        let granted =
            stage.roots().iter().filter(|root| **root != stage.header.root.0 && root.exists());
        Flags {
            preset: Some(self.preset),
            agent: self.agent.clone(),
            protect: self.protect.clone(),
            hide: self.hide.clone(),
            branches: self.branches.clone(),
            write: granted.cloned().collect(),
            ..Flags::default()
        }
    }

    /// Who the run was by, with `also_forced` among the paths that it may take from other authors.
    pub(crate) fn actor(&self, also_forced: &[PathBuf]) -> Result<Actor> {
        let forced = self.force_overwrite.iter().map(|path| &path.0).chain(also_forced);
        Ok(Actor { author: self.author.parse()?, force_overwrite: forced.cloned().collect() })
    }
}
