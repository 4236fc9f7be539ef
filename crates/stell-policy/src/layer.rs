//! One layer of policy as it is written: `stell.yaml`, `agent.lock`, the user's config, or flags.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;
use stell_base::text::shown;
use stell_base::units::{parse_duration, parse_size};
use stell_plan::net::{HostRule, parse_port};
use stell_plan::pattern::Pattern;
use stell_plan::{Limits, Network, Preset, Syscalls};

use crate::route::RouteKeys;
use crate::{Grant, GrantKeys};

pub(crate) use stell_base::yaml::or_empty;
use stell_base::{Error, Result, scalar, yaml};

/// The top layer: what the user asked for on the command line or through the library.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    /// `--preset`.
    pub preset: Option<Preset>,
    /// `--read`.
    pub read: Vec<PathBuf>,
    /// `--write`.
    pub write: Vec<PathBuf>,
    /// `--socket`.
    pub sockets: Vec<PathBuf>,
    /// `--protect`.
    pub protect: Vec<String>,
    /// `--hide`.
    pub hide: Vec<String>,
    /// `--net`.
    pub network: Option<Network>,
    /// `--allow-host`.
    pub allow_hosts: Vec<String>,
    /// `--publish`.
    pub publish: Vec<u16>,
    /// `--host-port`.
    pub host_ports: Vec<u16>,
    /// `--agent`.
    pub agent: Option<String>,
    /// The command's first word, which picks a profile if none is named.
    pub program: Option<PathBuf>,
    /// `--env`: a name to pass from the host, or a name and its value.
    pub env: Vec<(String, Option<OsString>)>,
    /// `--syscalls`.
    pub syscalls: Option<Syscalls>,
    /// `--timeout`, and the library's other limits.
    pub limits: Limits,
    /// `--yolo`: adds all of `widen`.
    pub yolo: bool,
    /// Adds this, which has been approved.
    pub grant: Grant,
    /// Takes away all of the network but what those two add.
    pub offline: bool,
    /// More protected branches.
    pub branches: Vec<String>,
}

