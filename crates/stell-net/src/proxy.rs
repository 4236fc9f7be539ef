//! The proxy's door: SOCKS5, `CONNECT` or plain HTTP, told apart by the first bytes.

use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response, StatusCode, Uri};
use stell_plan::net::{Endpoint, Refusal};
use tokio::io::AsyncWriteExt;

use crate::delivery::Delivery;
use crate::dial::Dialer;
use crate::ends::{Inner, Outer};
use crate::error::Failure;
use crate::exchange::{self, Body, Handler, Link, explain, reply};
use crate::head::{self, Caller};
use crate::socks;
use crate::traffic::{Outcome, Via};
use crate::upload::Upload;
use crate::upstream::{Peer, Speech};

pub(crate) async fn serve(dialer: Arc<Dialer>, mut client: Inner) -> io::Result<()> {
    tokio::time::timeout(head::PATIENCE, client.read_more()).await??;
    if client.early().first() == Some(&socks::VERSION) {
        return Box::pin(socks::serve(&dialer, client)).await;
    }
    let delivery = client.delivery.clone();
    let via = if client.early().starts_with(b"CONNECT ") { Via::Connect } else { Via::Http };
    let mut caller = Caller { client, traffic: &dialer.traffic, via, to: None };
    caller.read_head().await?;
    let (to, length) = match tunnel_request(caller.client.early()) {
        Ok(Some(request)) => request,
        Ok(None) => {
            let forwarder =
                Forwarder { dialer: dialer.clone(), delivery, link: None, peer: Peer::Server };
            return Box::pin(exchange::serve(caller.client, forwarder)).await;
        }
        Err(bad) => return caller.refuse(StatusCode::BAD_REQUEST, &bad.to_string()).await,
    };
    caller.client.consume(length);
    match dialer.tunnel(Via::Connect, &to, &delivery).await {
        Ok(tunnel) => {
            // A client that has gone may have sent its bytes ahead. The relay finds out.
            let _ = caller.client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await;
            tunnel.carry(caller.client).await
        }
        Err(outcome) => {
            let (status, text) = explain(&to, &outcome);
            caller.part_with(&head::answer(status, &text)).await
        }
    }
}

/// Why a request to the proxy makes no sense.
#[derive(Debug, thiserror::Error)]
enum BadRequest {
    #[error("it is not an HTTP request")]
    NotHttp,
    #[error("the proxy takes http:// URLs, and CONNECT for the rest")]
    NotPlainUrl,
    #[error(transparent)]
    Target(#[from] stell_base::Error),
}

/// The target of a `CONNECT` and the length of its headers, or `None` for any other request.
fn tunnel_request(bytes: &[u8]) -> Result<Option<(Endpoint, usize)>, BadRequest> {
    let mut headers = [httparse::EMPTY_HEADER; head::MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let Ok(httparse::Status::Complete(length)) = request.parse(bytes) else {
        return Err(BadRequest::NotHttp);
    };
    match (request.method, request.path) {
        (Some("CONNECT"), Some(target)) => Ok(Some((Endpoint::parse(target, None)?, length))),
        _ => Ok(None),
    }
}

/// The server that a plain request is for.
fn target_of(uri: &Uri) -> Result<Endpoint, BadRequest> {
    match (uri.scheme_str(), uri.authority()) {
        (Some("http"), Some(authority)) => Ok(Endpoint::parse(authority.as_str(), Some(80))?),
        _ => Err(BadRequest::NotPlainUrl),
    }
}

struct Forwarder {
    dialer: Arc<Dialer>,
    delivery: Arc<Delivery>,
    link: Option<Link>,
    /// Who is at the other end of `link`.
    peer: Peer,
}

impl Forwarder {
    /// The link that the last request used, if it will do, or else a new one.
    async fn link_to(&mut self, to: &Endpoint) -> Result<Link, Outcome> {
        if let Some(mut link) = self.link.take()
            && link.serves(to).await
        {
            return Ok(link);
        }
        let (_, dialled) = self.dialer.dial(Via::Http, to, Speech::Http, &self.delivery).await?;
        let meter = Arc::new(self.dialer.traffic.meter(Via::Http, to));
        self.peer = dialled.peer;
        Link::over(Outer::new(dialled.stream, meter.clone(), self.delivery.clone()), meter).await
    }

    /// Rewrites `request` for the peer. The server is told the host that was checked, whatever
    /// `Host` the client sent.
    fn address(&self, request: &mut Request<Upload>, to: &Endpoint) -> hyper::http::Result<()> {
        let whole = to.to_string();
        let authority = whole.strip_suffix(":80").unwrap_or(&whole);
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = match self.peer {
            Peer::Server => path.parse()?,
            Peer::HttpProxy { .. } => format!("http://{authority}{path}").parse()?,
        };
        let headers = request.headers_mut();
        exchange::strip_hop_headers(headers, true);
        headers.insert(header::HOST, HeaderValue::from_str(authority)?);
        if let Peer::HttpProxy { login: Some(login) } = &self.peer {
            headers.insert(header::PROXY_AUTHORIZATION, login.clone());
        }
        Ok(())
    }

    async fn forward(
        &mut self,
        to: &Endpoint,
        mut request: Request<Upload>,
    ) -> Result<Response<Body>, Outcome> {
        let link = self.link_to(to).await?;
        self.address(&mut request, to)
            .map_err(|error| Outcome::Failed(Failure::Malformed(error.into())))?;
        let request = request.map(|body| body.map_err(Into::into).boxed_unsync());
        let response = self.link.insert(link).send(request).await?;
        Ok(response.map(|body| body.map_err(Into::into).boxed_unsync()))
    }
}

impl Handler for Forwarder {
    const WAITS_FOR_HALF_CLOSED: bool = true;

    async fn handle(&mut self, request: Request<Upload>) -> Response<Body> {
        match target_of(request.uri()) {
            Ok(to) => self.forward(&to, request).await.unwrap_or_else(|outcome| {
                let (status, text) = explain(&to, &outcome);
                reply(status, &text)
            }),
            Err(bad) => {
                let reason = bad.to_string();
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
