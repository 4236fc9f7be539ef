//! Tests of the built program against the real kernel. Run as root, each runs as root and as an
//! ordinary user. A kernel feature that is missing fails them.
#![cfg(target_os = "linux")]

mod add_ons;
mod advice;
mod agents;
mod beside;
mod broker;
#[path = "../../src/prove/cases.rs"]
mod cases;
mod checkouts;
mod containment;
mod credentials;
mod damaged;
mod debuggers;
mod delivery;
mod denials;
mod docs;
mod dotenv;
mod egress;
mod evidence;
mod file_systems;
mod full_disk;
mod git_undo;
mod history;
mod host_run;
mod hosts;
mod incidents;
mod internet;
mod library;
mod lifetime;
mod new_repos;
mod outside_patterns;
mod own_servers;
mod own_tools;
mod policy;
mod properties;
mod prove;
mod recovery;
mod reftable;
mod rejected;
mod restoring;
mod retention;
mod reviewed;
#[cfg(target_arch = "x86_64")]
mod sealed;
mod seatbelt;
mod secrets;
mod setup;
mod shared_folders;
mod staged;
mod steps;
mod story;
mod syscalls;
mod terminal;
mod tools;
mod undo;
mod users_files;
mod waiting;
mod watched;
mod watches;
mod work;
mod world;
