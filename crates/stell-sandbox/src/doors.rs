//! The sockets that cross the edge of the sandbox's network. A socket belongs to the network in
//! which it was made, whoever holds it, so each is made inside and handed to the supervisor.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use stell_plan::net::{Door, Serves};

use crate::channel::{Channel, Message};
use crate::sys;

const BACKLOG: i32 = 4096;

/// What a sandbox hands to its gateway.
#[derive(Debug)]
pub struct Doors {
    /// The sockets that listen inside.
    pub open: Vec<(Serves, OwnedFd)>,
    /// The means to connect to a server inside.
    pub inside: Inside,
}

/// Asks init for sockets.
#[derive(Debug)]
pub struct Inside(Mutex<Option<Channel>>);

impl Doors {
    pub(crate) fn new(asking: Option<Channel>) -> Self {
        Self { open: Vec::new(), inside: Inside(Mutex::new(asking)) }
    }
}

impl Inside {
    /// A TCP socket in the sandbox's network, for IPv6 if `six` is set.
    pub fn socket(&self, six: bool) -> io::Result<OwnedFd> {
        let init = self.0.lock().expect("no holder panics");
        let init = init.as_ref().ok_or(Errno::NOTCONN)?;
        init.send_with(Message::Socket(six), &[], &[])?;
        Ok(init.receive_with(&mut []).and_then(|(_, socket)| socket).ok_or(Errno::AFNOSUPPORT)?)
    }
}

fn socket(six: bool, kind: SocketType) -> sys::Result<OwnedFd> {
    let family = if six { AddressFamily::INET6 } else { AddressFamily::INET };
    rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)
}

/// Init's side of [`Inside::socket`]. Says whether the asker is still there.
pub(crate) fn supply(asker: &Channel) -> bool {
    let Some(request @ Message::Socket(six)) = asker.receive() else { return false };
    let made = socket(six, SocketType::STREAM).ok();
    asker.send_with(request, &[], made.as_ref().map(AsFd::as_fd).as_slice()).is_ok()
}

/// `None` for an IPv6 door on a host without IPv6, where nothing could connect to it.
pub(crate) fn open(door: &Door) -> sys::Result<Option<OwnedFd>> {
    let six = door.address.is_ipv6();
    let is_stub = door.serves == Serves::Names;
    let opened = socket(six, if is_stub { SocketType::DGRAM } else { SocketType::STREAM })
        .and_then(|socket| {
            if six {
                sockopt::set_ipv6_v6only(&socket, true)?;
                sockopt::set_ip_freebind(&socket, true)?;
            }
            rustix::net::bind(&socket, &door.address)?;
            if !is_stub {
                rustix::net::listen(&socket, BACKLOG)?;
            }
            Ok(socket)
        });
    match opened {
        Err(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) if six => Ok(None),
        other => other.map(Some),
    }
}

/// The netlink request for `ip route add local RANGE dev lo`.
pub(crate) struct LocalRoute {
    request: Vec<u8>,
    six: bool,
}

impl LocalRoute {
    pub(crate) fn new(start: IpAddr, prefix: u8) -> Self {
        const LOOPBACK: u32 = 1;
        let (family, start) = match start {
            IpAddr::V4(start) => (libc::AF_INET, start.octets().to_vec()),
            IpAddr::V6(start) => (libc::AF_INET6, start.octets().to_vec()),
        };
        // `struct rtmsg`, and then its attributes.
        let mut route = vec![family as u8, prefix, 0, 0];
        route.extend([
            libc::RT_TABLE_LOCAL,
            libc::RTPROT_STATIC,
            libc::RT_SCOPE_HOST,
            libc::RTN_LOCAL,
        ]);
        route.extend([0; 4]);
        for (kind, value) in [(libc::RTA_DST, &start[..]), (libc::RTA_OIF, &LOOPBACK.to_ne_bytes())]
        {
            route.extend(
                [(4 + value.len() as u16).to_ne_bytes(), kind.to_ne_bytes()].as_flattened(),
            );
            route.extend(value);
        }
        // `struct nlmsghdr`: length, type, flags, sequence number and sender.
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
        let length = (16 + route.len() as u32).to_ne_bytes();
        let request =
            [&length[..], &libc::RTM_NEWROUTE.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &route];
        Self { request: request.concat(), six: family == libc::AF_INET6 }
    }

    pub(crate) fn add(&self) -> sys::Result {
        let kernel = rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )?;
        rustix::net::send(&kernel, &self.request, SendFlags::empty())?;
        // A header of four words, and then the negated error number.
        let mut answer = [[0; 4]; 5];
        rustix::net::recv(&kernel, answer.as_flattened_mut(), RecvFlags::empty())?;
        match -i32::from_ne_bytes(answer[4]) {
            0 => Ok(()),
            // IPv6 is left out of the kernel, or turned off.
            libc::EOPNOTSUPP | libc::EAFNOSUPPORT | libc::EACCES if self.six => Ok(()),
            errno => Err(Errno::from_raw_os_error(errno)),
        }
    }
}
