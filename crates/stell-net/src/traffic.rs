//! What the parts of one gateway share: the rules, the names handed out, and the report.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use stell_plan::net::{Egress, Endpoint, FIRST_STAND_IN_ADDRESS, Gateway, HostName, Refusal};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A wildcard rule lets the command ask for any number of names.
const MOST_NAMES: usize = 1 << 16;
const APPROVAL_PATIENCE: Duration = Duration::from_secs(30);

/// How a connection was asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Via {
    /// A plain request to the proxy.
    Http,
    /// `CONNECT`.
    Connect,
    /// SOCKS5.
    Socks,
    /// By its address, with no proxy.
    Direct,
    /// It got no further than looking up the name.
    Lookup,
    /// A credential route.
    Route,
    /// From the host, to a published port.
    Published,
}

impl Via {
    /// Its name in records.
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Connect => "connect",
            Self::Socks => "socks",
            Self::Direct => "direct",
            Self::Lookup => "lookup",
            Self::Route => "route",
            Self::Published => "published",
        }
    }
}

/// What became of a connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// It was made.
    Allowed,
    /// It was refused.
    Denied(Refusal),
    /// It was allowed, and could not be made.
    Failed(String),
}

/// One connection, once it is over.
#[derive(Debug, Clone)]
pub struct Connection {
    /// How it was asked for.
    pub via: Via,
    /// The host, unless the request was too malformed to name one.
    pub host: Option<HostName>,
    /// The port, if it got as far as one.
    pub port: Option<u16>,
    /// What became of it.
    pub outcome: Outcome,
    /// The bytes that left the sandbox.
    pub sent: u64,
    /// The bytes that entered it.
    pub received: u64,
}

/// Says whether a person has approved an endpoint, or `None` while nobody has said.
pub type Ask = Box<dyn Fn(&Endpoint) -> Option<bool> + Send + Sync>;

/// The traffic of one run.
pub struct Traffic {
    pub(crate) gateway: Gateway,
    /// Each name with its number, and the names in that order.
    names: Mutex<(HashMap<HostName, usize>, Vec<HostName>)>,
    report: Box<dyn Fn(Connection) + Send + Sync>,
    ask: Option<Ask>,
}

impl Traffic {
    /// `report` is called once for each connection, from any thread.
    pub fn new(
        gateway: Gateway,
        ask: Option<Ask>,
        report: impl Fn(Connection) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let names = (gateway.names.iter().cloned().zip(0..).collect(), gateway.names.clone());
        Arc::new(Self { gateway, names: Mutex::new(names), report: Box::new(report), ask })
    }

    /// Reports that the command is dialling `address`, if no door is there to refuse it.
    pub fn note_dial(&self, address: SocketAddr) {
        let to = self.meaning(address);
        let own = to.host.is_loopback() || address.ip().is_unspecified() || to.port == 0;
        if !own && !self.gateway.has_door(address) {
            let verdict = self.gateway.egress.may_connect(&to);
            verdict
                .err()
                .into_iter()
                .for_each(|refusal| self.refuse(Via::Direct, Some(&to), refusal));
        }
    }

    /// The rules to judge `to` by: the wider ones if only they allow it, once that is approved.
    pub(crate) async fn rules_for(&self, to: &Endpoint) -> Result<&Egress, Refusal> {
        let (own, wider) = (&self.gateway.egress, self.gateway.widest());
        let (Err(refusal), Ok(_), Some(ask)) =
            (own.may_connect(to), wider.may_connect(to), &self.ask)
        else {
            return Ok(own);
        };
        let answer = async {
            loop {
                match ask(to) {
                    Some(answer) => return answer,
                    None => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        };
        match tokio::time::timeout(APPROVAL_PATIENCE, answer).await {
            Ok(true) => Ok(wider),
            _ => Err(Refusal {
                reason: "it is in widen.hosts, and was not approved".into(),
                ..refusal
            }),
        }
    }

    /// The address that stands for `name` inside.
    pub(crate) fn address_for(&self, name: &HostName) -> Option<Ipv4Addr> {
        let (numbers, names) = &mut *self.names.lock().expect("no holder panics");
        if !numbers.contains_key(name) && names.len() < MOST_NAMES {
            numbers.insert(name.clone(), names.len());
            names.push(name.clone());
        }
        numbers.get(name).map(|at| (u32::from(FIRST_STAND_IN_ADDRESS) + *at as u32).into())
    }

    /// What a program inside means when it dials `address`.
    pub(crate) fn meaning(&self, address: SocketAddr) -> Endpoint {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let number = match ip {
            IpAddr::V4(ip) => u32::from(ip).checked_sub(FIRST_STAND_IN_ADDRESS.into()),
            IpAddr::V6(_) => None,
        };
        let names = self.names.lock().expect("no holder panics");
        match number.and_then(|at| names.1.get(at as usize)) {
            Some(name) => name.clone().at(port),
            None => self.gateway.widest().behind(HostName::from(ip).at(port)),
        }
    }

    pub(crate) fn refuse(&self, via: Via, to: Option<&Endpoint>, refusal: Refusal) {
        let (host, port) = to.map(|to| (to.host.clone(), to.port)).unzip();
        self.report_unmade(via, host, port, Outcome::Denied(refusal));
    }

    pub(crate) fn report_unmade(
        &self,
        via: Via,
        host: Option<HostName>,
        port: Option<u16>,
        outcome: Outcome,
    ) {
        (self.report)(Connection { via, host, port, outcome, sent: 0, received: 0 });
    }

    pub(crate) fn meter(self: &Arc<Self>, via: Via, to: &Endpoint) -> Meter {
        let (sent, received, outcome) = Default::default();
        Meter { traffic: self.clone(), via, to: to.clone(), sent, received, outcome }
    }
}

/// Counts a connection's bytes, and reports it when dropped.
pub(crate) struct Meter {
    traffic: Arc<Traffic>,
    via: Via,
    pub to: Endpoint,
    pub sent: AtomicU64,
    pub received: AtomicU64,
    outcome: OnceLock<Outcome>,
}

impl Meter {
    /// Says that the connection did not end well.
    pub(crate) fn end_as(&self, outcome: Outcome) {
        self.outcome.get_or_init(|| outcome);
    }

    pub(crate) fn is_denied(&self) -> bool {
        matches!(self.outcome.get(), Some(Outcome::Denied(_)))
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        (self.traffic.report)(Connection {
            via: self.via,
            host: Some(self.to.host.clone()),
            port: Some(self.to.port),
            outcome: self.outcome.take().unwrap_or(Outcome::Allowed),
            sent: *self.sent.get_mut(),
            received: *self.received.get_mut(),
        });
    }
}

/// A stream to the outside, with its meter.
pub(crate) struct Metered<S>(pub S, pub Arc<Meter>);

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.0).poll_read(task, buffer);
        self.1.received.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(task, bytes).map_ok(|length| {
            self.1.sent.fetch_add(length as u64, Relaxed);
            length
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(task)
    }
}
