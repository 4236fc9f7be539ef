//! The calls that change no file: connections, and under `--explain` reads.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::FileType;
use rustix::io::Errno;
use stell_net::Traffic;
use stell_plan::{Denial, Network, Plan, Sockets, Verdict, Watch};
use stell_sandbox::Place;

use super::denials::Denials;

pub(super) struct Reaching {
    pub plan: Arc<Plan>,
    /// The gateway, which hears of connections that miss its doors.
    pub traffic: Option<Arc<Traffic>>,
    /// The sockets that the run has bound.
    pub own_sockets: HashSet<PathBuf>,
}

impl Reaching {
    /// Mounts cover the host's sockets that were there at the start. This covers later ones.
    pub(super) fn connect(&self, place: &Place, denials: &mut Denials) -> Result<(), Errno> {
        let plan = &self.plan;
        let path = &place.path;
        let verdict = plan.may_connect_socket(path);
        if verdict.allowed() || self.own_sockets.contains(path) {
            return Ok(());
        }
        let in_reach = place.kind == Some(FileType::Socket)
            && plan.areas.shows(path)
            && plan.sockets != Sockets::Open;
        if in_reach && stell_policy::is_live_socket(path) {
            denials.add("connect", path, verdict);
            return Err(Errno::ACCESS);
        }
        if plan.watch == Watch::Everything && path.exists() && !in_reach {
            denials.add("connect", path, verdict);
        }
        Ok(())
    }

    /// The kernel or the broker refuses these. They are only named.
    pub(super) fn note_dial(&self, address: SocketAddr, denials: &mut Denials) {
        let ip = address.ip();
        let is_own = self.plan.mounts() && (ip.is_loopback() || ip.is_unspecified());
        match (self.plan.network, &self.traffic) {
            // The broker tells of loopback only if a server of the host listens there.
            _ if self.plan.fence.brokers_tcp && ip.is_loopback() => {
                let verdict = Verdict::Denied(Denial::Other("a server of the host"));
                denials.add("connect", format!("localhost:{}", address.port()).as_ref(), verdict);
            }
            (Network::Allowlist, Some(traffic)) => traffic.note_dial(address),
            (Network::None, _) if self.plan.watch == Watch::Everything && !is_own => {
                let verdict = Verdict::Denied(Denial::Other("there is no network"));
                denials.add("connect", address.to_string().as_ref(), verdict);
            }
            _ => {}
        }
    }

    /// Names a read or an execution that the kernel is about to refuse.
    pub(super) fn note_read(&self, action: &'static str, place: &Place, denials: &mut Denials) {
        if self.plan.watch != Watch::Everything || place.by_descriptor {
            return;
        }
        let verdict = self.plan.may_read(&place.path);
        let is_refused = match &verdict {
            Verdict::Allowed(_) => false,
            Verdict::Denied(Denial::Held(_)) => true,
            Verdict::Denied(_) if !self.plan.mounts() => true,
            // With mounts, what is not granted is simply not there.
            _ => place.kind.is_none() && !place.path.starts_with("/proc"),
        };
        if is_refused && place.path.exists() {
            denials.add(action, &place.path, verdict);
        }
    }
}
