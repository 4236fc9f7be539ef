//! Credential routes, as a policy file spells them.

use serde::Deserialize;
use stell_base::text::shown;
use stell_base::yaml::or_empty;
use stell_base::{Error, Result, scalar};
use stell_plan::Origin;
use stell_plan::net::{Route, Upstream};

use crate::scalars::{Size, Variable};

const DEFAULT_MAX_REQUEST: u64 = 1 << 20;

/// An entry of `credentials`, as it is written.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RouteKeys {
    env: Variable,
    upstream: Upstream,
    base_url_env: Option<Variable>,
    header: Option<Header>,
    format: Option<Template>,
    max_request: Option<Size>,
    #[serde(default, deserialize_with = "or_empty")]
    also_env: Vec<Variable>,
    #[serde(default, deserialize_with = "or_empty")]
    args: Vec<String>,
}

/// The name of an HTTP header, in lower case.
#[derive(Debug, Clone)]
pub(crate) struct Header(String);
/// A header's value, with `{}` for the key.
#[derive(Debug, Clone)]
pub(crate) struct Template(String);

scalar! {
    Header: Header::new;
    Template: Template::new;
}

impl Header {
    fn new(text: &str) -> Result<Self> {
        const FRAMING: [&str; 5] =
            ["host", "connection", "content-length", "transfer-encoding", "upgrade"];
        let name = text.trim().to_ascii_lowercase();
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if name.is_empty() || !is_plain || FRAMING.contains(&&*name) {
            return Err(Error::new(format!(
                "`{}` is not a header that can hold a key",
                shown(text)
            ))
            .with_hint("name one such as Authorization or x-api-key"));
        }
        Ok(Self(name))
    }
}

impl Template {
    fn new(text: &str) -> Result<Self> {
        let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if !is_printable || text.matches("{}").count() != 1 {
            // The text is not repeated, in case it is the key itself.
            return Err(Error::new("`format` must be plain text with one `{}`")
                .with_hint("write it in quotes, as in \"Bearer {}\""));
        }
        Ok(Self(text.trim().into()))
    }
}

impl RouteKeys {
    /// The route with its defaults filled in.
    pub(crate) fn route(&self, origin: Origin) -> Route {
        let env = self.env.0.clone();
        let service = ["_API_KEY", "_KEY", "_TOKEN"].iter().find_map(|end| env.strip_suffix(end));
        let header = self.header.as_ref().map_or("authorization", |header| &header.0);
        let usual_format = if header == "authorization" { "Bearer {}" } else { "{}" };
        Route {
            base_url_env: self.base_url_env.as_ref().map_or_else(
                || format!("{}_BASE_URL", service.unwrap_or(&env)),
                |name| name.0.clone(),
            ),
            env,
            also_env: self.also_env.iter().map(|name| name.0.clone()).collect(),
            upstream: self.upstream.clone(),
            args: self.args.clone(),
            header: header.into(),
            format: self.format.as_ref().map_or(usual_format, |format| &format.0).into(),
            max_request: self.max_request.map_or(DEFAULT_MAX_REQUEST, |size| size.0),
            origin,
        }
    }
}
