//! Lays out the gateway, and tells the command how to reach it.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};

use super::Compiler;
use crate::net::{Door, HostName, KeyedRoute, Route, Serves, stand_in};
use crate::text::shown;
use crate::{Area, Error, Network, Origin, Result};

const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

impl Compiler<'_> {
    pub(super) fn build_gateway(&mut self) -> Result<()> {
        let (manifest, mode) = (&self.policy.manifest, self.plan.network);
        let mut egress = manifest.egress.clone();
        let asked = egress.allow.iter().any(|(_, origin)| *origin != Origin::Agent);
        if mode != Network::Allowlist {
            egress.allow.clear();
            if asked {
                self.warn(format!("network.allow has no effect, as the network mode is {mode}"));
            }
        }
        self.plan.gateway.egress = egress;
        for route in &manifest.routes {
            let keyed = self.find_key(route)?;
            self.plan.gateway.routes.extend(keyed);
        }
        if mode != Network::Open {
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
        }
        if !self.plan.mounts() && !self.plan.gateway.is_idle() {
            return Err(Error::new(
                "the landlock backend has no network of its own for an allowlist, ports or credentials",
            )
            .with_hint("use --backend mount, or --net open"));
        }
        Ok(())
    }

    fn own_door(&mut self, serves: Serves) -> Result<SocketAddr> {
        self.plan.gateway.open_own_door(serves).ok_or_else(|| {
            Error::new("there are too many credential routes").with_hint("keep to a hundred")
        })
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
        // The host's table would answer ahead of the stub, with addresses that lead nowhere inside.
        let own = HostName::parse(&rustix::system::uname().nodename().to_string_lossy()).ok();
        let own = own.filter(|name| self.plan.gateway.egress.may_resolve(name).is_err());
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

    /// A profile's route is used if the user has such a key. One that the user wrote must have it.
    fn find_key(&mut self, route: &Route) -> Result<Option<KeyedRoute>> {
        let (host, manifest, name) = (&self.policy.host, &self.policy.manifest, &route.env);
        let (mut route, optional) = (route.clone(), route.origin == Origin::Agent);
        let refuse = |cause: &str, hint: &str| {
            Error::new(format!("the credential route for {name} {cause}")).with_hint(hint)
        };
        let is_set = |name: &&String| manifest.env.get(*name).is_some_and(Option::is_some);
        match [name, &route.base_url_env].into_iter().find(is_set) {
            Some(_) if optional => return Ok(None),
            Some(set) => {
                let cause = format!("clashes with the value that the policy sets for {set}");
                return Err(refuse(&cause, "leave that variable to the route"));
            }
            None => {}
        }
        let folders = || manifest.agent.iter().flat_map(|agent| &agent.profile.state);
        let stored = folders().find_map(|folder| folder.stored_key(host, name));
        let exported = [name].into_iter().chain(&route.also_env).find_map(|name| host.var(name));
        let key = exported.map(|key| key.to_string_lossy().into_owned()).or_else(|| stored.clone());
        let Some(key) = key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()) else {
            let missing = refuse("has no key", &format!("export {name}, or remove the route"));
            return if optional { Ok(None) } else { Err(missing) };
        };
        if !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(refuse("has a key that no header can hold", "check the variable's value"));
        }
        if let Some(url) = host.var(&route.base_url_env).filter(|_| optional) {
            route.upstream = url.to_string_lossy().parse().map_err(|error| {
                let hint = format!("correct or unset {}", route.base_url_env);
                refuse(&format!("follows {}, but {error}", route.base_url_env), &hint)
            })?;
        }
        if manifest.env.contains_key(name) {
            self.warn(format!(
                "{name} has a credential route, so a stand-in is passed in its place"
            ));
        }
        if optional && folders().any(|folder| folder.has_login(host)) {
            // These would turn the agent from its login.
            (route.args, route.also_env) = Default::default();
        }
        // An agent may save its stand-in, so that stays the same wherever nobody else can use it.
        let stand_in = match stored {
            Some(stored) => stand_in(&stored, &stored),
            None if optional && self.plan.network != Network::Open => stand_in(&key, name),
            None => stand_in(&key, &format!("{} {name}", self.target.secret)),
        };
        Ok(Some(KeyedRoute { route, key, stand_in }))
    }

    fn hand_out_stand_ins(&mut self) -> Result<()> {
        for (at, keyed) in self.plan.gateway.routes.clone().into_iter().enumerate() {
            let address = match self.plan.network {
                Network::Open => (Ipv4Addr::LOCALHOST, self.target.route_ports[at]).into(),
                _ => self.own_door(Serves::Route(at))?,
            };
            let (route, env) = (&keyed.route, &mut self.plan.env);
            let copies = env.iter().filter(|(_, value)| keyed.appears_in(value.as_encoded_bytes()));
            let copies: Vec<OsString> = copies.map(|(name, _)| name.clone()).collect();
            env.retain(|name, _| !copies.contains(name));
            let url = format!("http://{address}{}", route.upstream.path);
            let names: Vec<&String> = [&route.env].into_iter().chain(&route.also_env).collect();
            env.extend(names.iter().map(|name| (name.into(), (&keyed.stand_in).into())));
            env.insert((&route.base_url_env).into(), (&url).into());
            if let Some(args) = &mut self.plan.first_args {
                args.extend(route.args.iter().map(|arg| arg.replace("{}", &url).into()));
            }
            for copy in copies.iter().filter(|copy| names.iter().all(|name| **copy != ***name)) {
                self.warn(format!(
                    "{} is left out: it holds the key in {}",
                    shown(copy),
                    route.env
                ));
            }
        }
        Ok(())
    }
}
