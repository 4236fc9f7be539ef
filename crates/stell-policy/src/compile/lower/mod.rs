//! One module for each backend. `broker`, `carve` and `on_host` have what two of them share.

pub(super) mod broker;
mod carve;
mod landlock;
mod mount;
pub(super) mod none;
mod on_host;
mod seatbelt;

pub(super) use landlock::Landlock;
pub(super) use mount::Mount;
pub(super) use seatbelt::Seatbelt;
