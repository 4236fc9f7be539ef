//! The presets and their lists, which are data files built into the binary.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::pattern::Name;
use crate::{Network, Preset, yaml};

/// What a preset turns on. `presets/catalog.yaml` says what each switch covers.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Switches {
    pub contain_writes: bool,
    pub confine_reads: bool,
    pub confine_sockets: bool,
    pub filter_env: bool,
    pub network: Network,
    #[serde(default)]
    pub protect_host_run: bool,
    #[serde(default)]
    pub hide_secrets: bool,
}

impl Preset {
    pub(crate) fn switches(self) -> Switches {
        built_in(match self {
            Self::Lock => include_str!("../presets/lock.yaml"),
            Self::Writes => include_str!("../presets/writes.yaml"),
            Self::Standard => include_str!("../presets/standard.yaml"),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Catalog {
    pub system: Vec<String>,
    pub toolchains: Vec<Toolchain>,
    pub host_run: Vec<String>,
    pub secret_names: Vec<String>,
    pub secret_paths: Vec<String>,
    pub dependency_folders: Names,
    pub build_folders: Names,
    pub build_markers: Names,
    pub daemon_sockets: Vec<String>,
    pub env_pass: Names,
    env_sensitive: Names,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Toolchain {
    pub env: Option<String>,
    pub at: Option<String>,
    pub read: Vec<String>,
    pub cache: Vec<String>,
}

pub(crate) static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| built_in(include_str!("../presets/catalog.yaml")));

impl Catalog {
    /// Whether `real` is at or beneath a well-known place for credentials.
    pub(crate) fn is_secret_path(&self, home: &Path, real: &Path) -> bool {
        let in_home = real.strip_prefix(home).map(|rest| Path::new("~").join(rest));
        self.secret_paths
            .iter()
            .any(|secret| in_home.as_deref().unwrap_or(real).starts_with(secret))
    }

    /// Whether a variable may carry a credential, or change what programs load or where they connect.
    pub(crate) fn is_sensitive(&self, variable: impl AsRef<OsStr>) -> bool {
        self.env_sensitive.contains(variable.as_ref().to_ascii_uppercase())
    }
}

/// A list of names, each of which may hold a `*`.
#[derive(Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct Names(Vec<Name>);

impl Names {
    pub(crate) fn contains(&self, name: impl AsRef<OsStr>) -> bool {
        self.0.iter().any(|glob| glob.matches(name.as_ref()))
    }
}

impl TryFrom<Vec<String>> for Names {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        names.iter().map(|name| Name::new(name)).collect::<Result<_, _>>().map(Self)
    }
}

fn built_in<T: DeserializeOwned>(text: &str) -> T {
    yaml::parse(text, "preset").expect("a built-in preset parses").expect("and is not empty")
}
