//! What was refused, and what would allow it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use stell_base::text::{shell_word, shown};
use stell_plan::net::Endpoint;
use stell_plan::{Denial, Denied, Verdict};
use stell_policy::Policy;

/// A command can name any number of paths. Past this, they are only counted.
const MOST: usize = 5000;
/// Names that suggest a credential, beyond the built-in lists.
const SECRET_WORDS: [&str; 5] = ["secret", "credential", "token", "passw", "history"];

enum Reason {
    Plan(Verdict),
    /// The host has a server on this port of its own loopback.
    HostPort(u16),
    Other(String),
}

#[derive(Default)]
pub(super) struct Denials {
    seen: BTreeMap<(&'static str, PathBuf), (u64, Reason)>,
    uncounted: u64,
    /// Why the first change that could not be kept for undo was refused.
    pub unkept: Option<String>,
}

/// The policy that would have allowed what was refused, secrets aside.
#[derive(Debug, Default)]
pub(crate) struct Suggestions {
    paths: BTreeMap<&'static str, BTreeSet<PathBuf>>,
    /// Entries of `network.allow`.
    pub hosts: BTreeSet<String>,
    /// Whether a name server was asked, for names that only the stub could tell.
    names: bool,
    ports: BTreeSet<u16>,
}

impl Denials {
    pub(super) fn add(&mut self, action: &'static str, path: &Path, verdict: Verdict) {
        self.count(action, path, Reason::Plan(verdict));
    }

    pub(super) fn add_text(&mut self, action: &'static str, path: &Path, reason: String) {
        self.count(action, path, Reason::Other(reason));
    }

    pub(super) fn add_host_port(&mut self, address: SocketAddr) {
        self.count("connect", address.to_string().as_ref(), Reason::HostPort(address.port()));
    }

    fn count(&mut self, action: &'static str, path: &Path, reason: Reason) {
        let key = (action, path.to_owned());
        if self.seen.len() < MOST || self.seen.contains_key(&key) {
            self.seen.entry(key).or_insert((0, reason)).0 += 1;
        } else {
            self.uncounted += 1;
        }
    }

    pub(super) fn explain(self, policy: &Policy) -> (Vec<Denied>, Suggestions) {
        let mut denied = Vec::new();
        let mut suggestions = Suggestions::default();
        for ((action, path), (count, reason)) in self.seen {
            let (rule, allow_with) = match reason {
                Reason::Plan(verdict) => {
                    (verdict.to_string(), suggestions.add(policy, action, &path, &verdict))
                }
                Reason::HostPort(port) => {
                    suggestions.ports.insert(port);
                    (
                        "that server runs outside the sandbox".into(),
                        Some(format!("--host-port {port}")),
                    )
                }
                Reason::Other(text) => (text, None),
            };
            denied.push(Denied {
                action: action.into(),
                path: shown(&path),
                count,
                rule,
                allow_with,
            });
        }
        if self.uncounted > 0 {
            denied.push(Denied {
                action: "write".into(),
                path: "other paths".into(),
                count: self.uncounted,
                rule: "too many to list".into(),
                allow_with: None,
            });
        }
        (denied, suggestions)
    }
}

impl Suggestions {
    /// Notes the grant that would allow it, and returns it as a flag.
    fn add(
        &mut self,
        policy: &Policy,
        action: &str,
        path: &Path,
        verdict: &Verdict,
    ) -> Option<String> {
        let (key, flag, grant) = match (action, verdict) {
            (_, Verdict::Denied(Denial::Frozen(_) | Denial::Claimed(_))) => {
                return policy.flag_for(verdict, path, true);
            }
            ("connect", _) if !path.is_absolute() => {
                let to = Endpoint::parse(path.to_str()?, None).ok()?;
                if to.port == 53 {
                    self.names = true;
                    return Some("--net allowlist, which names each host that is asked for".into());
                }
                self.hosts.insert(to.as_rule());
                return Some(format!("--allow-host {}", shell_word(to.as_rule())));
            }
            ("connect", Verdict::Denied(Denial::Held(rule))) if rule.kind.is_users() => {
                return None;
            }
            ("connect", _) => ("sockets", "socket", path),
            (_, Verdict::Denied(Denial::Held(_) | Denial::Branch(_))) => return None,
            ("write", _) if Denied::is_byte_code(path) => return None,
            ("write", _) => ("write", "write", policy.grant_for(path, true)?),
            _ => ("read", "read", policy.grant_for(path, false)?),
        };
        let name = grant.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if SECRET_WORDS.iter().any(|word| name.contains(word)) {
            return None;
        }
        self.paths.entry(key).or_default().insert(grant.into());
        Some(format!("--{flag} {}", shell_word(grant)))
    }

    /// As lines of `stell.yaml`.
    pub(crate) fn to_yaml(&self) -> String {
        let mut yaml = String::new();
        for (key, paths) in &self.paths {
            let covered = |path: &&PathBuf| {
                let wider = |key| {
                    self.paths.get(key).is_some_and(|paths| {
                        path.ancestors().skip(1).any(|above| paths.contains(above))
                    })
                };
                *key != "sockets" && (wider(*key) || wider("write"))
            };
            // A JSON string is a YAML one too. A name that cannot be shown as it is gets no line.
            let plain = paths
                .iter()
                .filter(|path| !covered(path))
                .filter_map(|path| path.to_str().filter(|text| shown(text) == *text));
            let items: String =
                plain.map(|text| format!("    - {}\n", serde_json::Value::from(text))).collect();
            if !items.is_empty() {
                yaml += &format!(
                    "{}  {key}:\n{items}",
                    if yaml.is_empty() { "filesystem:\n" } else { "" }
                );
            }
        }
        let hosts: String = self
            .hosts
            .iter()
            .map(|host| format!("    - {}\n", serde_json::Value::from(&**host)))
            .collect();
        let mut network = match &*hosts {
            "" if self.names => "  mode: allowlist\n".into(),
            "" => String::new(),
            hosts => format!("  allow:\n{hosts}"),
        };
        if !self.ports.is_empty() {
            network += &format!("  host_ports: {:?}\n", Vec::from_iter(&self.ports));
        }
        if network.is_empty() { yaml } else { format!("{yaml}network:\n{network}") }
    }
}
