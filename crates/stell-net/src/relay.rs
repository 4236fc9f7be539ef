//! Carries bytes between two sockets.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::net::RecvFlags;
use stell_plan::net::{HostName, Refusal};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::delivery::{Delivery, LONGEST_WAIT};
use crate::ends::Inner;
use crate::error::Loss;
use crate::hello::{self, Greeting};
use crate::traffic::{Meter, Outcome};
use crate::{head, socket};

thread_local! {
    /// Bytes stay in the kernel's queue until they are sent on, so all connections share one buffer.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

/// On Linux, this drops TCP's bytes without copying them.
#[cfg(target_os = "linux")]
const DISCARD: RecvFlags = RecvFlags::TRUNC;
#[cfg(not(target_os = "linux"))]
const DISCARD: RecvFlags = RecvFlags::empty();

/// A connection to the outside that is waiting for its inner end.
pub(crate) struct Tunnel {
    pub outer: Arc<TcpStream>,
    pub meter: Meter,
    /// Whether a TLS server name must be the host's.
    pub screened: bool,
}

/// The side on which a relay failed.
enum Broken {
    Reading(io::Error),
    Writing(io::Error),
}

impl Tunnel {
    /// Relays until both sides have finished.
    pub(crate) async fn carry(self, mut inner: Inner) -> io::Result<()> {
        let socket = inner.socket.clone();
        let delivery = inner.delivery.clone();
        delivery.set_outer(&self.outer);
        let mut outward = pin!(self.outward(&mut inner));
        let mut inward = pin!(self.inward(&socket, &delivery));
        let (sent, received) = tokio::select! {
            sent = &mut outward => match sent {
                Ok(()) => (sent, inward.await),
                Err(_) => (sent, Ok(())),
            },
            received = &mut inward => match &received {
                Ok(()) => (outward.await, received),
                Err(Broken::Reading(_)) => {
                    delivery.break_off(Loss::Ended);
                    (Err(ErrorKind::ConnectionReset.into()), received)
                }
                Err(Broken::Writing(error)) => {
                    // The command has gone, and what it sent before that is still to be passed on.
                    delivery.note_inner_error(error);
                    let sent = Box::pin(timeout(LONGEST_WAIT, self.discarding_during(outward))).await;
                    delivery.break_off(Loss::TooSlow(LONGEST_WAIT));
                    (sent.unwrap_or_else(|late| Err(late.into())), received)
                }
            },
        };
        // A clean close would pass for the end of the data.
        if sent.is_err() {
            socket::reset(&self.outer);
        }
        if sent.is_err() || received.is_err() {
            socket::reset(&socket);
        }
        sent
    }

    /// Passes on what the command sends. Nothing leaves before its first words have been screened.
    async fn outward(&self, inner: &mut Inner) -> io::Result<()> {
        if self.screened
            && let Some(reason) = objection(inner, &self.meter.to.host).await?
        {
            self.meter.end_as(Outcome::Denied(Refusal::firm(reason)));
            inner.delivery.set_recipient(None);
            return Err(ErrorKind::PermissionDenied.into());
        }
        while !inner.early().is_empty() {
            self.outer.writable().await?;
            let written = match self.outer.try_write(inner.early()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                other => other.inspect_err(|_| inner.delivery.lose(Loss::Ended))?,
            };
            self.meter.sent.fetch_add(written as u64, Relaxed);
            inner.consume(written);
        }

        let delivery = &inner.delivery;
        let count = |length| {
            self.meter.sent.fetch_add(length as u64, Relaxed);
            delivery.note_taken(length);
        };
        match pass_on(&inner.socket, || Some(&self.outer), count).await {
            Ok(()) => {}
            Err(Broken::Reading(error)) => delivery.note_inner_error(&error),
            // A server may answer and hang up before it has read the whole request.
            Err(Broken::Writing(_)) => {
                delivery.lose(Loss::Ended);
                return Ok(());
            }
        }
        // A reset would drop what is still in the outer socket, and a clean end would hide it.
        let _flushing = delivery.hold();
        if delivery.was_reset() {
            if Box::pin(timeout(LONGEST_WAIT, socket::flushed(&self.outer))).await.is_err() {
                delivery.lose(Loss::TooSlow(LONGEST_WAIT));
            }
            return Err(ErrorKind::ConnectionReset.into());
        }
        if !socket::is_flushed(&self.outer) {
            socket::flushed(&self.outer).await?;
            // A connection that breaks is "flushed" too.
            if self.outer.peer_addr().is_err() {
                delivery.lose(Loss::Ended);
            }
        }
        let _ = socket::finish(&self.outer);
        Ok(())
    }

    /// Passes on what the far end sends, or discards it once the command has ended.
    async fn inward(&self, inner: &TcpStream, delivery: &Delivery) -> Result<(), Broken> {
        let to = || if delivery.is_ending() { None } else { Some(inner) };
        let count = |length| {
            self.meter.received.fetch_add(length as u64, Relaxed);
        };
        pass_on(&self.outer, to, count).await?;
        socket::finish(inner).map_err(Broken::Writing)
    }

    /// Runs `work`. A server that cannot write may stop reading, so what it sends is discarded.
    async fn discarding_during<T>(&self, work: impl Future<Output = T>) -> T {
        let discard = async {
            let _ = pass_on(&self.outer, || None, drop).await;
            std::future::pending().await
        };
        tokio::select! {
            done = work => done,
            never = discard => never,
        }
    }
}

/// Reads the command's first words, and says why they may not be passed on.
async fn objection(inner: &mut Inner, host: &HostName) -> io::Result<Option<String>> {
    // In some protocols the server speaks first, and the client much later.
    if inner.early().is_empty() && inner.read_more().await? == 0 {
        return Ok(None);
    }
    let whole = async {
        while hello::read(inner.early()) == Greeting::Partial {
            if inner.read_more().await? == 0 {
                break;
            }
        }
        io::Result::Ok(())
    };
    timeout(head::PATIENCE, whole).await.unwrap_or(Ok(()))?;
    Ok(match hello::read(inner.early()) {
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

/// Moves bytes until `from` ends: to the socket that `to` names at the time, or to nowhere.
/// `count` is told of those that were sent on.
async fn pass_on<'a>(
    from: &TcpStream,
    to: impl Fn() -> Option<&'a TcpStream>,
    count: impl Fn(usize),
) -> Result<(), Broken> {
    loop {
        tokio::task::consume_budget().await;
        from.readable().await.map_err(Broken::Reading)?;
        match to() {
            Some(to) => to.writable().await.map_err(Broken::Writing)?,
            // Nothing slows a discarded download, which would leave the rest of its task no turn.
            None => tokio::task::yield_now().await,
        }
        // The command may have ended during that wait, so `to` is asked again.
        match BUFFER.with_borrow_mut(|buffer| move_once(from, to(), buffer))? {
            Moved::Sent(length) => count(length),
            Moved::NothingSent => {}
            Moved::End => return Ok(()),
        }
    }
}

enum Moved {
    Sent(usize),
    NothingSent,
    End,
}

/// Peeks at what has arrived, sends what fits, and only then takes that much out of the queue.
fn move_once(from: &TcpStream, to: Option<&TcpStream>, buffer: &mut [u8]) -> Result<Moved, Broken> {
    let peek = || Ok(rustix::net::recv(from, &mut *buffer, RecvFlags::PEEK)?.0);
    let arrived = match from.try_io(Interest::READABLE, peek) {
        Ok(0) => return Ok(Moved::End),
        Ok(length) => length,
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Moved::NothingSent),
        Err(error) => return Err(Broken::Reading(error)),
    };
    let (length, moved) = match to.map(|to| to.try_write(&buffer[..arrived])) {
        None => (arrived, Moved::NothingSent),
        Some(Ok(sent)) => (sent, Moved::Sent(sent)),
        Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => return Ok(Moved::NothingSent),
        Some(Err(error)) => return Err(Broken::Writing(error)),
    };
    match rustix::net::recv(from, &mut buffer[..length], DISCARD) {
        Ok((_, dropped)) if dropped == length => Ok(moved),
        _ => Err(Broken::Reading(ErrorKind::ConnectionReset.into())),
    }
}
