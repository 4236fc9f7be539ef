//! Receives seccomp notifications, and passes each call to an [`Observer`] before the kernel acts
//! on it. A call is either refused or left to the kernel, so the watcher never grants anything. The
//! one call that it makes for the command is in [`broker`].
//!
//! A hostile thread can change the path after it has been read, which is why what rests on the
//! watcher alone has the level `watched`.

mod action;
mod broker;
mod decode;
mod view;

use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use stell_plan::Plan;

pub use action::{Action, Observer, Place};

use crate::seccomp::watched::WATCHED;
use crate::sys;
use broker::Broker;
use decode::Waiting;
use view::View;

/// The calls of one sandbox. If it is dropped, they fail.
pub struct Listener {
    fd: OwnedFd,
    view: View,
    broker: Option<Broker>,
}

impl Listener {
    pub(crate) fn new(fd: OwnedFd, plan: &Plan) -> Self {
        sys::wake_synchronously(fd.as_fd());
        Self { fd, view: View::new(plan), broker: Broker::new(plan) }
    }

    /// Answers calls until the last process of the sandbox is gone.
    pub fn serve(mut self, observer: &mut impl Observer) {
        loop {
            let patience = observer.patience().and_then(|time| Timespec::try_from(time).ok());
            let mut ready = [PollFd::new(&self.fd, PollFlags::IN)];
            match rustix::event::poll(&mut ready, patience.as_ref()).map(|_| ready[0].revents()) {
                Ok(events) if events.contains(PollFlags::IN) => self.answer(observer),
                Ok(events) if events.contains(PollFlags::HUP) => return,
                Ok(events) if events.is_empty() => observer.idle(),
                _ => {}
            }
        }
    }

    /// Receiving and answering fail if the caller has been interrupted or killed meanwhile.
    fn answer(&mut self, observer: &mut impl Observer) {
        let Ok(call) = sys::receive_call(self.fd.as_fd()) else { return };
        let watched =
            WATCHED.iter().find(|watched| watched.call.native() == Some(call.data.nr as u32));
        let mut waiting = Waiting { thread: call.pid, args: call.data.args, view: &mut self.view };
        let decoded = watched.map_or(Err(Errno::NOSYS), |watched| waiting.decode(watched.form));
        if let Some(broker) = &self.broker
            && i64::from(call.data.nr) == libc::SYS_connect
        {
            let result = broker.connect(self.fd.as_fd(), &call, decoded.ok().flatten(), observer);
            let _ = sys::answer_call(self.fd.as_fd(), call.id, result);
            return;
        }
        let refusal = match decoded {
            Ok(action) => action.and_then(|action| observer.decide(call.pid, action)),
            // The kernel will find the same, or the caller is gone.
            Err(Errno::FAULT | Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::SRCH) => None,
            Err(Errno::NAMETOOLONG) => Some(Errno::NAMETOOLONG),
            Err(errno) => observer.decide(call.pid, Action::Unreadable(errno)),
        };
        let _ = sys::answer_call(self.fd.as_fd(), call.id, refusal.map(Err));
    }
}
