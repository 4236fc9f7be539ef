//! Asks the kernel which socket would take a TCP connection to an address of loopback.

use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::sys::{LOOPBACK_INTERFACE, Result};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// The size of `struct nlmsghdr`.
const HEADER: usize = 16;

pub(super) struct Listening {
    /// The kernel gives no two sockets the same one.
    pub cookie: u64,
    /// Whether its backlog has no room.
    pub is_full: bool,
}

/// `None` if nothing listens at `address`, which must not be an IPv4 address in IPv6 form.
pub(super) fn find(address: SocketAddr) -> Result<Option<Listening>> {
    let (family, kind) = (AddressFamily::NETLINK, SocketType::DGRAM);
    let kernel =
        rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    rustix::net::send(&kernel, &request(address), SendFlags::empty())?;
    let mut answer = [0; 512];
    rustix::net::recv(&kernel, &mut answer, RecvFlags::DONTWAIT)?;

    let word = |at: usize| u32::from_ne_bytes(answer.as_chunks().0[(HEADER + at) / 4]);
    if answer[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        // It is a `struct nlmsgerr`, which starts with the negated error.
        return if word(0) as i32 == -libc::ENOENT { Ok(None) } else { Err(Errno::IO) };
    }
    // `struct inet_diag_msg` has the cookie at 44, and at 56 the backlog's length and its limit.
    let cookie = u64::from(word(44)) | u64::from(word(48)) << 32;
    Ok(Some(Listening { cookie, is_full: word(56) > word(60) }))
}

/// A `struct inet_diag_req_v2` for one socket. The kernel looks that up as it does for a packet, and
/// since no connection comes from port 0, it finds a listener or nothing.
fn request(address: SocketAddr) -> Vec<u8> {
    let mut ip = [0; 16];
    let family = match address.ip() {
        IpAddr::V4(v4) => {
            ip[..4].copy_from_slice(&v4.octets());
            libc::AF_INET
        }
        IpAddr::V6(v6) => {
            ip = v6.octets();
            libc::AF_INET6
        }
    };
    let any = [0xff; 4];
    let body = [
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0][..],
        // The states.
        &any,
        // The local and the remote port, and then the two addresses.
        &address.port().to_be_bytes(),
        &[0; 2],
        &ip,
        &ip,
        &LOOPBACK_INTERFACE.to_ne_bytes(),
        // The cookie.
        &any,
        &any,
    ]
    .concat();
    let length = (HEADER + body.len()) as u32;
    let flags = libc::NLM_F_REQUEST as u16;
    let kind = SOCK_DIAG_BY_FAMILY;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}
