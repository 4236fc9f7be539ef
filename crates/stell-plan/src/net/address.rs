//! Sorts addresses by who is behind them.

use std::net::{IpAddr, Ipv4Addr};

/// Where an address leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Public,
    /// A network that the user is inside of.
    Private,
    /// The user's own machine.
    Loopback,
    /// The local link, or a cloud's metadata service.
    LinkLocal,
    /// No single host.
    Nowhere,
}

pub(super) fn reach_of(address: IpAddr) -> Reach {
    let v6 = match address {
        IpAddr::V4(v4) => return reach_of_v4(v4),
        IpAddr::V6(v6) => v6,
    };
    let within = |high: u16, low: u16| reach_of_v4((u32::from(high) << 16 | u32::from(low)).into());
    match v6.segments() {
        // A connection to the unspecified address goes to loopback.
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Reach::Loopback,
        // An IPv4 address that is mapped, translated by NAT64, or tunnelled by 6to4.
        [0, 0, 0, 0, 0 | 0xffff, 0 | 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => within(high, low),
        // The metadata services of Amazon and Google.
        [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Reach::LinkLocal,
        [0xff00..=0xffff, ..] => Reach::Nowhere,
        // Teredo hides an IPv4 address.
        [0x2001, 0, ..] => Reach::Private,
        [0x2000..=0x3fff, ..] => Reach::Public,
        _ => Reach::Private,
    }
}

fn reach_of_v4(address: Ipv4Addr) -> Reach {
    match address.octets() {
        [0 | 127, ..] => Reach::Loopback,
        // The last three are the metadata services of Alibaba, Azure and Oracle.
        [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] => {
            Reach::LinkLocal
        }
        [224..=239, ..] | [255, 255, 255, 255] => Reach::Nowhere,
        [10 | 240..=255, ..]
        | [172, 16..=31, ..]
        | [192, 168, ..]
        | [100, 64..=127, ..]
        | [192, 0, 0, _]
        | [198, 18 | 19, ..] => Reach::Private,
        _ => Reach::Public,
    }
}
