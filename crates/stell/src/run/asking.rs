//! Asks for an approval while a connection to a host in `widen.hosts` waits.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::json;
use stell_base::RunId;
use stell_ledger::Event;
use stell_plan::net::Endpoint;
use stell_tools::{Approvals, Standing};

use crate::evidence::Recorder;

/// A wildcard lets the command ask for any number of hosts.
const MOST_REQUESTS: usize = 32;

/// An approval holds for that host and port until the run ends, and no longer.
pub(crate) struct Asker {
    approvals: Approvals,
    run: RunId,
    recorder: Recorder,
    tell: fn(&str),
    asked: Mutex<BTreeMap<Endpoint, (String, Standing)>>,
}

impl Asker {
    pub(crate) fn new(
        approvals: Approvals,
        run: RunId,
        recorder: Recorder,
        tell: fn(&str),
    ) -> Self {
        Self { approvals, run, recorder, tell, asked: Mutex::default() }
    }

    /// Whether `to` is approved, or `None` while nobody has said.
    pub(crate) fn poll(&self, to: &Endpoint) -> Option<bool> {
        let mut asked = self.asked.lock().expect("no holder panics");
        let before = asked.get(to).map(|(_, standing)| *standing);
        if before == Some(Standing::Approved) || before.is_none() && asked.len() == MOST_REQUESTS {
            return Some(before.is_some());
        }
        let Ok(approval) = self.approvals.ask(json!({"run": self.run, "connect": to.to_string()}))
        else {
            return Some(false);
        };
        if before != Some(approval.status) {
            let event = Event::Approval {
                id: approval.id.clone(),
                digest: approval.digest,
                status: approval.status.to_string(),
            };
            if self.recorder.record(&[event]).is_err() {
                return Some(false);
            }
        }
        if before.is_none() {
            (self.tell)(&format!(
                "{to} waits for `stell approvals approve {}` in another terminal",
                approval.id
            ));
        }
        asked.insert(to.clone(), (approval.id, approval.status));
        (approval.status != Standing::Pending).then_some(approval.status == Standing::Approved)
    }
}

impl Drop for Asker {
    fn drop(&mut self) {
        let asked = self.asked.get_mut().expect("no holder panics");
        asked.values().for_each(|(id, _)| self.approvals.withdraw(id));
    }
}
