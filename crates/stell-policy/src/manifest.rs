//! The layers of policy merged into one value, and its digest.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use crate::layer::{Layer, Place};
use crate::pattern::Pattern;
use crate::preset::{CATALOG, Switches};
use crate::text::{sha256, shown};
use crate::{Host, Limits, Network, Preset, RUN_ID_VARIABLE, Retention, Syscalls};

/// Where a rule was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// In stell itself or a preset.
    BuiltIn,
    /// In the user's config.
    Config,
    /// In the project file of this name.
    Project(&'static str),
    /// On the command line.
    Flag,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BuiltIn => "built in",
            Self::Config => "config.yaml",
            Self::Project(name) => name,
            Self::Flag => "a flag",
        })
    }
}

/// Everything that the user and the project asked for.
#[derive(Debug, Clone)]
pub struct Manifest {
    /// The preset that the rest is a delta on.
    pub preset: Preset,
    /// What the command can reach.
    pub network: Network,
    /// Which calls are refused.
    pub syscalls: Syscalls,
    /// Bounds on the run.
    pub limits: Limits,
    /// What is kept for undo.
    pub retention: Retention,
    pub(crate) branches: BTreeSet<String>,
    pub(crate) switches: Switches,
    pub(crate) read: BTreeMap<PathBuf, Origin>,
    pub(crate) write: BTreeMap<PathBuf, Origin>,
    pub(crate) sockets: BTreeMap<PathBuf, Origin>,
    pub(crate) protect: Vec<(Pattern, Origin)>,
    pub(crate) hide: Vec<(Pattern, Origin)>,
    /// A value to set, or `None` to pass the host's.
    pub(crate) env: BTreeMap<String, Option<OsString>>,
}

impl Manifest {
    /// Lists add up, and for a single value the last layer wins.
    pub(crate) fn merge(
        layers: &[(Origin, Layer)],
        host: &Host,
        root: &Path,
        warnings: &mut Vec<String>,
    ) -> Self {
        let preset = layers.iter().rev().find_map(|(_, layer)| layer.preset);
        let preset = preset.unwrap_or(Preset::Standard);
        let switches = preset.switches();
        let mut manifest = Self {
            preset,
            network: if switches.confine_network { Network::None } else { Network::Open },
            syscalls: Syscalls::Strict,
            limits: Limits::default(),
            retention: Retention::default(),
            branches: BTreeSet::new(),
            switches,
            read: BTreeMap::new(),
            write: BTreeMap::new(),
            sockets: BTreeMap::new(),
            protect: Vec::new(),
            hide: Vec::new(),
            env: BTreeMap::new(),
        };
        for (origin, layer) in layers {
            let base = if *origin == Origin::Flag { &host.cwd } else { root };
            manifest.add_files(*origin, layer, |place| base.join(host.expand(&place.0)));
            manifest.add_env(*origin, layer, warnings);
            manifest.add_settings(layer, warnings);
        }
        manifest
    }

    fn add_files(&mut self, origin: Origin, layer: &Layer, absolute: impl Fn(&Place) -> PathBuf) {
        let files = &layer.filesystem;
        for (grants, places) in [
            (&mut self.read, &files.read),
            (&mut self.write, &files.write),
            (&mut self.sockets, &files.sockets),
        ] {
            grants.extend(
                places.iter().map(|place| (absolute(place).components().collect(), origin)),
            );
        }
        self.protect.extend(files.protect.iter().map(|pattern| (pattern.clone(), origin)));
        self.hide.extend(files.hide.iter().map(|pattern| (pattern.clone(), origin)));
    }

    fn add_env(&mut self, origin: Origin, layer: &Layer, warnings: &mut Vec<String>) {
        let passed = layer.env.pass.iter().map(|name| (name, None));
        let set = layer.env.set.iter().map(|(name, value)| (name, Some(value.0.clone())));
        for (name, value) in passed.chain(set) {
            let name = &name.0;
            if name == RUN_ID_VARIABLE {
                warnings.push(format!("{name} from {origin} is ignored: stell always sets it"));
                continue;
            }
            if value.is_none() && CATALOG.is_sensitive(name) {
                if let Origin::Project(file) = origin {
                    warnings.push(format!(
                        "{file} cannot take {name} from the host; pass it yourself with --env {name}"
                    ));
                    continue;
                }
                warnings.push(format!("passing the sensitive variable {name} into the sandbox"));
            }
            self.env.insert(name.clone(), value);
        }
    }

