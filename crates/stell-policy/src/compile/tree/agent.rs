//! Gives an agent its own files. Its folders are private, and only what its profile lists leads to
//! the host, so a setting that nobody has thought of cannot be planted there either.

use std::path::{Path, PathBuf};

use stell_base::paths::{Resolved, bytes, resolve};
use stell_base::text::{sha256, shown};
use stell_plan::{AgentFiles, Area, Carried};

use super::add_ons;
use super::draft::Draft;
use crate::agent::{Entry, StateFolder};
use crate::compile::error::{CompileError, Unfit};
use crate::compile::inputs::{Inputs, Remarks};
use crate::compile::lowering::Lowering;

pub(super) fn grant(
    inputs: &Inputs,
    backend: &dyn Lowering,
    draft: &mut Draft,
    remarks: &mut Remarks,
) -> Result<AgentFiles, CompileError> {
    let Inputs { host, manifest, .. } = inputs;
    let mut files = AgentFiles::default();
    let Some(agent) = &manifest.agent else { return Ok(files) };
    let protects = manifest.switches.protect_host_run;

    let mut settings: Vec<PathBuf> =
        agent.profile.settings.iter().map(|place| host.expand(&place.0)).collect();
    for folder in &agent.profile.state {
        let top = folder.path(host);
        let path_of = |entry: &Entry| top.join(&entry.path);
        let is_writable = |path: &PathBuf| !manifest.contains_writes() || draft.is_granted(path);
        settings.extend(folder.settings.iter().flat_map(|entry| entry.paths_in(&top)));
        let made = folder.made_if_missing.iter().map(path_of);
        settings.extend(made.filter(|path| path.exists() || is_writable(path)));
        // Without a copy to stand in for it, a file that is not all harmless is a setting.
        let mixed = folder.carry.iter().filter(|carried| carried.harmless.is_some());
        settings.extend(mixed.map(|carried| path_of(&carried.file)).filter(is_writable));
        if protects {
            // These are not shown, but a wider grant would make them writable all the same.
            files.settings.extend(folder.unshown.iter().map(path_of).filter(is_writable));
        }
        if manifest.contains_writes() {
            grant_folder(inputs, backend, folder, draft, &mut files, remarks)?;
        }
    }

    for place in settings.iter().map(|path| host.resolve(path)) {
        if protects {
            files.settings.insert(place.real.clone());
            if let Some((link, _)) = place.links.last() {
                files.settings.insert(link.clone());
            }
        }
        if place.metadata.is_some()
            && inputs.is_harmless(&place.real)
            && draft.planted_link(&place).is_none()
        {
            draft.add(place, Area::Read);
        }
    }
    add_ons::grant(inputs, &settings, draft, &mut files, remarks);
    Ok(files)
}

/// What takes the place of one of the agent's folders.
struct Substitute {
    /// A private folder in stell's state.
    private: PathBuf,
    /// The path within that.
    within: PathBuf,
}

/// Makes `folder` private, but for the entries that are shared with the host or carried.
fn grant_folder(
    inputs: &Inputs,
    backend: &dyn Lowering,
    folder: &StateFolder,
    draft: &mut Draft,
    files: &mut AgentFiles,
    remarks: &mut Remarks,
) -> Result<(), CompileError> {
    let top = inputs.host.resolve(folder.path(inputs.host));
    if draft.is_granted(&top.real) {
        remarks.warn(format!(
            "all of {} is granted, so any key in it can be read, and only the settings that stell knows of are held",
            shown(&top.real)
        ));
        return Ok(());
    }
    let is_home = top.real == inputs.host.home.real;
    let Substitute { private, within } = substitute_for(inputs, backend, draft, &top.real)?;
    if !is_home && backend.has_namespaces() {
        check_writable(inputs, &top)?;
        if !inputs.has_private_home() {
            files.mount_points.push(top.real.clone());
        }
        draft.add(top.clone(), Area::Private(private.clone()));
    }

    for entry in &folder.write {
        let place = resolve(&top.real, &entry.path);
        check_writable(inputs, &place)?;
        if draft.planted_link(&place).is_some() {
            return Err(CompileError::UnfitAgentFolder {
                path: place.real,
                unfit: Unfit::BehindAgentLink,
            });
        }
        files.shared.insert(place.real.clone(), entry.is_folder);
        draft.add(place, Area::Write);
    }

    // In a read-only home there is no private folder around a copy, so each is mounted by itself.
    let mounted = is_home && !inputs.has_private_home();
    for carried in &folder.carry {
        let place = resolve(&top.real, &carried.file.path);
        let path = place.real.clone();
        let copy = within.join(&carried.file.path);
        if mounted {
            if place.metadata.is_none() {
                continue;
            }
            draft.add(place, Area::Private(private.join(&copy)));
        }
        files.carried.push(Carried {
            base: in_state(inputs, "carried", &private.join(&copy)),
            path,
            private: private.clone(),
            copy,
            mounted,
            harmless: carried.harmless.clone(),
            unreported: carried.unreported.clone(),
            keys: carried.keys.values().cloned().collect(),
            known_keys: Vec::new(),
        });
    }
    Ok(())
}

/// With mounts, each folder but home itself gets a private one of its own. Without, it can only be
/// a part of the private home.
fn substitute_for(
    inputs: &Inputs,
    backend: &dyn Lowering,
    draft: &Draft,
    folder: &Path,
) -> Result<Substitute, CompileError> {
    let home = &inputs.host.home.real;
    if let Some((_, stored)) = draft.areas.home()
        && let Ok(relative) = folder.strip_prefix(home)
        && (folder == home || !backend.has_namespaces())
    {
        Ok(Substitute { private: stored.to_owned(), within: relative.to_owned() })
    } else if backend.has_namespaces() {
        Ok(Substitute { private: in_state(inputs, "agent", folder), within: PathBuf::new() })
    } else {
        Err(CompileError::UnfitAgentFolder {
            path: folder.to_owned(),
            unfit: Unfit::OutsidePrivateHome,
        })
    }
}

fn check_writable(inputs: &Inputs, place: &Resolved) -> Result<(), CompileError> {
    let checked = inputs.check_writable(&place.real, place);
    checked.map_err(|unfit| CompileError::UnfitAgentFolder { path: place.real.clone(), unfit })
}

/// The entry for `path` in the state's folder of this `name`.
fn in_state(inputs: &Inputs, name: &str, path: &Path) -> PathBuf {
    inputs.state_folder.join(name).join(&sha256(bytes(path))[..32])
}
