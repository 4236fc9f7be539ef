//! The one parser of host names. Policy files, the proxy and the name stub all go through it, and
//! only the form that it returns is ever compared or resolved.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use stell_base::text::shown;
use stell_base::{Error, Result};

const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

/// A host, in its one spelling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostName {
    /// Lower-case ASCII, with no dot at the end.
    Name(String),
    /// An IPv4 address is never in IPv6 form.
    Address(IpAddr),
}

/// A host and a TCP port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    /// The host.
    pub host: HostName,
    /// The port.
    pub port: u16,
}

impl HostName {
    /// Reads a name, a dotted IPv4 address, or an IPv6 address with or without brackets.
    pub fn parse(text: &str) -> Result<Self> {
        let refuse = |cause: &str| {
            let start: String = text.chars().take(80).collect();
            Error::new(format!("`{}` is not a host: {cause}", shown(start)))
                .with_hint("write a name such as example.com, or an address such as 192.0.2.7")
        };
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = bare.unwrap_or(text).parse::<Ipv6Addr>() {
            return Ok(address.to_canonical().into());
        }
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Ok(IpAddr::V4(address).into());
        }
        if text.len() > 4 * LONGEST_NAME {
            return Err(refuse("it is too long"));
        }
        let mut name = text.to_ascii_lowercase();
        if !name.is_ascii() || name.contains("xn--") {
            name = idna::domain_to_ascii(text)
                .map_err(|_| refuse("it is not a valid international name"))?;
        }
        let name = name.strip_suffix('.').unwrap_or(&name);
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return Err(refuse("only letters, digits, `-`, `_` and `.` can be in a name"));
        }
        if name.split('.').any(str::is_empty) {
            return Err(refuse("a part of it is empty"));
        }
        if name.len() > LONGEST_NAME || name.split('.').any(|label| label.len() > LONGEST_LABEL) {
            return Err(refuse("it is too long"));
        }
        // A resolver reads `127.1`, `0x7f000001` and `0177.0.0.1` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let hexadecimal = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        if last.bytes().all(|byte| byte.is_ascii_digit())
            || last.strip_prefix("0x").is_some_and(hexadecimal)
        {
            return Err(refuse("an address has four decimal parts with no leading zero"));
        }
        Ok(Self::Name(name.into()))
    }

    /// Whether it means this machine by its very spelling.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => address.is_loopback(),
        }
    }

    /// The endpoint at `port`.
    pub fn at(self, port: u16) -> Endpoint {
        Endpoint { host: self, port }
    }
}

impl From<IpAddr> for HostName {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl Endpoint {
    /// Reads `host:port`, or `host` alone if there is a `default` port.
    pub fn parse(text: &str, default: Option<u16>) -> Result<Self> {
        let (host, port) = split_port(text)?;
        let host = HostName::parse(host)?;
        let port = port.or(default).ok_or_else(|| {
            Error::new(format!("`{host}` has no port")).with_hint("write it as host:port")
        })?;
        Ok(host.at(port))
    }

    /// Reads what a person would type: a host, with a port or not, or a URL.
    pub fn from_words(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let default = match &*scheme.to_ascii_lowercase() {
            "https" | "wss" => Some(443),
            "http" | "ws" => Some(80),
            "ssh" => Some(22),
            _ => None,
        };
        Self::parse(authority.rsplit('@').next().unwrap_or_default(), default)
    }

    /// The narrowest rule that allows it, as it is written.
    pub fn as_rule(&self) -> String {
        // A rule with no port opens these two, but never on loopback.
        if matches!(self.port, 80 | 443) && !self.host.is_loopback() {
            self.host.to_string()
        } else {
            self.to_string()
        }
    }
}

/// Parts `text` from the port at its end. An IPv6 address has one only if it is in brackets.
pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>)> {
    let has_port = |host: &str| !host.contains(':') || host.ends_with(']') || host.contains('/');
    match text.rsplit_once(':').filter(|(host, _)| has_port(host)) {
        Some((host, port)) => Ok((host, Some(parse_port(port)?))),
        None => Ok((text, None)),
    }
}

/// Reads a port: plain digits, from 1 to 65535.
pub fn parse_port(text: &str) -> Result<u16> {
    let digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|port| digits && *port > 0).ok_or_else(|| {
        let start: String = text.chars().take(80).collect();
        Error::new(format!("`{}` is not a port", shown(start)))
            .with_hint("write a number from 1 to 65535")
    })
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            HostName::Address(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_host_has_one_form() {
        for (text, form) in [
            ("Example.COM.", "example.com"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("XN--BCHER-KVA.example", "xn--bcher-kva.example"),
            ("ｅxample。com", "example.com"),
            ("a_b.example", "a_b.example"),
            ("[::ffff:127.0.0.1]", "127.0.0.1"),
            ("2001:DB8:0::1", "2001:db8::1"),
        ] {
            assert_eq!(HostName::parse(text).unwrap().to_string(), form);
        }
    }

    #[test]
    fn what_another_parser_could_read_differently_is_refused() {
        let long = format!("{}.com", "a".repeat(64));
        #[rustfmt::skip]
        let bad = [
            "", ".", "a..b", "a.com..", ".a.com", "evil.com\0.ok.com", "ok.com\r\n", "a b.com",
            "ok.com@evil.com", "evil.com#.ok.com", "evil.com/.ok.com", "evil.com\\.ok.com",
            "%65vil.com", "evil.com／.ok.com", "127.1", "2130706433", "0x7f000001", "0177.0.0.1",
            "127.0.0.1.", "1.2.3.0x", "１２７.０.０.１", "fe80::1%eth0", "[1.2.3.4]", "xn--a.com",
            "*.a.com", &long,
        ];
        for text in bad {
            assert!(HostName::parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn ports_are_plain_numbers() {
        assert_eq!(Endpoint::parse("[::1]:22", None).unwrap().to_string(), "[::1]:22");
        assert_eq!(Endpoint::parse("::1", Some(80)).unwrap().to_string(), "[::1]:80");
        assert_eq!(Endpoint::from_words("http://u@a.com/x:1").unwrap().to_string(), "a.com:80");
        for bad in ["a.com", "a.com:", "a.com:0", "a.com:+80", "a.com:65536", "a.com:1:2"] {
            assert!(Endpoint::parse(bad, None).is_err(), "{bad}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_parsed_host_reads_back_as_itself(text in "[a-cX0-9x._:üß。\\[\\]-]{1,12}") {
            if let Ok(host) = HostName::parse(&text) {
                proptest::prop_assert_eq!(HostName::parse(&host.to_string()).unwrap(), host);
            }
        }
    }
}
