//! Keeps a socket in the caller's epoll sets when the broker puts another in its place.
//!
//! Most event loops add a socket once it is connected. Boost.Asio, Netty and nginx add it before,
//! and would wait for ever on the one that is gone.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::event::epoll::{self, EventData, EventFlags};

use crate::sys::{self, Result};
use crate::watch::caller::{Base, Caller};
use crate::watch::child::in_child;

/// Event loops are made early, and a look at every descriptor would slow each connection.
const SEARCHED: i32 = 128;

/// Adds `socket` to each set that has the caller's descriptor `number`, which has this `inode`.
pub(super) fn carry_over(caller: &mut Caller, number: i32, inode: u64, socket: &OwnedFd) {
    let Ok(open) = std::fs::read_dir(format!("/proc/{}/fd", caller.thread)) else { return };
    let numbers = open.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for set in numbers.take_while(|set| *set < SEARCHED) {
        let path = caller.path_of(Base::Descriptor(set));
        if path.as_deref() != Ok(Path::new("anon_inode:[eventpoll]")) {
            continue;
        }
        let info = std::fs::read_to_string(format!("/proc/{}/fdinfo/{set}", caller.thread));
        let info = info.unwrap_or_default();
        if let Some((events, data)) = info.lines().find_map(|line| interest(line, number, inode))
            && let Ok(set) = caller.share(set)
        {
            // The connection has been made, so the call must not fail now.
            let _ = add(set.as_fd(), number, socket, events, data);
        }
    }
}

/// The events and the data in a `line` of a set's `fdinfo`, if that is about this descriptor.
fn interest(line: &str, number: i32, inode: u64) -> Option<(EventFlags, EventData)> {
    let field = |label, radix| {
        let (_, rest) = line.split_once(label)?;
        u64::from_str_radix(rest.split_whitespace().next()?, radix).ok()
    };
    if field("tfd:", 10)? != number as u64 || field("ino:", 16)? != inode {
        return None;
    }
    let events = EventFlags::from_bits_retain(field("events:", 16)? as u32);
    Some((events, EventData::new_u64(field("data:", 16)?)))
}

/// A set knows a socket by its descriptor too, so that must have the caller's number.
fn add(
    set: BorrowedFd,
    number: i32,
    socket: &OwnedFd,
    events: EventFlags,
    data: EventData,
) -> Result {
    in_child(|| {
        // The set itself may have that number here.
        let set = rustix::io::fcntl_dupfd_cloexec(set, number + 1)?;
        sys::with_number(socket.as_fd(), number, |socket| epoll::add(&set, socket, data, events))
    })
}
