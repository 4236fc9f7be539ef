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

use crate::asking::Asker;
use crate::evidence::Recorder;
use crate::prepared::Prepared;

/// A command can be refused any number of times. Past this, refusals are only counted.
const MOST_DENIALS: u64 = 10_000;

/// What the gateway has reported.
struct Tally {
    events: Recorder,
    /// By target and reason: how often, and the refusal.
    denied: BTreeMap<(String, String), (u64, Refusal)>,
    denials: u64,
    failure: Option<stell_base::Error>,
}

impl Tally {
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
        if let Err(error) = self.events.record(&[event]) {
            self.failure.get_or_insert(error);
        }
    }
}

/// The network of a run that has a gateway.
pub(crate) struct Network {
    pub traffic: Arc<Traffic>,
    tally: Arc<Mutex<Tally>>,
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
    pub(crate) fn prepare(run: &Prepared, events: Recorder) -> Result<Option<Self>> {
        if run.plan.gateway.is_idle() {
            return Ok(None);
        }

        let mut ask: Option<Ask> = None;
        if run.plan.gateway.widened.is_some() {
            let asker = Asker::new(run.project.clone(), run.target.run.clone(), events.clone());
            ask = Some(Box::new(move |to| asker.poll(to)));
        }
        let tally = Arc::new(Mutex::new(Tally {
            events,
            denied: BTreeMap::new(),
            denials: 0,
            failure: None,
        }));
        let shared = tally.clone();
        let report = move |connection| shared.lock().expect("no holder panics").add(connection);
        let traffic = Traffic::new(run.plan.gateway.clone(), ask, report);
        let ready = Some(Server::new(traffic.clone(), &run.policy.host)?);
        Ok(Some(Self { traffic, tally, ready, serving: None }))
    }

    /// Serves `run`'s doors on the host, and those that are `open` inside. `inside` makes a socket there.
    pub(crate) fn start(
        &mut self,
        run: &Prepared,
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
        let mut tally = self.tally.lock().expect("no holder panics");
        let problems = stopped.into_iter().chain(tally.failure.take());
        let mut report =
            Report { findings: problems.map(|it| it.to_string()).collect(), ..Report::default() };
        let mut denied = std::mem::take(&mut tally.denied);
        if let Some(more) = tally.denials.checked_sub(MOST_DENIALS).filter(|more| *more > 0) {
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
