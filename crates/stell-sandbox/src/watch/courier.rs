//! Gets each answer to its caller.
//!
//! A lone caller is fastest if it takes turns with the broker on one processor. A crowd would then
//! share that processor too. So while calls are queueing, another thread answers those that are
//! done, and the broker gets on with the next.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{SendError, SyncSender, sync_channel};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::delivery::Delivery;
use crate::sys::{self, Notification, Result};

/// Each may hold two descriptors.
const MOST_UNDER_WAY: usize = 16;

/// What a caller gets.
pub(super) enum Parcel {
    /// What its call returns. With none, the kernel carries on with the call.
    Answer(Option<Result<i32>>),
    File(Delivery),
}

impl Parcel {
    /// Says whether a file has been taken back.
    fn deliver(self, listener: BorrowedFd, call: &Notification) -> bool {
        let (result, is_file) = match self {
            Self::Answer(result) => (result, false),
            Self::File(delivery) => (Some(delivery.make(listener, call)), true),
        };
        // It fails if the caller has been killed.
        let _ = sys::answer_call(listener, call.id, result);
        is_file && matches!(result, Some(Err(_)))
    }
}

enum Job {
    Deliver(Parcel, Notification),
    /// Tell whether a file has been taken back since the last report.
    Report(SyncSender<bool>),
}

pub(super) struct Courier {
    listener: Arc<OwnedFd>,
    /// Most runs never need the thread.
    jobs: Option<SyncSender<Job>>,
    may_be_busy: bool,
}

impl Courier {
    pub(super) fn new(listener: Arc<OwnedFd>) -> Self {
        sys::wake_synchronously(listener.as_fd());
        Self { listener, jobs: None, may_be_busy: false }
    }

    /// Answers `call`, now or soon. It `follows_another` if the call before was another thread's.
    /// Whoever asks must have no capabilities, since the thread gets the same.
    pub(super) fn dispatch(&mut self, parcel: Parcel, call: Notification, follows_another: bool) {
        let mut job = Job::Deliver(parcel, call);
        if follows_another && self.has_queue() {
            match self.jobs.get_or_insert_with(|| start(self.listener.clone())).send(job) {
                Ok(()) => return self.may_be_busy = true,
                // The user may start no more threads.
                Err(SendError(unsent)) => job = unsent,
            }
        }
        job.run(self.listener.as_fd(), &mut false);
    }

    /// Whether a call is waiting to be received.
    fn has_queue(&self) -> bool {
        let mut ready = [PollFd::new(&self.listener, PollFlags::IN)];
        rustix::event::poll(&mut ready, Some(&Timespec::default())) == Ok(1)
    }

    /// Waits until every answer has gone out. Says whether the thread has taken back a file since
    /// it was last waited for, so that what has been found meanwhile may be gone.
    pub(super) fn wait(&mut self) -> bool {
        let (Some(jobs), true) = (&self.jobs, std::mem::take(&mut self.may_be_busy)) else {
            return false;
        };
        let (report, answer) = sync_channel(1);
        jobs.send(Job::Report(report)).is_ok() && answer.recv() == Ok(true)
    }
}

impl Job {
    fn run(self, listener: BorrowedFd, has_taken_back: &mut bool) {
        match self {
            Self::Deliver(parcel, call) => *has_taken_back |= parcel.deliver(listener, &call),
            Self::Report(report) => drop(report.send(std::mem::take(has_taken_back))),
        }
    }
}

fn start(listener: Arc<OwnedFd>) -> SyncSender<Job> {
    let (jobs, queue) = sync_channel::<Job>(MOST_UNDER_WAY);
    let _ = std::thread::Builder::new().spawn(move || {
        let mut has_taken_back = false;
        for job in queue {
            job.run(listener.as_fd(), &mut has_taken_back);
        }
    });
    jobs
}
