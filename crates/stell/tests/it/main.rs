//! Tests of the built program against the real kernel. Run as root, each runs as root and as an
//! ordinary user. A kernel feature that is missing fails them.

mod cases;
mod containment;
mod incidents;
mod library;
mod lifetime;
mod policy;
mod secrets;
mod setup;
mod syscalls;
mod terminal;
mod work;
mod world;
