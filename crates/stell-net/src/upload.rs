//! The body of a request, on its way from the command to a server.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};

use crate::delivery::{Delivery, Hold};
use crate::error::Loss;

/// Counts as undelivered from when the request's headers are read until the last of it is handed to
/// the server's connection, which then drops it. So an empty one stands for its headers.
pub(crate) struct Upload {
    body: Incoming,
    delivery: Arc<Delivery>,
    /// Whether the command has given all of it that it ever will.
    ended: bool,
    _hold: Hold,
}

impl Upload {
    pub(crate) fn new(body: Incoming, delivery: Arc<Delivery>) -> Self {
        Self { body, _hold: delivery.hold(), delivery, ended: false }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(task));
        self.ended = !matches!(&frame, Some(Ok(frame)) if frame.is_data());
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.ended && !self.body.is_end_stream() {
            self.delivery.lose(Loss::Ended);
        }
    }
}
