//! The four gates that every tool call passes, in order.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::time::Instant;

use serde::Serialize;
use serde_json::{Map, Value, json};
use stell_base::text::shown;
use stell_ledger::{Event, Redactor};
use stell_policy::ToolPolicy;

use crate::Tier;

/// A tool, as its callers are told of it.
#[derive(Debug, Clone)]
pub struct Tool {
    /// Its name.
    pub name: Cow<'static, str>,
    /// What it does.
    pub description: Cow<'static, str>,
    /// Its tier.
    pub tier: Tier,
    /// All that it takes.
    pub parameters: &'static [Parameter],
}

/// One argument of a tool.
#[derive(Debug, Clone, Copy)]
pub struct Parameter {
    /// Its name.
    pub name: &'static str,
    /// What it is for.
    pub description: &'static str,
    /// Whether it must be given.
    pub required: bool,
    /// Whether a list of strings will do, besides a string.
    pub takes_list: bool,
}

/// Why a tool call was not made, or its result not taken.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Refusal {
    /// The tool that was asked for.
    pub tool: String,
    /// `declared`, `registered`, `schema` or `budget`; or `record` if the call could not be recorded.
    pub gate: &'static str,
    /// Why, in words.
    pub reason: String,
    /// What the gate went by.
    pub details: Value,
}

/// The tools of one session, which are fixed when it starts.
#[derive(Debug)]
pub struct Gate {
    policy: ToolPolicy,
    registered: Vec<Tool>,
    spent: u64,
}

impl Tool {
    /// The JSON Schema that its arguments are held to.
    pub fn schema(&self) -> Value {
        let property = |it: &Parameter| {
            let mut kind = json!({"type": "string"});
            if it.takes_list {
                kind = json!({"anyOf": [kind, {"type": "array", "items": kind, "minItems": 1}]});
            }
            kind["description"] = it.description.into();
            (it.name.to_owned(), kind)
        };
        let required: Vec<_> =
            self.parameters.iter().filter(|it| it.required).map(|it| it.name).collect();
        let properties: Map<_, _> = self.parameters.iter().map(property).collect();
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    }

    fn mismatch(&self, arguments: &Value) -> Option<String> {
        let Some(given) = arguments.as_object() else {
            return Some("the arguments are not an object".into());
        };
        let extra = given.keys().find(|name| self.parameters.iter().all(|it| it.name != *name));
        let is_list = |value: &Value| {
            value
                .as_array()
                .is_some_and(|list| !list.is_empty() && list.iter().all(Value::is_string))
        };
        extra.map(|name| format!("it takes no `{}`", shown(name))).or_else(|| {
            self.parameters.iter().find_map(|it| match given.get(it.name) {
                None if it.required => Some(format!("`{}` is missing", it.name)),
                Some(value) if !(value.is_string() || it.takes_list && is_list(value)) => {
                    Some(format!("`{}` has the wrong type", it.name))
                }
                _ => None,
            })
        })
    }
}

impl Gate {
    /// A gate for the `registered` tools. No other can be added.
    pub fn new(policy: ToolPolicy, registered: Vec<Tool>) -> Self {
        Self { policy, registered, spent: 0 }
    }

    fn is_declared(&self, name: &str) -> bool {
        let is_built_in = || self.registered.iter().any(|tool| tool.name == name);
        self.policy.allow.as_ref().map_or_else(is_built_in, |allowed| allowed.contains(name))
    }

    /// The tools that can be called.
    pub fn offered(&self) -> impl Iterator<Item = &Tool> {
        self.registered.iter().filter(|tool| self.is_declared(&tool.name))
    }

    /// Renews the budget.
    pub fn begin_step(&mut self) {
        self.spent = 0;
    }

    fn admit(
        &mut self,
        name: &str,
        arguments: &Value,
    ) -> Result<Tool, (&'static str, String, Value)> {
        if !self.is_declared(name) {
            let offered: BTreeSet<_> = self.offered().map(|tool| &tool.name).collect();
            return Err((
                "declared",
                "the policy's tools.allow does not have it".into(),
                json!({"allowed": offered}),
            ));
        }
        let Some(tool) = self.registered.iter().find(|tool| tool.name == name) else {
            let names: Vec<_> = self.registered.iter().map(|tool| &tool.name).collect();
            return Err((
                "registered",
                "no such tool was registered before the first step".into(),
                json!({"registered": names}),
            ));
        };
        if let Some(reason) = tool.mismatch(arguments) {
            return Err(("schema", reason, tool.schema()));
        }
        let most = self.policy.calls_per_step();
        if self.spent >= most {
            return Err((
                "budget",
                "tools.calls_per_step is spent".into(),
                json!({"calls_per_step": most}),
            ));
        }
        self.spent += 1;
        Ok(tool.clone())
    }

    /// Has `perform` make the call if it passes every gate. `record` is given an event before and
    /// after, and a call that cannot be recorded is not made.
    pub fn call(
        &mut self,
        (name, arguments): (&str, &Value),
        (redactor, record): (&Redactor, impl Fn(Event) -> stell_base::Result<()>),
        perform: impl FnOnce(&Tool) -> Result<String, String>,
    ) -> Result<Result<String, String>, Refusal> {
        let tool = redactor.for_event(&shown(name));
        let admitted = self.admit(name, arguments).and_then(|found| {
            let arguments = redactor.for_event(&shown(arguments.to_string()));
            let recorded =
                record(Event::ToolCalled { tool: tool.clone(), tier: found.tier as u8, arguments });
            recorded.map(|()| found).map_err(|error| ("record", error.to_string(), Value::Null))
        });
        // What keeps these two from being recorded stops the next call.
        let found = admitted.map_err(|(gate, reason, details)| {
            let _ = record(Event::ToolRefused {
                tool: tool.clone(),
                gate: gate.into(),
                reason: redactor.for_event(&reason),
            });
            Refusal { tool: name.into(), gate, reason, details }
        })?;
        let (start, result) = (Instant::now(), perform(&found));
        let (Ok(text) | Err(text)) = &result;
        let (latency_ms, result_bytes) = (start.elapsed().as_millis() as u64, text.len() as u64);
        let _ = record(Event::ToolReturned { tool, ok: result.is_ok(), latency_ms, result_bytes });
        Ok(result)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the tool `{}` is refused at the {} gate: {}",
            shown(&self.tool),
            self.gate,
            self.reason
        )
    }
}

impl std::error::Error for Refusal {}
