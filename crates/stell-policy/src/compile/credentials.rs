//! Finds the key of each credential route, and sees to it that the command gets a stand-in.

use std::ffi::{OsStr, OsString};

use stell_base::text::shown;
use stell_base::{Error, Result};
use stell_plan::Origin;
use stell_plan::net::{KeyedRoute, Route, Serves, is_distinct, stand_in};

use super::Compiler;

fn refuse(route: &Route, cause: &str, hint: &str) -> Error {
    Error::new(format!("the credential route for {} {cause}", route.env)).with_hint(hint)
}

impl Compiler<'_> {
    /// A profile's route is used if it can be. One that the user wrote must be.
    pub(super) fn find_keys(&mut self) -> Result<()> {
        let manifest = &self.policy.manifest;
        // A key stays outside even where its route is shut, or is not the one in use.
        for name in &manifest.key_variables {
            match manifest.env.get(name) {
                Some(Some(_)) => continue,
                Some(None) => {
                    self.warn(format!("{name} is not passed, as it has a credential route"))
                }
                None => {}
            }
            self.plan.env.remove(OsStr::new(name));
        }
        let (of_agent, own): (Vec<_>, Vec<_>) =
            manifest.routes.iter().partition(|it| it.origin == Origin::Agent);
        for route in own {
            if let Some(set) = [&route.env, &route.base_url_env]
                .into_iter()
                .find(|name| self.set_value(name).is_some())
            {
                let cause = format!("clashes with the value that the policy sets for {set}");
                return Err(refuse(route, &cause, "leave that variable to the route"));
            }
            if self.is_url_taken(route) {
                let cause = format!("shares {} with another", route.base_url_env);
                return Err(refuse(route, &cause, "give each route a `base_url_env` of its own"));
            }
            let missing = || {
                refuse(route, "has no key", &format!("export {}, or remove the route", route.env))
            };
            let keyed = self.with_key(route.clone())?.ok_or_else(missing)?;
            self.plan.gateway.routes.push(keyed);
        }
        of_agent.into_iter().try_for_each(|route| self.follow_agent(route.clone()))
    }

    fn follow_agent(&mut self, mut route: Route) -> Result<()> {
        let (host, url_variable) = (&self.policy.host, route.base_url_env.clone());
        if self.is_url_taken(&route) {
            return Ok(());
        }
        let url = self.set_value(&url_variable).or(host.var(&url_variable)).map(OsString::from);
        let upstream = url.as_ref().map(|url| url.to_string_lossy().parse());
        if let Some((url, Ok(_))) = url.zip(upstream.as_ref()) {
            // With no key to route, the agent must still not turn to the default service.
            self.plan.env.insert(url_variable.clone().into(), url);
        }
        if self.set_value(&route.env).is_some() {
            return Ok(());
        }
        if let Some(Ok(upstream)) = &upstream {
            route.upstream = Clone::clone(upstream);
        }
        let Some(mut keyed) = self.with_key(route)? else { return Ok(()) };
        if let Some(Err(error)) = upstream {
            let (cause, hint) = (
                format!("follows {url_variable}, but {error}"),
                format!("correct or unset {url_variable}"),
            );
            return Err(refuse(&keyed.route, &cause, &hint));
        }
        let folders = self.policy.manifest.agent.iter().flat_map(|agent| &agent.profile.state);
        if folders.into_iter().any(|folder| folder.has_login(host)) {
            // These would turn the agent from its login.
            (keyed.route.args, keyed.route.also_env) = Default::default();
        }
        keyed.lets_others_through =
            self.plan.may_connect(&keyed.route.upstream.endpoint).is_none_or(|it| it.is_ok());
        self.plan.gateway.routes.push(keyed);
        Ok(())
    }

    fn set_value(&self, name: &str) -> Option<&OsStr> {
        self.policy.manifest.env.get(name)?.as_deref()
    }

    fn is_url_taken(&self, route: &Route) -> bool {
        self.plan.gateway.routes.iter().any(|other| other.route.base_url_env == route.base_url_env)
    }

    /// `None` if the user has no such key.
    fn with_key(&self, route: Route) -> Result<Option<KeyedRoute>> {
        let (host, name) = (&self.policy.host, &route.env);
        let mut folders = self.policy.manifest.agent.iter().flat_map(|agent| &agent.profile.state);
        let stored = folders.find_map(|folder| folder.stored_key(host, name));
        let exported = [name].into_iter().chain(&route.also_env).find_map(|name| host.var(name));
        let key = exported.map(|key| key.to_string_lossy().into_owned()).or_else(|| stored.clone());
        let Some(key) = key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()) else {
            return Ok(None);
        };
        if !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(refuse(
                &route,
                "has a key that no header can hold",
                "check the variable's value",
            ));
        }
        // An agent may save its stand-in, so that stays the same wherever nobody else can use it.
        let stand_in = match stored {
            Some(stored) => stand_in(&stored, &stored),
            None if route.origin == Origin::Agent && self.plan.has_own_network() => {
                stand_in(&key, name)
            }
            None => stand_in(&key, &format!("{} {name}", self.target.secret)),
        };
        Ok(Some(KeyedRoute { route, key, stand_in, lets_others_through: false }))
    }

    pub(super) fn hand_out_stand_ins(&mut self) -> Result<()> {
        let (host, manifest) = (&self.policy.host, &self.policy.manifest);
        let exported = manifest.key_variables.iter().filter_map(|name| host.var(name)?.to_str());
        let routed = self.plan.gateway.routes.iter().map(|keyed| &*keyed.key);
        let keys: Vec<String> = routed
            .chain(exported.map(str::trim))
            .filter(|key| is_distinct(key))
            .map(Into::into)
            .collect();
        let holds_key = |(name, value): &(&OsString, &OsString)| {
            let is_meant = name.to_str().is_some_and(|name| manifest.key_variables.contains(name));
            !is_meant && keys.iter().any(|key| value.to_string_lossy().contains(key))
        };
        for name in
            self.plan.env.iter().filter(holds_key).map(|(name, _)| name.clone()).collect::<Vec<_>>()
        {
            self.plan.env.remove(&name);
            self.warn(format!(
                "{} is left out: it holds the key of a credential route",
                shown(name)
            ));
        }
        self.plan.agent.carried.iter_mut().for_each(|file| file.known_keys.clone_from(&keys));

        for (at, KeyedRoute { route, stand_in, .. }) in
            self.plan.gateway.routes.clone().into_iter().enumerate()
        {
            let address = self.own_door(Serves::Route(at))?;
            let (url, env) =
                (format!("http://{address}{}", route.upstream.path), &mut self.plan.env);
            env.extend(
                [&route.env]
                    .into_iter()
                    .chain(&route.also_env)
                    .map(|name| (name.into(), (&stand_in).into())),
            );
            env.insert(route.base_url_env.into(), (&url).into());
            if let Some(args) = &mut self.plan.first_args {
                args.extend(route.args.iter().map(|arg| arg.replace("{}", &url).into()));
            }
        }
        Ok(())
    }
}
