//! Lays out the gateway, and tells the command how to reach it.

use std::net::{Ipv4Addr, SocketAddr};

use stell_base::{Error, Result};
use stell_plan::net::{Door, HostName, Serves};
use stell_plan::{Area, Network, Origin, Watch};

use super::Compiler;

const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

impl Compiler<'_> {
    pub(super) fn build_gateway(&mut self) -> Result<()> {
        let (manifest, mut mode) = (&self.policy.manifest, self.plan.network);
        let mut egress = manifest.egress.clone();
        let asked = egress.allow.iter().any(|(_, origin)| *origin != Origin::Agent);
        if mode != Network::Allowlist {
            egress.allow.clear();
            if asked {
                self.warn(format!("network.allow has no effect, as the network mode is {mode}"));
            }
        }
        let is_shut = mode == Network::Open || mode == Network::None && manifest.names_mode;
        if self.target.asks
            && self.target.supervised
            && self.plan.mounts()
            && !is_shut
            && !manifest.widen.hosts.is_empty()
        {
            let mut widened = egress.clone();
            widened
                .allow
                .extend(manifest.widen.hosts.iter().map(|rule| (rule.clone(), Origin::Flag)));
            (self.plan.gateway.widened, self.plan.network, mode) =
                (Some(widened), Network::Allowlist, Network::Allowlist);
        }
        self.plan.gateway.egress = egress;
        self.find_keys()?;
        if mode != Network::Open && !self.plan.mounts() {
            self.open_host_doors()?;
        } else if mode != Network::Open {
            self.open_doors()?;
        } else if let Some((rule, origin)) = manifest.egress.deny.first() {
            return Err(Error::new(format!(
                "cannot deny `{rule}` from {origin}: the network is open"
            ))
            .with_hint("list the hosts to allow instead, or drop network.deny"));
        } else if !manifest.publish.is_empty() || !manifest.egress.host_ports.is_empty() {
            self.plan.notes.push("the network is open, so no port needs a bridge".into());
        }
        let is_served = !self.plan.gateway.is_idle() || !self.plan.agent.carried.is_empty();
        if is_served && !self.target.supervised {
            return Err(Error::new("--exec leaves no supervisor for an allowlist, ports, credentials or an agent's login")
                .with_hint("drop --exec"));
        }
        self.hand_out_stand_ins()
    }

    fn open_doors(&mut self) -> Result<()> {
        let gateway = &mut self.plan.gateway;
        gateway.publish = self.policy.manifest.publish.clone();
        gateway.open_direct_doors();
        let takes_loopback = |door: &&Door| {
            let ip = door.address.ip();
            ip.is_unspecified() || ip == Ipv4Addr::LOCALHOST
        };
        let mut ports = gateway.doors.iter().filter(takes_loopback).map(|door| door.address.port());
        if let Some(port) = ports.find(|port| gateway.publish.contains(port)) {
            return Err(Error::new(format!("port {port} is both published and a way out"))
                .with_hint("publish another port"));
        }
        if self.plan.network == Network::Allowlist {
            let stub = Door { address: (Ipv4Addr::LOCALHOST, 53).into(), serves: Serves::Names };
            gateway.doors.push(stub);
            let proxy = self.own_door(Serves::Proxy)?;
            self.point_at_proxy(proxy);
            self.point_at_stub();
        }
        Ok(())
    }

    /// With no network of its own, the command is let through to a few ports of the host's loopback.
    fn open_host_doors(&mut self) -> Result<()> {
        let backend = self.plan.backend;
        if !self.policy.manifest.publish.is_empty() {
            return Err(Error::new(format!(
                "the {backend} backend has no network of its own to publish a port from"
            ))
            .with_hint("use --backend mount, or --net open"));
        }
        self.plan.gateway.open_host_ports();
        if self.plan.network == Network::Allowlist {
            let proxy = self.own_door(Serves::Proxy)?;
            self.point_at_proxy(proxy);
            // Since version 24, this makes Node's `fetch` use the proxy.
            self.plan.env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
        }
        if self.plan.carves() && self.plan.watch == Watch::Off && !self.plan.gateway.is_idle() {
            return Err(Error::new("the landlock backend needs the watcher for an allowlist, ports or credentials")
                .with_hint("run without --no-watch and --exec, and outside other sandboxes; or use --net none or --net open"));
        }
        Ok(())
    }

    pub(super) fn own_door(&mut self, serves: Serves) -> Result<SocketAddr> {
        let too_many =
            || Error::new("there are too many credential routes").with_hint("keep to a hundred");
        if self.plan.has_own_network() {
            return self.plan.gateway.open_own_door(serves).ok_or_else(too_many);
        }
        let gateway = &mut self.plan.gateway;
        let address = (
            Ipv4Addr::LOCALHOST,
            *self.target.door_ports.get(gateway.doors.len()).ok_or_else(too_many)?,
        )
            .into();
        gateway.doors.push(Door { address, serves });
        gateway.on_host.extend((self.plan.network != Network::Open).then_some(address));
        Ok(address)
    }

    fn point_at_proxy(&mut self, proxy: SocketAddr) {
        // `ALL_PROXY` is HTTP too: Python's httpx will not start if it names SOCKS.
        for name in PROXY_VARIABLES {
            let value = if name == "NO_PROXY" {
                "localhost,127.0.0.1,::1".into()
            } else {
                format!("http://{proxy}")
            };
            for name in [name.to_owned(), name.to_ascii_lowercase()] {
                if self.policy.manifest.env.contains_key(&name) {
                    self.warn(format!("{name} is ignored: inside, it names stell's own proxy"));
                }
                self.plan.env.insert(name.into(), value.clone().into());
            }
        }
    }

    fn point_at_stub(&mut self) {
        // The host's table would answer ahead of the stub, with addresses that lead nowhere inside.
        let own = HostName::parse(&stell_base::os::host_name()).ok();
        let own = own.filter(|name| self.plan.gateway.widest().may_resolve(name).is_err());
        let own = own.map(|name| name.to_string()).unwrap_or_default();
        for (path, content) in [
            ("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch .\n".into()),
            ("/etc/hosts", format!("127.0.0.1 localhost {own}\n::1 localhost\n")),
        ] {
            let place = self.policy.host.find(path).filter(|it| self.plan.areas.shows(&it.real));
            if let Some(place) = place {
                let file = Area::Generated(self.generate(content.into()));
                self.plan.areas.0.insert(place.real, file);
            }
        }
    }
}
