//! A run's gateway, and the record of what passes through it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, Rlimit};
use stell_base::text::shown;
use stell_base::{Context, Result};
use stell_ledger::Event;
use stell_net::{Ask, Connection, Outcome, Server, Serving, Traffic};
use stell_plan::Denied;
use stell_plan::net::{Refusal, Serves};
use stell_tools::Approvals;

use crate::evidence::Recorder;
use crate::run::Run;
use crate::run::asking::Asker;

/// A command can be refused any number of times. Past this, refusals are only counted.
const MOST_DENIALS: u64 = 10_000;

/// What the gateway has reported.
struct Record {
    events: Recorder,
    /// By target and reason: how often, and the refusal.
    denied: BTreeMap<(String, String), (u64, Refusal)>,
    denials: u64,
    failure: Option<stell_base::Error>,
}

impl Record {
    fn add(&mut self, connection: Connection) {
        let Connection { via, host, port, outcome, sent, received } = connection;
        let (verdict, reason) = match outcome {
            Outcome::Allowed => ("allowed", None),
            Outcome::Failed(cause) => ("failed", Some(shown(cause.to_string()))),
            Outcome::Denied(refusal) => {
                self.denials += 1;
                if self.denials > MOST_DENIALS {
                    return;
                }
                let target = match (&host, port) {
                    (Some(host), Some(port)) => host.clone().at(port).to_string(),
                    (Some(host), None) => host.to_string(),
                    _ => "to an unnamed host".into(),
                };
                let reason = shown(&refusal.reason);
                self.denied.entry((target, reason.clone())).or_insert((0, refusal)).0 += 1;
                ("denied", Some(reason))
            }
        };
        let event = Event::Connection {
            via: via.name().into(),
            host: host.map(|host| self.events.redactor.for_event(&host.to_string())),
            port,
            verdict: verdict.into(),
            reason: reason.map(|reason| self.events.redactor.for_event(&reason)),
            bytes_sent: sent,
            bytes_received: received,
        };
        self.failure = self.failure.take().or(self.events.record(&[event]).err());
    }
}

/// The network of a run that has a gateway.
pub(crate) struct Network {
    pub traffic: Arc<Traffic>,
    record: Arc<Mutex<Record>>,
    ready: Option<Server>,
    serving: Option<Serving>,
}

/// What there is to say of a run's network once it has ended.
#[derive(Default)]
pub(crate) struct Report {
    pub denials: Vec<Denied>,
    /// The entries of `network.allow` that would have let those through.
    pub hosts: Vec<String>,
    pub findings: Vec<String>,
}

impl Network {
    /// Does what can fail before the command starts.
    pub(crate) fn prepare(run: &Run, events: Recorder) -> Result<Option<Self>> {
        if run.plan.gateway.is_idle() {
            return Ok(None);
        }

        let asker = || {
            Asker::new(
                Approvals::new(&run.policy.state_folder()),
                run.target.run.clone(),
                events.clone(),
                run.request.tell,
            )
        };
        let ask = run
            .plan
            .gateway
            .widened
            .as_ref()
            .map(|_| asker())
            .map(|asker| -> Ask { Box::new(move |to| asker.poll(to)) });
        let record = Arc::new(Mutex::new(Record {
            events,
            denied: BTreeMap::new(),
            denials: 0,
            failure: None,
        }));
        let shared = record.clone();
        let report = move |connection| shared.lock().expect("no holder panics").add(connection);
        let traffic = Traffic::new(run.plan.gateway.clone(), ask, report);
        let ready = Some(Server::new(traffic.clone(), &run.policy.host)?);
        Ok(Some(Self { traffic, record, ready, serving: None }))
    }

    /// Serves `run`'s doors on the host, and those that are `open` inside. `inside` makes a socket there.
    pub(crate) fn start(
        &mut self,
        run: &Run,
        mut open: Vec<(Serves, OwnedFd)>,
        inside: impl Fn(bool) -> io::Result<OwnedFd> + Send + Sync + 'static,
    ) -> Result<()> {
        for (door, listener) in run.plan.gateway.doors.iter().zip(&run.host_doors) {
            open.push((door.serves, listener.try_clone().step("serve the network")?.into()));
        }
        let start = |server: Server| server.start(open, inside);
        self.serving = self.ready.take().map(start).transpose()?;
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Report {
        let stopped = self.serving.as_mut().map(Serving::stop).unwrap_or_default();
        let mut record = self.record.lock().expect("no holder panics");
        let problems = stopped.into_iter().chain(record.failure.take());
        let mut report =
            Report { findings: problems.map(|it| it.to_string()).collect(), ..Report::default() };
        let mut denied = std::mem::take(&mut record.denied);
        if let Some(more) = record.denials.checked_sub(MOST_DENIALS).filter(|more| *more > 0) {
            denied.insert(
                ("other hosts".into(), "too many to list".into()),
                (more, Refusal::firm("")),
            );
        }
        for ((path, rule), (count, refusal)) in denied {
            report.denials.push(Denied {
                action: "connect".into(),
                path,
                count,
                rule,
                allow_with: refusal.flag(),
            });
            report.hosts.extend(refusal.entry);
        }
        report
    }
}

/// Lets this process hold two descriptors for each connection. The command, which has started,
/// keeps the limit that it was given.
pub(crate) fn raise_descriptor_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    // Where it cannot be raised, the gateway takes fewer connections.
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
