//! Finds the project and reads every layer of its policy.

use std::path::{Path, PathBuf};

use serde_json::Value;
use stell_base::paths::resolve;
use stell_base::text::{canonical, sha256, shown};
use stell_base::{Error, Host, Result, state, yaml};
use stell_plan::{Network, Origin};

use crate::baseline::Baseline;
use crate::layer::Layer;
use crate::{Agent, Flags, Grant, Manifest, trust};

/// The project's full policy file.
pub const STELL_YAML: &str = "stell.yaml";
/// The project's list of protected paths, in Ralon's format.
pub const AGENT_LOCK: &str = "agent.lock";

/// A project and its merged policy.
#[derive(Debug, Clone)]
pub struct Policy {
    /// The user who runs it.
    pub host: Host,
    /// The project's folder, links resolved.
    pub root: PathBuf,
    /// The policy files in the root.
    pub files: Vec<&'static str>,
    /// The layers, merged.
    pub manifest: Manifest,
    /// What `stell.yaml` grants beyond the user's own policy.
    pub grants: Vec<String>,
    /// Whether the user has accepted those grants, or there are none.
    pub trusted: bool,
    /// Rules that were read but not taken as written.
    pub warnings: Vec<String>,
    /// The SHA-256 of `stell.yaml`, or nothing if there is none.
    pub(crate) file_digest: String,
}

/// The nearest folder from `start` upward with a policy file, else with `.git`, else `start`.
pub fn project_root(cwd: &Path, start: &Path) -> Result<PathBuf> {
    let start = resolve(cwd, start);
    if !start.metadata.is_some_and(|found| found.is_dir()) {
        return Err(Error::new(format!("{} is not a folder", shown(&start.real)))
            .with_hint("name the project's folder with --dir"));
    }
    let nearest = |names: &[&str]| {
        let holds = |folder: &Path, name| folder.join(name).symlink_metadata().is_ok();
        start.real.ancestors().find(|folder| names.iter().any(|name| holds(folder, name)))
    };
    let root = nearest(&[STELL_YAML, AGENT_LOCK]).or_else(|| nearest(&[".git"]));
    Ok(root.unwrap_or(&start.real).to_owned())
}

impl Policy {
    /// Reads the policy of the project around `start`.
    pub fn load(host: Host, start: &Path, flags: &Flags) -> Result<Self> {
        let root = project_root(&host.cwd, start)?;
        let mut layers = user_layers(&host, &root)?;
        let (program, after_config) = (flags.program.as_deref(), layers.len());
        let (asked_for, flags) = (flags, (Origin::Flag, Layer::from_flags(flags)?));
        let (mut files, mut grants, mut file_digest) = (Vec::new(), Vec::new(), String::new());

        if let Some(text) = yaml::read(&root.join(STELL_YAML), STELL_YAML)? {
            let layer = Layer::from_stell_yaml(&text, STELL_YAML)?;
            let own = [&layers[..], std::slice::from_ref(&flags)].concat();
            let own = Manifest::merge(&own, &host, &root, &mut Vec::new());
            grants = trust::grants(&layer, &own, &host, &root);
            file_digest = sha256(&text);
            files.push(STELL_YAML);
            layers.push((Origin::Project(STELL_YAML), layer));
        }
        if let Some(text) = yaml::read(&root.join(AGENT_LOCK), AGENT_LOCK)? {
            files.push(AGENT_LOCK);
            layers.push((Origin::Project(AGENT_LOCK), Layer::from_agent_lock(&text, AGENT_LOCK)?));
        }
        layers.push(flags);
        grants.extend(trust::escape(&host, &root, &files));

        let mut warnings = Vec::new();
        let asked = layers.iter().rev().find_map(|(_, layer)| layer.agent.as_deref());
        let agent = Agent::choose(&host, asked, program)?;
        layers.splice(
            after_config..after_config,
            agent.iter().map(|it| (Origin::Agent, it.layer(&host))),
        );
        let mut manifest = Manifest::merge(&layers, &host, &root, &mut warnings);
        manifest.check_widen(&host, &root)?;
        let mut grant =
            if asked_for.yolo { manifest.widen.clone() } else { asked_for.grant.clone() };
        if grant != Grant::default() {
            // A list of hosts would narrow a network that is open, and `--net none` stands.
            let is_settled = manifest.network == Network::Open && !asked_for.offline
                || asked_for.network == Some(Network::None);
            grant.hosts.retain(|_| !is_settled);
            let mut wider = Flags::default();
            grant.give(&mut wider);
            layers.push((Origin::Flag, Layer::from_flags(&wider)?));
            manifest = Manifest::merge(&layers, &host, &root, &mut Vec::new());
        } else if asked_for.yolo {
            warnings.push("--yolo adds nothing, as the policy has no `widen`".into());
        }
        if asked_for.offline {
            manifest.go_offline(&grant.hosts);
        }
        (manifest.agent, manifest.is_widened) = (agent, asked_for.yolo);
        let folder = state::project_folder(&host, &root);
        let trusted = grants.is_empty() || trust::is_trusted(&folder, &file_digest)?;
        Ok(Self { host, root, files, manifest, grants, trusted, warnings, file_digest })
    }

    /// The folder that holds what stell keeps about this project.
    pub fn state_folder(&self) -> PathBuf {
        state::project_folder(&self.host, &self.root)
    }

    /// The resolved manifest as JSON.
    pub fn manifest_json(&self) -> Value {
        self.manifest.to_json(&self.root)
    }

    /// The digest of [`Policy::manifest_json`].
    pub fn manifest_digest(&self) -> String {
        sha256(canonical(&self.manifest_json()))
    }

    /// Fails, listing the grants, unless the policy may be used.
    pub fn require_trust(&self) -> Result<()> {
        if self.trusted {
            return Ok(());
        }
        let grants = self.grants.join("\n  ");
        Err(Error::new(format!("this project's policy grants more than your own:\n  {grants}"))
            .with_hint("if you agree with these, run `stell trust`"))
    }

    /// Records that the policy file `name` in the root is the user's own work.
    pub fn accept_file(&self, name: &str) -> Result<()> {
        let mut baseline = Baseline::load(self)?;
        if baseline.is_fresh() {
            return Ok(());
        }
        baseline.accept(&self.root, &self.root.join(name));
        state::create(&self.host, &self.state_folder())?;
        baseline.store(&self.state_folder())
    }
}

/// The user's config, and then its entries for this project.
fn user_layers(host: &Host, root: &Path) -> Result<Vec<(Origin, Layer)>> {
    let file = host.config_file();
    let name = shown(&file);
    let Some(text) = yaml::read(&file, &name)? else { return Ok(Vec::new()) };
    let mut config = Layer::from_config(&text, &name)?;
    let projects = config.projects.take();
    let mut layers = vec![(Origin::Config, config)];
    let Some(projects) = projects else { return Ok(layers) };
    for (place, layer) in projects.value {
        if !host.expand(&place.0).is_absolute() {
            let error = Error::new(format!("the project `{}` is a relative path", shown(&place.0)))
                .with_hint("name it by its absolute path, or one that starts with ~/");
            return Err(yaml::at(&name, projects.referenced, &error));
        }
        if host.resolve(&place.0).real == root {
            layers.push((Origin::Config, layer));
        }
    }
    Ok(layers)
}