/// The keys of `stell.yaml`, and the two that only the user's config may hold.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Layer {
    version: Option<Version>,
    pub preset: Option<Preset>,
    pub agent: Option<String>,
    #[serde(deserialize_with = "or_empty")]
    pub credentials: Vec<RouteKeys>,
    #[serde(deserialize_with = "or_empty")]
    pub filesystem: Filesystem,
    #[serde(deserialize_with = "or_empty")]
    pub network: NetworkKeys,
    #[serde(deserialize_with = "or_empty")]
    pub env: Env,
    pub syscalls: Option<Syscalls>,
    #[serde(deserialize_with = "or_empty")]
    pub limits: LimitKeys,
    #[serde(deserialize_with = "or_empty")]
    pub git: GitKeys,
    #[serde(deserialize_with = "or_empty")]
    pub undo: UndoKeys,
    #[serde(deserialize_with = "or_empty")]
    pub tools: ToolKeys,
    #[serde(deserialize_with = "or_empty")]
    pub widen: GrantKeys,
    #[serde(deserialize_with = "or_empty")]
    pub tiers: TierKeys,
    pub projects: Option<Spanned<BTreeMap<Place, Layer>>>,
    #[serde(deserialize_with = "present")]
    pub contain_writes: Option<Spanned<serde_json::Value>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Filesystem {
    #[serde(deserialize_with = "or_empty")]
    pub read: Vec<Place>,
    #[serde(deserialize_with = "or_empty")]
    pub write: Vec<Place>,
    #[serde(deserialize_with = "or_empty")]
    pub protect: Vec<Pattern>,
    #[serde(deserialize_with = "or_empty")]
    pub hide: Vec<Pattern>,
    #[serde(deserialize_with = "or_empty")]
    pub sockets: Vec<Place>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NetworkKeys {
    pub mode: Option<Network>,
    #[serde(deserialize_with = "or_empty")]
    pub allow: Vec<HostRule>,
    #[serde(deserialize_with = "or_empty")]
    pub deny: Vec<HostRule>,
    #[serde(deserialize_with = "or_empty")]
    pub publish: Vec<Port>,
    #[serde(deserialize_with = "or_empty")]
    pub host_ports: Vec<Port>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Env {
    #[serde(deserialize_with = "or_empty")]
    pub pass: Vec<Variable>,
    #[serde(deserialize_with = "or_empty")]
    pub set: BTreeMap<Variable, Value>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LimitKeys {
    pub wall: Option<Time>,
    pub processes: Option<Count>,
    pub memory: Option<Size>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GitKeys {
    pub protected_branches: Option<Vec<Branch>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToolKeys {
    #[serde(deserialize_with = "present_or_empty")]
    pub allow: Option<Vec<String>>,
    pub calls_per_step: Option<Count>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TierKeys {
    #[serde(deserialize_with = "tier_3")]
    pub allow_tier_3: bool,
}

/// Whether `tiers.allow_tier_3` may be set. No flag, file or variable stands in for changing this.
const TIER_3_MAY_BE_ALLOWED: bool = false;

fn tier_3<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    match bool::deserialize(from)? {
        true if !TIER_3_MAY_BE_ALLOWED => Err(yaml::reject(
            Error::new("tiers.allow_tier_3 cannot be true in this build of stell")
                .with_hint("remove it, and do such things by hand"),
        )),
        allowed => Ok(allowed),
    }
}

/// A list whose entries are all commented out allows nothing.
fn present_or_empty<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    or_empty(from).map(Some)
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct UndoKeys {
    pub max_size: Option<Size>,
    pub keep: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentLock {
    #[serde(default)]
    version: Option<Version>,
    #[serde(default, deserialize_with = "or_empty")]
    protect: Vec<Pattern>,
}

#[derive(Debug, Clone)]
pub(crate) struct Version;
#[derive(Debug, Clone, Copy)]
pub(crate) struct Port(pub u16);
#[derive(Debug, Clone)]
pub(crate) struct Branch(pub String);
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(pub PathBuf);
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Variable(pub String);
#[derive(Debug, Clone)]
pub(crate) struct Value(pub OsString);
#[derive(Debug, Clone, Copy)]
pub(crate) struct Time(pub Duration);
#[derive(Debug, Clone, Copy)]
pub(crate) struct Count(pub u64);
#[derive(Debug, Clone, Copy)]
pub(crate) struct Size(pub u64);

scalar! {
    Port: |text| parse_port(text.trim()).map(Port);
    Place: |text| Place::new(text.trim().into());
    Variable: Variable::new;
    Branch: |text| Branch::new(text.trim());
    Value: |text| Value::new(text.into());
    Time: |text| parse_duration(text).map(Time);
    Size: |text| parse_size(text).map(Size);
    Count: |text| match text.parse::<NonZeroU32>() {
        Ok(count) => Ok(Count(count.get().into())),
        Err(_) => Err(Error::new(format!("`{}` is not a count", shown(text)))
            .with_hint("write a positive whole number")),
    };
    Version: |text| match text {
        "1" => Ok(Version),
        _ => Err(Error::new(format!("unknown version `{}`", shown(text)))
            .with_hint("this stell reads version 1; a later one needs a later stell")),
    };
}

/// Tells `key:` with no value from no key at all.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl Place {
    fn new(path: PathBuf) -> Result<Self> {
        let text = path.as_os_str().as_encoded_bytes();
        if text.is_empty() || text.contains(&0) || text[0] == b'~' && !path.starts_with("~") {
            return Err(Error::new(format!("`{}` is not a path", shown(&path)))
                .with_hint("write an absolute path, a relative one, or one that starts with ~/"));
        }
        Ok(Self(path))
    }
}

impl Variable {
    fn new(name: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || !name.chars().all(allowed) {
            // Whatever follows a `=` may be a secret.
            let name = name.split('=').next().unwrap_or_default();
            return Err(Error::new(format!("`{}` is not a variable name", shown(name)))
                .with_hint("name each variable in full, with letters, digits and `_`"));
        }
        Ok(Self(name.into()))
    }
}

impl Branch {
    fn new(written: &str) -> Result<Self> {
        let name = written.strip_prefix("refs/heads/").unwrap_or(written);
        let bad_part =
            |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
        if name.split('/').any(bad_part)
            || name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        {
            return Err(Error::new(format!("`{}` is not a branch name", shown(written)))
                .with_hint("name each branch in full, such as main or release/1.0"));
        }
        Ok(Self(name.into()))
    }
}

impl Value {
    fn new(value: OsString) -> Result<Self> {
        if value.as_encoded_bytes().contains(&0) {
            return Err(Error::new("a variable cannot hold a NUL byte").with_hint("remove it"));
        }
        Ok(Self(value))
    }
}

impl Layer {
    pub(crate) fn from_agent_lock(text: &str, name: &str) -> Result<Self> {
        let AgentLock { version, protect } = yaml::parse(text, name)?.ok_or_else(|| {
            Error::new(format!("{name}:1: the file is empty"))
                .with_hint("list the paths to protect, as in `protect: [.env]`, or remove the file")
        })?;
        Ok(Self { version, filesystem: Filesystem { protect, ..<_>::default() }, ..<_>::default() })
    }

    pub(crate) fn from_stell_yaml(text: &str, name: &str) -> Result<Self> {
        let layer: Self = yaml::parse(text, name)?.unwrap_or_default();
        misplaced(name, "projects", layer.projects.as_ref())?;
        misplaced(name, "contain_writes", layer.contain_writes.as_ref())?;
        Ok(layer)
    }

    pub(crate) fn from_config(text: &str, name: &str) -> Result<Self> {
        let layer: Self = yaml::parse(text, name)?.unwrap_or_default();
        misplaced(name, "contain_writes", layer.contain_writes.as_ref())?;
        for project in layer.projects.iter().flat_map(|projects| projects.value.values()) {
            misplaced(name, "projects", project.projects.as_ref())?;
        }
        Ok(layer)
    }

    pub(crate) fn from_flags(flags: &Flags) -> Result<Self> {
        let places =
            |paths: &[PathBuf]| paths.iter().cloned().map(Place::new).collect::<Result<_>>();
        let patterns =
            |texts: &[String]| texts.iter().map(|text| text.parse()).collect::<Result<_>>();
        let ports = |ports: &[u16]| {
            ports.iter().map(|port| parse_port(&port.to_string()).map(Port)).collect::<Result<_>>()
        };
        let mut env = Env::default();
        for (name, value) in &flags.env {
            match value {
                Some(value) => {
                    drop(env.set.insert(Variable::new(name)?, Value::new(value.clone())?))
                }
                None => env.pass.push(Variable::new(name)?),
            }
        }
        Ok(Self {
            preset: flags.preset,
            filesystem: Filesystem {
                read: places(&flags.read)?,
                write: places(&flags.write)?,
                sockets: places(&flags.sockets)?,
                protect: patterns(&flags.protect)?,
                hide: patterns(&flags.hide)?,
            },
            agent: flags.agent.clone(),
            git: GitKeys {
                protected_branches: (!flags.branches.is_empty())
                    .then(|| flags.branches.iter().cloned().map(Branch).collect()),
            },
            network: NetworkKeys {
                mode: flags.network,
                allow: flags.allow_hosts.iter().map(|host| host.parse()).collect::<Result<_>>()?,
                deny: Vec::new(),
                publish: ports(&flags.publish)?,
                host_ports: ports(&flags.host_ports)?,
            },
            env,
            syscalls: flags.syscalls,
            limits: LimitKeys {
                wall: flags.limits.wall.map(Time),
                processes: flags.limits.processes.map(Count),
                memory: flags.limits.memory.map(Size),
            },
            ..Self::default()
        })
    }
}

fn misplaced<T>(name: &str, key: &str, value: Option<&Spanned<T>>) -> Result<()> {
    let Some(value) = value else { return Ok(()) };
    let error = Error::new(format!("`{key}` does not belong here")).with_hint(
        "only your own config.yaml can hold `projects`, and beneath it `PATH: {contain_writes: false}`",
    );
    Err(yaml::at(name, value.referenced, &error))
}
