//! The built-in tools. Those that touch files are small commands, run in a sandbox like any other.

use std::borrow::Cow;

use serde_json::{Value, json};
use stell_base::text::{count, some_of};
use stell_base::{Context, RunId};
use stell_changes::{Patches, Undo};
use stell_tools::{Declared, Parameter, Tier, Tool};

use super::transaction::{Bounds, Git, Job, LONGEST_OUTPUT, Landed};
use super::{Session, Stop};
use crate::evidence::name_in;

const fn needs(name: &'static str, description: &'static str) -> Parameter {
    Parameter { name, description, required: true, takes_list: false }
}

const fn tool(
    name: &'static str,
    tier: Tier,
    description: &'static str,
    parameters: &'static [Parameter],
) -> Tool {
    Tool { name: Cow::Borrowed(name), description: Cow::Borrowed(description), tier, parameters }
}

const PATH: Parameter = needs("path", "A path relative to the project's root.");
const FOLDER: Parameter = Parameter {
    required: false,
    ..needs("path", "A path relative to the project's root; by default the root.")
};
const RUN: Parameter = Parameter {
    required: false,
    ..needs("run", "The id that an earlier call gave; by default the last.")
};

#[rustfmt::skip]
pub(crate) const BUILT_IN: &[Tool] = &[
    tool("read_file", Tier::Read, "Returns a file's text.", &[PATH]),
    tool("list_files", Tier::Read, "Lists the files beneath a folder.", &[FOLDER]),
    tool("search", Tier::Read, "Finds the lines that match a pattern.", &[needs("pattern", "An extended regular expression."), FOLDER]),
    tool("diff", Tier::Read, "Returns what an earlier call changed, as a patch.", &[RUN]),
    tool("write_file", Tier::Write, "Creates or replaces a file.", &[PATH, needs("content", "Its whole text.")]),
    tool("edit_file", Tier::Write, "Replaces text that occurs exactly once in a file.",
        &[PATH, needs("old", "The text to replace."), needs("new", "The text to put in its place.")]),
    tool("run", Tier::Write, "Runs a command with no network. Its changes are kept only if it succeeds.",
        &[Parameter { takes_list: true, ..needs("command", "A list of arguments, or a string for sh -c.") }]),
    tool("undo", Tier::Write, "Takes back what an earlier call changed.", &[RUN]),
];

/// Reading a pipe would never end.
const CAT: &str = "if test -p \"$1\"; then echo \"$1 is a pipe\"; exit 1; fi; cat \"$1\"";

impl Session {
    /// `arguments` have passed the tool's schema. Returns the answer, and what landed.
    pub(super) fn perform(
        &mut self,
        tool: &Tool,
        arguments: &Value,
        bounds: &Bounds,
    ) -> Result<(String, Landed), Stop> {
        let text = |name: &str| arguments[name].as_str().unwrap_or_default();
        let path = || {
            let declared = Declared::new(arguments["path"].as_str().unwrap_or("."))?;
            declared.resolve(&self.project.root, |path| path.read_link().ok())?;
            // No program takes this for an option.
            Ok::<_, Stop>(format!("./{}", declared.0.display()))
        };
        let reading = Bounds { tier: Tier::Read, ..bounds.clone() };
        let landed = match &*tool.name {
            "read_file" => self.script(CAT, &[&path()?], &[], &reading)?,
            "list_files" => self.script("test -e \"$1\" && find \"$1\" -name .git -prune -o ! -type d -print | cut -c3- | sort", &[&path()?], &[], &reading)?,
            "search" => {
                // 1 is no match, and 2 is mostly a hidden file.
                let script = "grep -Ee \"$2\" < /dev/null; test $? = 1 && test -e \"$1\" && grep -rnHIsEe \"$2\" --exclude-dir=.git \"$1\" | cut -c3-";
                self.script(script, &[&path()?, text("pattern")], &[], &reading)?
            }
            "write_file" => self.write(&path()?, text("content").as_bytes(), bounds)?,
            "edit_file" => {
                let path = path()?;
                let old = self.script(CAT, &[&path], &[], &Bounds { checks: &[], ..reading })?.output;
                self.write(&path, edited(old, text("old"), text("new"))?.as_bytes(), bounds)?
            }
            "run" => {
                let words = serde_json::from_value(arguments["command"].clone()).step("read the command")?;
                let request = json!({"tool": "run", "arguments": arguments, "grants": "changing git's own files", "manifest": self.policy.manifest_digest()});
                let git = if bounds.outputs.is_none() { Git::OnApproval(request) } else { bounds.git.clone() };
                self.transact(&Job { words, input: &[], captured: true }, &Bounds { git, ..bounds.clone() })?
            }
            "diff" => return Ok((self.patch(&self.own_run(arguments)?)?, Landed::default())),
            "undo" => return Ok((self.take_back(&self.own_run(arguments)?)?, Landed::default())),
            package => return Ok((self.run_sealed(package, text("input"), text("label"))?, Landed::default())),
        };
        let mut answer = String::from_utf8_lossy(
            &landed.output[..landed.output.len().min(LONGEST_OUTPUT as usize)],
        )
        .into_owned();
        if landed.output.len() as u64 > LONGEST_OUTPUT {
            answer += "\nstell: the output is cut at 1 MiB\n";
        }
        if let Some(run) = self.applied.last().filter(|_| !landed.changed.is_empty()) {
            let names =
                some_of(landed.changed.iter().map(|path| name_in(&self.project.root, path)));
            answer += &format!("stell: run {run} changed {names}\n");
        }
        Ok((answer, landed))
    }

