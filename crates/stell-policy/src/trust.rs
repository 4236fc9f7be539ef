//! A project file may always narrow its sandbox. What widens it waits for the user's trust.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use stell_base::os::MetadataExt;
use stell_base::paths::resolve;
use stell_base::text::{shell_word, shown};
use stell_base::{Host, Result, state};
use stell_plan::net::HostRule;
use stell_plan::{Network, Origin};

use crate::layer::{Layer, Place};
use crate::preset::CATALOG;
use crate::{AGENT_LOCK, Manifest, STELL_YAML};

#[derive(Serialize, Deserialize)]
struct Record {
    digest: String,
}

const FILE: &str = "trust.json";

pub(crate) fn is_trusted(folder: &Path, digest: &str) -> Result<bool> {
    Ok(state::load::<Record>(&folder.join(FILE))?.is_some_and(|record| record.digest == digest))
}

pub(crate) fn record(folder: &Path, digest: &str) -> Result<()> {
    state::store(&folder.join(FILE), &Record { digest: digest.into() })
}

/// What `project` grants beyond `own`, the manifest of the user's config and flags alone.
pub(crate) fn grants(project: &Layer, own: &Manifest, host: &Host, root: &Path) -> Vec<String> {
    fn looser<T: Ord + std::fmt::Display>(key: &str, asked: Option<T>, own: T) -> Option<String> {
        asked.filter(|asked| *asked < own).map(|asked| format!("{key}: {asked}"))
    }
    let mut grants = Vec::new();
    grants.extend(looser("preset", project.preset, own.preset));
    grants.extend(looser("network.mode", project.network.mode, own.network));
    grants.extend(looser("syscalls", project.syscalls, own.syscalls));
    grants.extend(project.agent.iter().map(|name| format!("agent: {}", shown(name))));
    grants.extend(network_grants(project, own));
    let mut widen = crate::Grant::default();
    widen.add(&project.widen, host, root);
    grants.extend(widen.beyond(&own.widen, host).iter().map(|right| format!("widen.{right}")));
    if project.tools.calls_per_step.is_some_and(|most| most.0 > own.tools.calls_per_step()) {
        grants.push("tools.calls_per_step: more than your own".into());
    }

    let beyond = |key: &str, places: &[Place], given: &dyn Fn(&Path) -> bool| -> Vec<String> {
        let real = |place: &Place| resolve(root, host.expand(&place.0)).real;
        let wider = places.iter().filter(|place| !given(&real(place)));
        wider.map(|place| format!("filesystem.{key}: {}", shown(&place.0))).collect()
    };
    let named = |list: &BTreeMap<PathBuf, Origin>, path: &Path| {
        list.keys().any(|granted| host.resolve(granted).real == path)
    };
    let writable = |path: &Path| path.starts_with(root) || named(&own.write, path);
    let files = &project.filesystem;
    grants.extend(beyond("write", &files.write, &writable));
    grants.extend(beyond("read", &files.read, &|path| writable(path) || named(&own.read, path)));
    grants.extend(beyond("sockets", &files.sockets, &|path| named(&own.sockets, path)));

    for name in project.env.pass.iter().map(|name| &name.0) {
        let passes = match own.env.get(name) {
            Some(value) => value.is_none(),
            None => !own.switches.filter_env || CATALOG.env_pass.contains(name),
        };
        // A sensitive name is refused outright, so there is nothing to trust.
        if !passes && !CATALOG.is_sensitive(name) {
            grants.push(format!("env.pass: {name}"));
        }
    }
    for (name, value) in &project.env.set {
        if CATALOG.is_sensitive(&name.0) || own.env.contains_key(&name.0) {
            grants.push(format!("env.set: {}={}", name.0, shown(&value.0)));
        }
    }

    let (undo, kept) = (&project.undo, own.retention);
    let less = [
        ("max_size", undo.max_size.is_some_and(|size| size.0 < kept.max_size)),
        ("keep", undo.keep.is_some_and(|time| time.0 < kept.keep)),
    ];
    grants.extend(
        less.iter()
            .filter(|(_, less)| *less)
            .map(|(key, _)| format!("undo.{key}: less than your own")),
    );

    fn raised<T: Ord>(key: &str, asked: Option<T>, own: Option<T>) -> Option<String> {
        (asked? > own?).then(|| format!("limits.{key}: more than your own limit"))
    }
    let (asked, own) = (&project.limits, own.limits);
    grants.extend(raised("wall", asked.wall.map(|time| time.0), own.wall));
    grants.extend(raised("processes", asked.processes.map(|count| count.0), own.processes));
    grants.extend(raised("memory", asked.memory.map(|size| size.0), own.memory));
    grants
}

fn network_grants(project: &Layer, own: &Manifest) -> Vec<String> {
    let (keys, mut grants) = (&project.network, Vec::new());
    // On an open network, a list of hosts or ports narrows.
    if own.network != Network::Open {
        let listed = |rule: &&HostRule| {
            own.network == Network::Allowlist
                && own.egress.allow.iter().any(|(own, _)| own == *rule)
        };
        let hosts = keys.allow.iter().filter(|rule| !listed(rule));
        grants.extend(hosts.map(|rule| format!("network.allow: {rule}")));
        for (key, ports, given) in [
            ("publish", &keys.publish, &own.publish),
            ("host_ports", &keys.host_ports, &own.egress.host_ports),
        ] {
            let new = ports.iter().filter(|port| !given.contains(&port.0));
            grants.extend(new.map(|port| format!("network.{key}: {}", port.0)));
        }
    }
    grants.extend(project.credentials.iter().map(|keys| {
        let route = keys.route(Origin::BuiltIn);
        let names = [&[route.env][..], &route.also_env].concat().join(" or ");
        let args: String = route.args.iter().map(|arg| format!(" {}", shell_word(arg))).collect();
        let args = if args.is_empty() { args } else { format!(", and the agent is given{args}") };
        format!("credentials: your {names} is sent to {}{args}", route.upstream)
    }));
    grants
}

/// A policy file makes its folder a project, free of the denies of the project around it. That is
/// a grant if a command in the outer project could have written the file.
pub(crate) fn escape(host: &Host, root: &Path, files: &[&str]) -> Option<String> {
    let changed = files.iter().filter_map(|name| root.join(name).symlink_metadata().ok());
    let changed = changed
        .map(|file| UNIX_EPOCH + Duration::new(file.ctime() as u64, file.ctime_nsec() as u32))
        .min()?;
    let has_policy =
        |folder: &&Path| [STELL_YAML, AGENT_LOCK].iter().any(|name| folder.join(name).exists());
    let has_run_since = |folder: &&Path| {
        let state = state::project_folder(host, folder).metadata();
        state.is_ok_and(|state| !state.created().is_ok_and(|first_run| first_run > changed))
    };
    let outer = root.ancestors().skip(1).filter(has_policy).find(has_run_since)?;
    let known = state::project_folder(host, root).exists();
    (!known).then(|| format!("a project of its own, free of the policy in {}", shown(outer)))
}
