//! Reads a client's first request within a bound on its size and time.

use std::io::{self, ErrorKind};
use std::time::Duration;

use hyper::StatusCode;
use stell_plan::net::{Endpoint, Refusal};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::ends::Inner;
use crate::traffic::{Traffic, Via};

pub(crate) const LARGEST: usize = 32 << 10;
pub(crate) const MOST_HEADERS: usize = 100;
/// The time that a client has to say what it wants.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

/// Whether the empty line that ends the headers is in `bytes`.
pub(crate) fn is_whole(bytes: &[u8]) -> bool {
    [&b"\n\r\n"[..], b"\n\n"].iter().any(|end| memchr::memmem::find(bytes, end).is_some())
}

/// A client that is about to send HTTP.
pub(crate) struct Caller<'a> {
    pub client: Inner,
    pub traffic: &'a Traffic,
    pub via: Via,
    pub to: Option<&'a Endpoint>,
}

impl Caller<'_> {
    /// Reads until the first request's headers are whole, or refuses it and fails.
    pub(crate) async fn read_head(&mut self) -> io::Result<()> {
        let read = async {
            while !is_whole(self.client.early()) && self.client.early().len() <= LARGEST {
                if self.client.read_more().await? == 0 {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
            }
            io::Result::Ok(())
        };
        match timeout(PATIENCE, read).await {
            Ok(Ok(())) if !is_whole(self.client.early()) => {
                let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
                self.refuse(status, "its headers are too large").await
            }
            Ok(read) => read,
            // A client may connect ahead of need.
            Err(late) if self.client.early().is_empty() => Err(late.into()),
            Err(_) => self.refuse(StatusCode::REQUEST_TIMEOUT, "its headers came too slowly").await,
        }
    }

    /// Reports the refusal, tells the client, and fails.
    pub(crate) async fn refuse<T>(&mut self, status: StatusCode, reason: &str) -> io::Result<T> {
        self.traffic.refuse(self.via, self.to, Refusal::firm(reason));
        self.part_with(&answer(status, reason)).await
    }

    pub(crate) async fn part_with<T>(&mut self, answer: &str) -> io::Result<T> {
        self.client.write_all(answer.as_bytes()).await?;
        self.client.shutdown().await?;
        // Closing with bytes unread would reset the connection ahead of the answer.
        let mut nowhere = tokio::io::sink();
        let drain = tokio::io::copy(&mut self.client, &mut nowhere);
        let _ = Box::pin(timeout(Duration::from_secs(1), drain)).await;
        Err(ErrorKind::PermissionDenied.into())
    }
}

/// A whole response, after which the connection closes.
pub(crate) fn answer(status: StatusCode, text: &str) -> String {
    let body = format!("stell: {text}\n");
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )
}