    fn add_settings(&mut self, layer: &Layer, warnings: &mut Vec<String>) {
        self.network = layer.network.mode.unwrap_or(self.network);
        self.syscalls = layer.syscalls.unwrap_or(self.syscalls);
        let (new, old) = (&layer.limits, self.limits);
        self.limits = Limits {
            wall: new.wall.map(|time| time.0).or(old.wall),
            processes: new.processes.map(|count| count.0).or(old.processes),
            memory: new.memory.map(|size| size.0).or(old.memory),
        };
        self.retention = Retention {
            max_size: layer.undo.max_size.map_or(self.retention.max_size, |size| size.0),
            keep: layer.undo.keep.map_or(self.retention.keep, |time| time.0),
        };
        self.branches.extend(layer.git.protected_branches.iter().map(|branch| branch.0.clone()));
        if let Some(written) = &layer.contain_writes {
            let setting = written.value.as_bool();
            if setting.is_none() {
                warnings.push(format!(
                    "config.yaml:{}: contain_writes is neither true nor false, so it stays on",
                    written.referenced.line()
                ));
            }
            self.switches.contain_writes = setting.unwrap_or(true);
        }
    }

    /// Whether writes outside the project are refused.
    pub fn contains_writes(&self) -> bool {
        self.switches.contain_writes
    }

    /// Whether the files that the host runs unasked are protected.
    pub fn protects_host_run_files(&self) -> bool {
        self.switches.protect_host_run
    }

    /// The manifest as JSON: lists sorted, strings in NFC, paths in the project relative to it.
    /// A variable's value may be a secret, so only its digest appears.
    pub(crate) fn to_json(&self, root: &Path) -> Value {
        let nfc = |text: &str| text.nfc().collect::<String>();
        let sorted =
            |texts: Vec<String>| texts.iter().map(|text| nfc(text)).collect::<BTreeSet<_>>();
        let paths = |grants: &BTreeMap<PathBuf, Origin>| {
            sorted(
                grants.keys().map(|path| shown(path.strip_prefix(root).unwrap_or(path))).collect(),
            )
        };
        let patterns = |rules: &[(Pattern, Origin)]| {
            sorted(rules.iter().map(|(pattern, _)| pattern.as_str().to_owned()).collect())
        };
        let pass = self.env.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name);
        let set = self.env.iter().filter_map(|(name, value)| {
            Some((name, format!("sha256:{}", sha256(nfc(&shown(value.as_ref()?))))))
        });
        json!({
            "version": 1,
            "preset": self.preset,
            "contain_writes": self.contains_writes(),
            "filesystem": {
                "read": paths(&self.read),
                "write": paths(&self.write),
                "sockets": paths(&self.sockets),
                "protect": patterns(&self.protect),
                "hide": patterns(&self.hide),
            },
            "network": {"mode": self.network},
            "env": {"pass": pass.collect::<Vec<_>>(), "set": set.collect::<BTreeMap<_, _>>()},
            "syscalls": self.syscalls,
            "git": {"protected_branches": sorted(self.branches.iter().cloned().collect())},
            "undo": {"max_size": self.retention.max_size, "keep_ms": self.retention.keep.as_millis() as u64},
            "limits": {
                "wall_ms": self.limits.wall.map(|time| time.as_millis() as u64),
                "processes": self.limits.processes,
                "memory": self.limits.memory,
            },
        })
    }
}

/// SHA-256 over the RFC 8785 form of `value`.
pub(crate) fn digest(value: &Value) -> String {
    sha256(serde_json_canonicalizer::to_vec(value).expect("a JSON value has a canonical form"))
}