    fn write(&mut self, path: &str, content: &[u8], bounds: &Bounds) -> Result<Landed, Stop> {
        self.script("mkdir -p \"${1%/*}\" && cat > \"$1\"", &[path], content, bounds)
    }

    /// A client sees and takes back its own work alone.
    fn own_run(&self, arguments: &Value) -> Result<RunId, Stop> {
        let found = self
            .applied
            .iter()
            .rfind(|run| arguments["run"].as_str().is_none_or(|asked| run.as_str() == asked));
        found.cloned().ok_or_else(|| {
            Stop::Failed("no call of this session has made that change, or it is undone".into())
        })
    }

    fn patch(&self, id: &RunId) -> Result<String, Stop> {
        let (store, mut text) = (&self.project.store, Vec::new());
        let run = store.load(store.find(id.as_str())?)?;
        let mut patches = Patches::new(store, &run);
        for change in run.changes.iter().filter(|change| !change.in_git) {
            let name = change.path.strip_prefix(&self.project.root).unwrap_or(&change.path);
            let patch = patches.of(change, name).on("compare", &change.path)?;
            // What is there now may be something that no sandbox has been shown.
            text.extend(if patch.outdated {
                format!("stell: {} has changed since\n", name_in(&self.project.root, name)).into()
            } else {
                patch.text
            });
            if text.len() as u64 > LONGEST_OUTPUT {
                text.truncate(LONGEST_OUTPUT as usize);
                text.extend(b"\nstell: the patch is cut at 1 MiB\n");
                break;
            }
        }
        Ok(String::from_utf8_lossy(&text).into())
    }

    fn take_back(&mut self, id: &RunId) -> Result<String, Stop> {
        let store = &self.project.store;
        let run = store.load(store.find(id.as_str())?)?;
        let undo = Undo::plan(store, &run, &[])?;
        if !undo.conflicts.is_empty() {
            let paths = undo
                .conflicts
                .iter()
                .map(|it| format!("{} ({})", name_in(&self.project.root, &it.path), it.reason));
            return Err(Stop::Failed(format!(
                "nothing was undone, as that would lose other work: {}",
                some_of(paths)
            )));
        }
        let (_, finished, recorded) = self.project.undo(&run, undo, || ())?;
        self.applied.retain(|applied| applied != id);
        recorded?;
        Ok(format!(
            "stell: undid run {id}: {} changed\n",
            count(finished.ending.files_changed, "file")
        ))
    }
}

fn edited(content: Vec<u8>, old: &str, new: &str) -> Result<String, Stop> {
    let fail = |reason: &str| Stop::Failed(reason.into());
    let text = String::from_utf8(content).ok().filter(|text| text.len() as u64 <= LONGEST_OUTPUT);
    let text = text.ok_or_else(|| fail("the file is not UTF-8 text of at most 1 MiB"))?;
    match (text.find(old), text.rfind(old)) {
        (None, _) => Err(fail("`old` is not in the file")),
        (first, last) if first == last => Ok(text.replacen(old, new, 1)),
        _ => Err(fail("`old` is in the file more than once; give more of the text around it")),
    }
}
