//! Credential routes: a key that stays outside, and the one upstream that may be given it.

use std::fmt;
use std::str::FromStr;

use stell_base::text::{key_prefix, sha256};
use stell_base::{Error, Result};

use super::Endpoint;
use crate::Origin;

/// Claude Code remembers a key by its last 20 characters, and asks about each new one.
const STAND_IN_END: &str = "stellStandInNotAKey0";

/// The base URL of a service.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Upstream {
    /// Whether it is spoken to over TLS.
    pub tls: bool,
    /// Where it is.
    pub endpoint: Endpoint,
    /// Empty, or a path with no `/` at its end.
    pub path: String,
}

impl FromStr for Upstream {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |cause: &str| {
            // A URL can hold a password, so it is not repeated.
            Err(Error::new(format!("the upstream {cause}"))
                .with_hint("write a base URL such as https://api.example.com/v1"))
        };
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let tls = scheme.eq_ignore_ascii_case("https");
        if !tls && !scheme.eq_ignore_ascii_case("http") {
            return refuse("does not start with https://");
        }
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if rest.contains(['@', '?', '#']) || !path.bytes().all(|byte| byte.is_ascii_graphic()) {
            return refuse("holds more than a host and a path");
        }
        let endpoint = Endpoint::parse(authority, Some(if tls { 443 } else { 80 }))?;
        if !tls && !endpoint.host.is_loopback() {
            return refuse("would be sent the key unencrypted; only loopback may use http://");
        }
        Ok(Self { tls, endpoint, path: path.trim_end_matches('/').into() })
    }
}

stell_base::scalar!(Upstream: str::parse;);

impl Upstream {
    /// The value of its `Host` header.
    pub fn authority(&self) -> String {
        let whole = self.endpoint.to_string();
        let usual = if self.tls { ":443" } else { ":80" };
        whole.strip_suffix(usual).unwrap_or(&whole).into()
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http{}://{}{}", if self.tls { "s" } else { "" }, self.authority(), self.path)
    }
}

/// An entry of `credentials`, with its defaults filled in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    /// The variable that holds the key outside, and the stand-in inside.
    pub env: String,
    /// More variables that hold the stand-in inside.
    pub also_env: Vec<String>,
    /// The only place that the key is sent to.
    pub upstream: Upstream,
    /// The variable that holds the local base URL inside.
    pub base_url_env: String,
    /// Arguments for an agent that takes its base URL that way, with `{}` for it.
    pub args: Vec<String>,
    /// The header that carries the key.
    pub header: String,
    /// That header's value, with `{}` for the key.
    pub format: String,
    /// The most bytes in the body of one request.
    pub max_request: u64,
    /// Where it was written.
    pub origin: Origin,
}

impl Route {
    /// Every variable that may hold the key, the usual one first.
    pub fn key_variables(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.env).chain(&self.also_env)
    }
}

/// What takes the place of `key`, made from `seed`. It starts as the key does, since clients check.
pub fn stand_in(key: &str, seed: &str) -> String {
    format!("{}{}{STAND_IN_END}", key_prefix(key), &sha256(format!("stand-in {seed}"))[..32])
}

/// Whether `key` is one that [`stand_in`] made.
pub fn is_stand_in(key: &str) -> bool {
    key.ends_with(STAND_IN_END)
}

/// Whether `key` is long enough to be told from ordinary text.
pub fn is_distinct(key: &str) -> bool {
    key.len() >= 8
}

/// `text` with a stand-in wherever it has `key`, or the end that Claude Code remembers a key by.
pub fn replace_key(text: &str, key: &str) -> String {
    let end = key.get(key.len().saturating_sub(STAND_IN_END.len())..).unwrap_or(key);
    text.replace(key, &stand_in(key, key)).replace(end, STAND_IN_END)
}

/// A route in one run.
#[derive(Clone)]
pub struct KeyedRoute {
    /// What the policy says.
    pub route: Route,
    /// The real key.
    pub key: String,
    /// What the sandbox holds in its place.
    pub stand_in: String,
    /// Whether a request without the stand-in goes on as it is. An agent may send its own login to the
    /// base URL, and could send it to the upstream directly.
    pub lets_others_through: bool,
}

impl fmt::Debug for KeyedRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedRoute").field("route", &self.route).finish_non_exhaustive()
    }
}
