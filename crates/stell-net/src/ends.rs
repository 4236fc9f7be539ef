//! The two ends of a connection: the inner socket, to the command, and the outer one, to a server.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::delivery::{Delivery, Ending, Hold};
use crate::socket;
use crate::traffic::Meter;

/// The command's end of a connection.
pub(crate) struct Inner {
    pub socket: Arc<TcpStream>,
    pub delivery: Arc<Delivery>,
    /// What has been read to see what the command wants, and has not been used or passed on.
    early: Vec<u8>,
    /// Held for as long as `early` is not empty.
    hold: Option<Hold>,
}

impl Inner {
    pub(crate) fn new(socket: TcpStream, ending: Arc<Ending>) -> Self {
        let socket = Arc::new(socket);
        Self { delivery: Delivery::new(ending, &socket), socket, early: Vec::new(), hold: None }
    }

    pub(crate) fn early(&self) -> &[u8] {
        &self.early
    }

    /// Adds what the command sends next to [`early`](Self::early), and returns its length.
    pub(crate) async fn read_more(&mut self) -> io::Result<usize> {
        loop {
            // The buffer comes after the wait, so that an idle connection has none.
            self.socket.readable().await?;
            let mut more = [0; 4096];
            match self.socket.try_read(&mut more) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
                Ok(0) => return Ok(0),
                Ok(length) => {
                    self.early.extend(&more[..length]);
                    self.delivery.note_taken(length);
                    self.hold = Some(self.delivery.hold());
                    return Ok(length);
                }
            }
        }
    }

    /// Drops the first `length` bytes of [`early`](Self::early), which have been dealt with.
    pub(crate) fn consume(&mut self, length: usize) {
        self.early = self.early.split_off(length);
        if self.early.is_empty() {
            self.hold = None;
        }
    }
}

impl AsyncRead for Inner {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if !self.early.is_empty() {
            let length = self.early.len().min(buffer.remaining());
            buffer.put_slice(&self.early[..length]);
            self.consume(length);
            return Poll::Ready(Ok(()));
        }
        let read = ready!(socket::poll_read(&self.socket, task, buffer));
        let length = read.inspect_err(|error| self.delivery.note_inner_error(error))?;
        self.delivery.note_taken(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Inner {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        task: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if self.delivery.is_ending() {
            return Poll::Ready(Ok(parts.iter().map(|part| part.len()).sum()));
        }
        let write = |socket: &TcpStream| socket.try_write_vectored(parts);
        let written = ready!(socket::poll_write(&self.socket, task, write));
        Poll::Ready(written.inspect_err(|error| self.delivery.note_inner_error(error)))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(socket::finish(&self.socket))
    }
}

/// The server's end of a connection over which HTTP is spoken.
pub(crate) struct Outer {
    socket: Arc<TcpStream>,
    meter: Arc<Meter>,
    delivery: Arc<Delivery>,
    /// Held while a write waits, since its bytes are then in a buffer of hyper's or of TLS.
    hold: Option<Hold>,
}

impl Outer {
    pub(crate) fn new(socket: TcpStream, meter: Arc<Meter>, delivery: Arc<Delivery>) -> Self {
        let socket = Arc::new(socket);
        delivery.set_outer(&socket);
        Self { socket, meter, delivery, hold: None }
    }
}

impl AsyncRead for Outer {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let length = ready!(socket::poll_read(&self.socket, task, buffer))?;
        self.meter.received.fetch_add(length as u64, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Outer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.hold = Some(self.delivery.hold());
        let written = ready!(socket::poll_write(&self.socket, task, |it| it.try_write(bytes)));
        self.hold = None;
        let length = written?;
        self.meter.sent.fetch_add(length as u64, Relaxed);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        // At the end of the run the delivery does this, once it has seen the socket flushed.
        if self.delivery.is_ending() {
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(socket::finish(&self.socket))
    }
}
