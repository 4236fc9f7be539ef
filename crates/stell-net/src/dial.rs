//! The one place where a connection to the outside is made.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use stell_plan::net::{Egress, Endpoint, HostName, Pass};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::relay::Tunnel;
use crate::upstream::UserProxy;
use crate::{Outcome, Traffic, Via};

const PATIENCE: Duration = Duration::from_secs(30);
/// For an address that is not the last to try, and for a look-up that a proxy can do instead.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Dialer {
    pub traffic: Arc<Traffic>,
    user_proxy: UserProxy,
    /// The trusted roots, read when a route first needs them.
    pub tls: OnceLock<tokio_rustls::TlsConnector>,
}

/// What is said over a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Speech {
    Anything,
    /// Plain HTTP, which the user's proxy wants to be given as such.
    Http,
}

pub(crate) struct Dialled {
    pub stream: TcpStream,
    /// If it leads to a proxy that takes whole URLs, that proxy's `Proxy-Authorization`.
    pub proxy: Option<Option<hyper::header::HeaderValue>>,
}

impl Dialer {
    pub(crate) fn new(traffic: Arc<Traffic>, user_proxy: UserProxy) -> Self {
        Self { traffic, user_proxy, tls: OnceLock::new() }
    }

    /// Connects to `to` if the rules allow it, and otherwise reports why not.
    pub(crate) async fn dial(
        &self,
        via: Via,
        to: &Endpoint,
        speech: Speech,
    ) -> Result<(Pass, Dialled), Outcome> {
        let attempt = async {
            let egress = if via == Via::Route {
                &self.traffic.gateway.egress
            } else {
                self.traffic.rules_for(to).await.map_err(Outcome::Denied)?
            };
            let pass =
                if via == Via::Route { egress.may_route(to) } else { egress.may_connect(to) };
            let pass = pass.map_err(Outcome::Denied)?;
            let dialled = self.connect(egress, &pass, speech).await?;
            Ok((pass, dialled))
        };
        // The run may end first.
        let mut unanswered =
            Unanswered(&self.traffic, via, to, Some(Outcome::Failed("there was no answer".into())));
        // Boxed, so that an open connection does not carry the state of its dialling.
        let result: Result<_, Outcome> = Box::pin(attempt).await;
        unanswered.3 = result.as_ref().err().cloned();
        result
    }

    pub(crate) async fn tunnel(&self, via: Via, to: &Endpoint) -> Result<Tunnel, Outcome> {
        let (pass, dialled) = self.dial(via, to, Speech::Anything).await?;
        Ok(Tunnel {
            server: dialled.stream,
            meter: self.traffic.meter(via, to),
            screened: !pass.is_service(),
        })
    }

    async fn connect(
        &self,
        egress: &Egress,
        pass: &Pass,
        speech: Speech,
    ) -> Result<Dialled, Outcome> {
        let to = &pass.to;
        let proxy = self.user_proxy.leading_to(to, speech);
        let patience = if proxy.is_some() { SHORT_PATIENCE } else { PATIENCE };
        let found = timeout(patience, resolve(to)).await.unwrap_or_else(|late| Err(late.into()));
        let addresses = match (found, &proxy) {
            (Ok(found), _) => egress.admitted(pass, found).map_err(Outcome::Denied)?,
            // Behind a proxy, outside names often do not resolve at all.
            (Err(_), Some(_)) => Vec::new(),
            (Err(_), None) => return Err(Outcome::Failed("the name cannot be resolved".into())),
        };
        let dialled = match proxy.filter(|_| !addresses.iter().any(IpAddr::is_loopback)) {
            Some(proxy) => timeout(PATIENCE, proxy.connect(to, speech))
                .await
                .unwrap_or_else(|late| Err(late.into()))
                .map_err(|error| format!("your own proxy failed: {}", cause(&error))),
            None => first_to_answer(&addresses, to.port)
                .await
                .map(|stream| Dialled { stream, proxy: None })
                .map_err(|error| cause(&error)),
        };
        dialled.inspect(|it| drop(it.stream.set_nodelay(true))).map_err(Outcome::Failed)
    }
}

/// Reports a connection that was not made, also if the attempt is dropped half-way.
struct Unanswered<'a>(&'a Traffic, Via, &'a Endpoint, Option<Outcome>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Self(traffic, via, to, outcome) = self;
        if let Some(outcome) = outcome.take() {
            traffic.report_unmade(*via, Some(to.host.clone()), Some(to.port), outcome);
        }
    }
}

/// An error's text, without its number.
pub(crate) fn cause(error: &dyn std::error::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().into()
}

async fn resolve(to: &Endpoint) -> io::Result<Vec<IpAddr>> {
    match &to.host {
        HostName::Name(_) if !to.host.is_loopback() => {
            let host = to.host.clone();
            tokio::task::spawn_blocking(move || look_up(&host)).await?
        }
        host => look_up(host),
    }
}

/// The addresses of an allowed host, by the host's own resolver.
pub fn look_up(host: &HostName) -> io::Result<Vec<IpAddr>> {
    use std::net::ToSocketAddrs;
    Ok(match host {
        HostName::Address(address) => vec![*address],
        _ if host.is_loopback() => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        HostName::Name(name) => (&**name, 0).to_socket_addrs()?.map(|found| found.ip()).collect(),
    })
}

async fn first_to_answer(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut failure = None;
    for (at, address) in addresses.iter().enumerate() {
        let patience = if at + 1 < addresses.len() { SHORT_PATIENCE } else { PATIENCE };
        match timeout(patience, TcpStream::connect(SocketAddr::new(*address, port))).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = failure.or(Some(error)),
            Err(_) => failure = Some(io::ErrorKind::TimedOut.into()),
        }
    }
    Err(failure.unwrap_or_else(|| io::Error::other("the name has no address")))
}
