//! The user's own proxy, from the usual variables.

use std::io;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use stell_base::{Error, Host, Result};
use stell_plan::net::Endpoint;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_socks::tcp::Socks5Stream;

use crate::dial::{Dialled, Speech};
use crate::head;

pub(crate) struct UserProxy(Matcher);

/// The proxy for one connection.
pub(crate) struct Hop(Intercept);

impl UserProxy {
    pub(crate) fn of(host: &Host) -> Result<Self> {
        let value = |name: &str| {
            let set = host.var(&name.to_ascii_lowercase()).or_else(|| host.var(name));
            set.unwrap_or_default().to_string_lossy().trim().to_owned()
        };
        let proxy = |name: &str| {
            let url = value(name);
            // The matcher passes over what it cannot read, and the traffic would go around the proxy.
            let read = || {
                Matcher::builder().all(url.clone()).build().intercept(&Uri::from_static("http://a"))
            };
            let spoken = |hop: Intercept| {
                matches!(hop.uri().scheme_str(), Some("http" | "socks5" | "socks5h"))
            };
            if url.is_empty() || read().is_some_and(spoken) {
                return Ok(url);
            }
            Err(Error::new(format!("{name} does not name a proxy that stell can use"))
                .with_hint("set it to an http:// or socks5:// URL, or unset it"))
        };
        let matcher = Matcher::builder().http(proxy("HTTP_PROXY")?).https(proxy("HTTPS_PROXY")?);
        Ok(Self(matcher.all(proxy("ALL_PROXY")?).no(value("NO_PROXY")).build()))
    }

    pub(crate) fn leading_to(&self, to: &Endpoint, speech: Speech) -> Option<Hop> {
        let scheme = if speech == Speech::Http || to.port == 80 { "http" } else { "https" };
        self.0.intercept(&format!("{scheme}://{to}").parse().ok()?).map(Hop)
    }
}

impl Hop {
    /// The proxy is given the name, since that is what its own rules go by.
    pub(crate) async fn connect(&self, to: &Endpoint, speech: Speech) -> io::Result<Dialled> {
        let (uri, authorization) = (self.0.uri(), self.0.basic_auth());
        let is_http = uri.scheme_str() == Some("http");
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = uri.port_u16().unwrap_or(if is_http { 80 } else { 1080 });
        let mut stream = TcpStream::connect((host, port)).await?;
        if !is_http {
            let target = (to.host.to_string(), to.port);
            let target = (&*target.0, target.1);
            let tunnel = match self.0.raw_auth() {
                Some((user, password)) => {
                    Socks5Stream::connect_with_password_and_socket(stream, target, user, password)
                        .await
                }
                None => Socks5Stream::connect_with_socket(stream, target).await,
            };
            return Ok(Dialled {
                stream: tunnel.map_err(io::Error::other)?.into_inner(),
                proxy: None,
            });
        }
        if speech == Speech::Http {
            return Ok(Dialled { stream, proxy: Some(authorization.cloned()) });
        }
        let login = authorization.and_then(|value| value.to_str().ok());
        let login =
            login.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
        stream
            .write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{login}\r\n").as_bytes())
            .await?;
        // Byte by byte, as the server's own greeting may be right behind it.
        let mut answer = Vec::new();
        while !head::is_whole(&answer[answer.len().saturating_sub(4)..])
            && answer.len() < head::LARGEST
        {
            answer.push(stream.read_u8().await?);
        }
        let mut headers = [httparse::EMPTY_HEADER; head::MOST_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        match response.parse(&answer).ok().and(response.code) {
            Some(200..300) => Ok(Dialled { stream, proxy: None }),
            Some(code) => Err(io::Error::other(format!("it answered {code}"))),
            None => Err(io::Error::other("its answer is not HTTP")),
        }
    }
}
