//! Carries bytes between two sockets.

use std::cell::RefCell;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::{RecvFlags, Shutdown};
use stell_plan::net::{HostName, Refusal};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::hello::{self, Greeting};
use crate::traffic::Meter;
use crate::{Outcome, head};

thread_local! {
    /// Bytes stay in the kernel's queue until they are sent on, so all connections share one buffer.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

/// A connection to the outside that is waiting for its client.
pub(crate) struct Tunnel {
    pub server: TcpStream,
    pub meter: Meter,
    /// Whether a TLS server name must be the host's.
    pub screened: bool,
}

impl Tunnel {
    /// `early` is what the client has sent already.
    pub(crate) async fn carry(self, client: TcpStream, mut early: Vec<u8>) -> io::Result<()> {
        let opening = async {
            if self.screened
                && let Some(reason) = objection(&client, &mut early, &self.meter.to.host).await?
            {
                self.meter.end_as(Outcome::Denied(Refusal::firm(reason)));
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            let early = std::mem::take(&mut early);
            let mut rest = &early[..];
            while !rest.is_empty() {
                self.server.writable().await?;
                let written = match self.server.try_write(rest) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                    other => other?,
                };
                self.meter.sent.fetch_add(written as u64, Relaxed);
                rest = &rest[written..];
            }
            Ok(())
        };
        both_ways(&client, &self.server, &self.meter, opening).await
    }
}

/// Reads the client's first words into `early`, and says why they may not be passed on.
async fn objection(
    client: &TcpStream,
    early: &mut Vec<u8>,
    host: &HostName,
) -> io::Result<Option<String>> {
    // In some protocols the server speaks first, and the client much later.
    if early.is_empty() && head::read_more(client, early).await? == 0 {
        return Ok(None);
    }
    let whole = async {
        while hello::read(early) == Greeting::Partial && head::read_more(client, early).await? > 0 {
        }
        io::Result::Ok(())
    };
    tokio::time::timeout(head::PATIENCE, whole).await.unwrap_or(Ok(()))?;
    Ok(match hello::read(early) {
        Greeting::NotTls | Greeting::Hello(None) => None,
        Greeting::Hello(Some(name))
            if name == *host || name.is_loopback() && host.is_loopback() =>
        {
            None
        }
        Greeting::Hello(Some(name)) => Some(format!("TLS asks for another server, {name}")),
        Greeting::Partial | Greeting::Malformed => Some("its TLS greeting is malformed".into()),
    })
}

/// Relays until both sides have finished. Nothing leaves the sandbox before `opening` is done.
pub(crate) async fn both_ways(
    inner: &TcpStream,
    outer: &TcpStream,
    meter: &Meter,
    opening: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let outward = async {
        opening.await?;
        match one_way(inner, outer, &meter.sent).await {
            // A server may answer and hang up before it has read the whole request.
            Err(Broken::Writing) => Ok(()),
            other => other.map_err(io::Error::from),
        }
    };
    let inward = async { Ok(one_way(outer, inner, &meter.received).await?) };
    // A clean close would pass for the end of the data.
    tokio::try_join!(outward, inward).map(drop).inspect_err(|_| drop([inner, outer].map(reset)))
}

/// The side on which a relay failed.
enum Broken {
    Reading,
    Writing,
}

impl From<Broken> for io::Error {
    fn from(_: Broken) -> Self {
        io::ErrorKind::ConnectionReset.into()
    }
}

/// On Linux, this drops TCP's bytes without copying them.
#[cfg(target_os = "linux")]
const DISCARD: RecvFlags = RecvFlags::TRUNC;
#[cfg(not(target_os = "linux"))]
const DISCARD: RecvFlags = RecvFlags::empty();

async fn one_way(from: &TcpStream, to: &TcpStream, count: &AtomicU64) -> Result<(), Broken> {
    let waits = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
    loop {
        tokio::task::consume_budget().await;
        from.readable().await.map_err(|_| Broken::Reading)?;
        to.writable().await.map_err(|_| Broken::Writing)?;
        let is_over = BUFFER.with_borrow_mut(|buffer| {
            let peek = || Ok(rustix::net::recv(from, &mut buffer[..], RecvFlags::PEEK)?.0);
            let length = match from.try_io(Interest::READABLE, peek) {
                Ok(0) => return Ok(true),
                Ok(length) => length,
                Err(error) if waits(&error) => return Ok(false),
                Err(_) => return Err(Broken::Reading),
            };
            let sent = match to.try_write(&buffer[..length]) {
                Err(error) if waits(&error) => return Ok(false),
                other => other.map_err(|_| Broken::Writing)?,
            };
            count.fetch_add(sent as u64, Relaxed);
            let dropped = rustix::net::recv(from, &mut buffer[..sent], DISCARD);
            if dropped.is_ok_and(|(_, length)| length == sent) {
                Ok(false)
            } else {
                Err(Broken::Reading)
            }
        });
        if is_over? {
            return rustix::net::shutdown(to, Shutdown::Write).map_err(|_| Broken::Writing);
        }
    }
}

/// Makes closing `stream` reset the connection.
pub(crate) fn reset(stream: &TcpStream) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO))?)
}
