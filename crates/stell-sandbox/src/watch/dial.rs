//! Connects for a command that is on the host's network, and may reach only a few of its ports.
//!
//! Landlock can allow a port but not an address, and a call that is left to the kernel can have its
//! address swapped. So the command never connects a socket: the supervisor connects one of its own
//! to the address that it read, and puts that in the place of the command's.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;
use stell_plan::{Plan, Sockets};

use super::Action;
use super::broker::Reply;
use super::call::Call;
use crate::sys::{self, Notification, Result};

/// Every other call waits meanwhile. On loopback only a full backlog takes any time.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Dialler {
    allowed: BTreeSet<SocketAddr>,
    has_unix_sockets: bool,
}

impl Dialler {
    pub(super) fn new(plan: &Plan) -> Option<Self> {
        let allowed = plan.gateway.on_host.clone();
        if allowed.is_empty() {
            return None;
        }
        Some(Self { allowed, has_unix_sockets: plan.sockets != Sockets::Listed(Vec::new()) })
    }

    /// Answers a `connect` that means `call`. `decide` hears of one that is refused.
    pub(super) fn connect(
        &self,
        listener: BorrowedFd,
        notification: &Notification,
        call: Option<Call>,
        decide: impl FnOnce(Action) -> Option<Errno>,
    ) -> Reply {
        Reply::Return(match call {
            Some(Call::ConnectAddress(to))
                if self.allowed.contains(&(to.ip().to_canonical(), to.port()).into()) =>
            {
                hand_over(listener, notification, to).map(|()| 0)
            }
            Some(Call::ConnectAddress(to)) => {
                Err(decide(Action::ConnectAddress(to)).unwrap_or(Errno::ACCESS))
            }
            Some(Call::ConnectPath(_)) if self.has_unix_sockets => return Reply::Continue,
            _ => Err(Errno::ACCESS),
        })
    }
}

fn hand_over(listener: BorrowedFd, call: &Notification, to: SocketAddr) -> Result {
    let number = call.data.args[0] as u32;
    // The new socket must have the flags of the one that it replaces.
    let info = std::fs::read_to_string(format!("/proc/{}/fdinfo/{number}", call.pid))
        .or(Err(Errno::BADF))?;
    let flags = info
        .lines()
        .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    let flags = flags.ok_or(Errno::BADF)?;
    let socket = TcpStream::connect_timeout(&to, PATIENCE)
        .and_then(|socket| {
            socket
                .set_nonblocking(flags & libc::O_NONBLOCK != 0)
                .and(socket.set_nodelay(true))
                .map(|()| socket)
        })
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::TIMEDOUT))?;
    sys::add_descriptor(
        listener,
        call.id,
        socket.as_fd(),
        Some(number),
        (flags & libc::O_CLOEXEC) as u32,
    )
    .map(drop)
}
