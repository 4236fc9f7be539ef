//! Serves a plan's [`Gateway`](stell_policy::net::Gateway) from outside the sandbox.
//!
//! ```text
//! door -> proxy | socks | direct -> dial -> relay
//!      -> credentials -----------> dial -> exchange
//!      -> stub
//! ```
//!
//! The sandbox's network has no route out. Its only way out is a listening socket that was made
//! inside and handed here, and every way from there goes through `dial`. This crate is internal
//! to `stell`, and its interface may change in any release.
#![cfg(unix)]
#![forbid(unsafe_code)]

mod credentials;
mod dial;
mod exchange;
mod head;
mod hello;
mod mask;
mod proxy;
mod relay;
mod server;
mod socks;
mod stub;
mod traffic;
mod upstream;
mod websocket;

pub use dial::look_up;
pub use server::{Server, Serving, listen_on_host};
pub use traffic::{Ask, Connection, Outcome, Traffic, Via};
