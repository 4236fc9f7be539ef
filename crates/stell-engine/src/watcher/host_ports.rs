//! Notices a command that dials a port on which the host has a server, and its own loopback has none.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// The kernel takes about a millisecond to list its sockets, and a test suite dials all the time.
const FRESH: Duration = Duration::from_secs(1);
const LISTENING: &str = "0A";

#[derive(Default)]
pub(super) struct HostPorts {
    listening: HashSet<u16>,
    /// Those of them on which the command has been found to have a server too.
    own: HashSet<u16>,
    read_at: Option<Instant>,
}

impl HostPorts {
    /// Whether `thread`, which has a network of its own, misses a server of the host's at `address`.
    pub(super) fn is_missed(&mut self, address: SocketAddr, thread: u32) -> bool {
        let ip = address.ip().to_canonical();
        if !ip.is_loopback() && !ip.is_unspecified() {
            return false;
        }
        if self.read_at.is_none_or(|at| at.elapsed() > FRESH) {
            self.listening = listening_for("self");
            self.read_at = Some(Instant::now());
        }
        let port = address.port();
        if !self.listening.contains(&port) || self.own.contains(&port) {
            return false;
        }
        if listening_for(&thread.to_string()).contains(&port) {
            self.own.insert(port);
            return false;
        }
        true
    }
}

/// The TCP ports that have a server in the network of `process`. The kernel lists those first.
fn listening_for(process: &str) -> HashSet<u16> {
    let port_in = |line: String| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [_, local, _, LISTENING, ..] = fields[..] else { return None };
        u16::from_str_radix(local.rsplit(':').next()?, 16).ok()
    };
    let mut ports = HashSet::new();
    for table in ["tcp", "tcp6"] {
        let Ok(file) = File::open(format!("/proc/{process}/net/{table}")) else { continue };
        ports.extend(BufReader::new(file).lines().skip(1).map_while(|line| port_in(line.ok()?)));
    }
    ports
}
