//! SOCKS5 (RFC 1928), for `CONNECT` alone.

use std::io;
use std::net::IpAddr;

use stell_plan::net::{Endpoint, HostName, Refusal};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::dial::Dialer;
use crate::hello::Reader;
use crate::{Outcome, Via, head};

pub(crate) const VERSION: u8 = 5;
const NO_LOGIN: u8 = 0;
const NO_METHOD: u8 = 0xff;
const CONNECT: usize = 1;

const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const UNREACHABLE: u8 = 4;
const UNSUPPORTED_COMMAND: u8 = 7;
const UNSUPPORTED_ADDRESS: u8 = 8;

/// A reply code, and the reason.
type Rejection = (u8, String);

/// `early` is what the client has sent so far.
pub(crate) async fn serve(
    dialer: &Dialer,
    mut client: TcpStream,
    mut early: Vec<u8>,
) -> io::Result<()> {
    let asked = async {
        let methods =
            |from: &mut Reader| from.take(1).and(from.field(1)).map(|it| it.0.contains(&NO_LOGIN));
        let agreed = next(&client, &mut early, methods).await?;
        client.write_all(&[VERSION, if agreed { NO_LOGIN } else { NO_METHOD }]).await?;
        if !agreed {
            return Err(io::ErrorKind::Unsupported.into());
        }
        next(&client, &mut early, request).await
    };
    let late = Ok(Err((NOT_ALLOWED, "its request came too slowly".into())));
    let tunnel = match tokio::time::timeout(head::PATIENCE, asked).await.unwrap_or(late)? {
        Ok(to) => dialer.tunnel(Via::Socks, &to).await.map_err(|outcome| match outcome {
            Outcome::Denied(_) => NOT_ALLOWED,
            _ => UNREACHABLE,
        }),
        Err((code, reason)) => {
            dialer.traffic.refuse(Via::Socks, None, Refusal::firm(reason));
            Err(code)
        }
    };
    let code = *tunnel.as_ref().err().unwrap_or(&SUCCEEDED);
    client.write_all(&[VERSION, code, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    match tunnel {
        Ok(tunnel) => tunnel.carry(client, early).await,
        Err(_) => Ok(()),
    }
}

/// Reads until `parse` has enough, and takes what it used from `early`.
async fn next<T>(
    client: &TcpStream,
    early: &mut Vec<u8>,
    parse: impl Fn(&mut Reader) -> Option<T>,
) -> io::Result<T> {
    loop {
        let mut rest = Reader(early);
        if let Some(parsed) = parse(&mut rest) {
            *early = rest.0.to_vec();
            return Ok(parsed);
        }
        if head::read_more(client, early).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// `None` if it takes more bytes.
pub(crate) fn request(from: &mut Reader) -> Option<Result<Endpoint, Rejection>> {
    let [version, command, _, kind] = [(); 4].map(|()| from.number(1));
    let host = match kind? {
        1 => Ok(IpAddr::from(*from.take(4)?.first_chunk::<4>()?).into()),
        4 => Ok(IpAddr::from(*from.take(16)?.first_chunk::<16>()?).into()),
        3 => HostName::parse(&String::from_utf8_lossy(from.field(1)?.0)),
        _ => return Some(Err((UNSUPPORTED_ADDRESS, "its kind of address is unknown".into()))),
    };
    let port = from.number(2)? as u16;
    Some(match host {
        _ if version != Some(VERSION.into()) || command != Some(CONNECT) => {
            Err((UNSUPPORTED_COMMAND, "only outgoing TCP is carried".into()))
        }
        Ok(host) => Ok(host.at(port)),
        Err(error) => Err((NOT_ALLOWED, error.to_string())),
    })
}
