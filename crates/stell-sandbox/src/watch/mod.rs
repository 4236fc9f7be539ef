//! The watcher's ear: a seccomp listener that shows each call to an [`Observer`] before the kernel
//! acts on it. A call is either refused or left to the kernel, so the watcher never grants
//! anything; the one call that it makes for the command is in [`broker`]. A hostile thread can change the path after it has been read, which is why what rests
//! on the watcher alone has the level `watched`.

mod broker;
mod calls;
mod decode;
mod view;

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::io::Errno;
use stell_plan::Plan;

pub(crate) use calls::WATCHED;

use crate::channel::{Channel, Message};
use crate::sys;
use broker::Broker;
use decode::Waiting;
use view::View;

/// A path that a call names, with links resolved as the caller sees them.
#[derive(Debug, Clone)]
pub struct Place {
    /// The absolute path.
    pub path: PathBuf,
    /// What is there. `Unknown` if a folder on the way is closed.
    pub kind: Option<FileType>,
    /// Whether it was named by a descriptor that the caller already has.
    pub by_descriptor: bool,
}

/// What a call is about to do.
#[derive(Debug, Clone)]
pub enum Action {
    /// Write to what is there.
    Write(Place),
    /// Make something of this type, unless something is there.
    Make(Place, FileType),
    /// Remove it.
    Remove(Place),
    /// Move it.
    Rename {
        /// The old name.
        from: Place,
        /// The new name.
        to: Place,
        /// Whether what is at `to` moves to `from`.
        swaps: bool,
    },
    /// Give it a second name.
    Link {
        /// The old name.
        from: Place,
        /// The new name.
        to: Place,
    },
    /// Change its mode.
    Mode(Place),
    /// Change its owner, times or attributes.
    Metadata(Place),
    /// Read it.
    Read(Place),
    /// Execute it.
    Execute(Place),
    /// Connect to the Unix socket.
    ConnectPath(Place),
    /// Connect to the address.
    ConnectAddress(SocketAddr),
    /// Something that the watcher could not read, for this reason.
    Unreadable(Errno),
}

/// Decides on calls.
pub trait Observer {
    /// The error to refuse the call with, or `None` to leave it to the kernel.
    fn decide(&mut self, thread: u32, action: Action) -> Option<Errno>;
    /// How long no call may come before [`Observer::idle`] is called.
    fn patience(&mut self) -> Option<Duration>;
    /// Does a little work that can wait.
    fn idle(&mut self);
}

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
        if let Some(broker) =
            self.broker.as_ref().filter(|_| i64::from(call.data.nr) == libc::SYS_connect)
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

/// Closes `fd` without waiting for the kernel to release what is behind it, which for inotify
/// takes many milliseconds. It is left in a socket's queue with that socket itself, a cycle that
/// the kernel's own collector frees.
pub fn close_in_background(fd: OwnedFd) {
    if let Ok((sender, receiver)) = Channel::pair() {
        let _ = sender.send_with(Message::Noted, &[], &[fd.as_fd(), receiver.as_fd()]);
        drop(fd);
    }
}
