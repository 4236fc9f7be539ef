//! The proxy's door: SOCKS5, `CONNECT` or plain HTTP, told apart by the first bytes.

use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response, StatusCode, Uri};
use stell_plan::net::{Endpoint, Refusal};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::dial::{Dialer, Speech};
use crate::exchange::{self, Body, Handler, Link, explain, reply};
use crate::head::{self, Caller};
use crate::traffic::Metered;
use crate::{Outcome, Via, socks};

pub(crate) async fn serve(dialer: Arc<Dialer>, client: TcpStream) -> io::Result<()> {
    let mut early = Vec::new();
    tokio::time::timeout(head::PATIENCE, head::read_more(&client, &mut early)).await??;
    if early.first() == Some(&socks::VERSION) {
        return Box::pin(socks::serve(&dialer, client, early)).await;
    }
    let via = if early.starts_with(b"CONNECT ") { Via::Connect } else { Via::Http };
    let mut caller = Caller { client, early, traffic: &dialer.traffic, via, to: None };
    caller.read_head().await?;
    let (to, length) = match tunnel_request(&caller.early) {
        Ok(Some(request)) => request,
        Ok(None) => {
            let Caller { client, early, .. } = caller;
            let forwarder = Forwarder { dialer: dialer.clone(), link: None, proxy: None };
            return Box::pin(exchange::serve(client, early, forwarder)).await;
        }
        Err(reason) => return caller.refuse(StatusCode::BAD_REQUEST, &reason).await,
    };
    match dialer.tunnel(Via::Connect, &to).await {
        Ok(tunnel) => {
            caller.client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
            tunnel.carry(caller.client, caller.early.split_off(length)).await
        }
        Err(outcome) => {
            let (status, text) = explain(&to, &outcome);
            caller.part_with(&head::answer(status, &text)).await
        }
    }
}

/// The target of a `CONNECT` and the length of its headers, or `None` for any other request.
fn tunnel_request(bytes: &[u8]) -> Result<Option<(Endpoint, usize)>, String> {
    let mut headers = [httparse::EMPTY_HEADER; head::MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let Ok(httparse::Status::Complete(length)) = request.parse(bytes) else {
        return Err("it is not an HTTP request".into());
    };
    let target = request.path.filter(|_| request.method == Some("CONNECT"));
    let to = target.map(|target| Endpoint::parse(target, None)).transpose();
    Ok(to.map_err(|error| error.to_string())?.map(|to| (to, length)))
}

struct Forwarder {
    dialer: Arc<Dialer>,
    link: Option<Link>,
    /// As [`crate::dial::Dialled::proxy`].
    proxy: Option<Option<HeaderValue>>,
}

impl Forwarder {
    async fn forward(
        &mut self,
        to: &Endpoint,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Outcome> {
        let kept = match self.link.take() {
            Some(mut link) => link.serves(to).await.then_some(link),
            None => None,
        };
        let link = match kept {
            Some(link) => link,
            None => {
                let (_, dialled) = self.dialer.dial(Via::Http, to, Speech::Http).await?;
                let meter = Arc::new(self.dialer.traffic.meter(Via::Http, to));
                self.proxy = dialled.proxy;
                Link::over(Metered(dialled.stream, meter.clone()), meter).await?
            }
        };
        // The server is told the host that was checked, whatever `Host` the client sent.
        let whole = to.to_string();
        let authority = whole.strip_suffix(":80").unwrap_or(&whole);
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let target =
            if self.proxy.is_some() { format!("http://{authority}{path}") } else { path.into() };
        let malformed = |error: &dyn std::error::Error| Outcome::Failed(error.to_string());
        *request.uri_mut() = target.parse::<Uri>().map_err(|error| malformed(&error))?;
        let headers = request.headers_mut();
        exchange::strip_hop_headers(headers, true);
        headers.insert(
            header::HOST,
            HeaderValue::from_str(authority).map_err(|error| malformed(&error))?,
        );
        headers
            .extend(self.proxy.clone().flatten().map(|login| (header::PROXY_AUTHORIZATION, login)));
        let boxed = |body: Incoming| body.map_err(Into::into).boxed_unsync();
        Ok(self.link.insert(link).send(request.map(boxed)).await?.map(boxed))
    }
}

impl Handler for Forwarder {
    const WAITS_FOR_HALF_CLOSED: bool = true;

    async fn handle(&mut self, request: Request<Incoming>) -> Response<Body> {
        let uri = request.uri();
        let to = match uri.authority().filter(|_| uri.scheme_str() == Some("http")) {
            Some(authority) => {
                Endpoint::parse(authority.as_str(), Some(80)).map_err(|error| error.to_string())
            }
            None => Err("the proxy takes http:// URLs, and CONNECT for the rest".into()),
        };
        match to {
            Ok(to) => self.forward(&to, request).await.unwrap_or_else(|outcome| {
                let (status, text) = explain(&to, &outcome);
                reply(status, &text)
            }),
            Err(reason) => {
                self.dialer.traffic.refuse(Via::Http, None, Refusal::firm(&reason));
                reply(StatusCode::BAD_REQUEST, &reason)
            }
        }
    }

    async fn finish(&mut self) -> io::Result<()> {
        let Some(link) = &mut self.link else { return Ok(()) };
        let Some([mut client, mut server]) = link.switched().await else { return Ok(()) };
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}
