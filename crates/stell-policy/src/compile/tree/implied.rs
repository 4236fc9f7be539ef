//! The grants that nobody has to ask for: the folders on `PATH`, the files that the
//! user's git config names, and the program itself.

use std::path::{Path, PathBuf};

use stell_base::Host;
use stell_plan::Area;

use super::draft::Draft;
use crate::compile::inputs::Inputs;

pub(super) fn grant(inputs: &Inputs, draft: &mut Draft) {
    for place in candidates(inputs).into_iter().filter_map(|path| inputs.host.find(path)) {
        if inputs.is_harmless(&place.real) && draft.planted_link(&place).is_none() {
            draft.add(place, Area::Read);
        }
    }
}

/// What ordinary work may need.
fn candidates(inputs: &Inputs) -> Vec<PathBuf> {
    let host = inputs.host;

    let mut readable = Vec::new();
    if let Some(program) = inputs.program.filter(|path| path.components().count() > 1) {
        let file = host.cwd.join(program);
        if file.is_file() {
            readable.push(file);
        }
    }
    // Without a private home, the rest is readable anyway.
    if inputs.has_private_home() {
        let search_path = &inputs.search_path.folders;
        if let Some(program) = inputs.program {
            add_program(host, program, search_path, &mut readable);
        }
        for folder in search_path {
            // The links in an npm prefix's `bin` lead here.
            if folder.starts_with(&host.home.real) && folder.ends_with("bin") {
                readable.push(folder.with_file_name("lib/node_modules"));
            }
        }
        readable.extend_from_slice(search_path);
        readable.extend(inputs.user_git.referenced(host));
    }
    readable.retain(|path| path.is_absolute());
    readable
}

/// Adds the file that a bare `program` stands for, and the package that the program is a part of.
fn add_program(host: &Host, program: &Path, search_path: &[PathBuf], readable: &mut Vec<PathBuf>) {
    if program.components().count() == 1
        && let Some(file) =
            search_path.iter().map(|dir| dir.join(program)).find(|file| file.is_file())
    {
        readable.push(file);
    }
    let files = readable.iter().filter(|path| path.file_name() == program.file_name());
    let packages: Vec<_> = files.filter_map(|path| package_of(&host.resolve(path).real)).collect();
    readable.extend(packages);
}

/// The npm tree or the virtual environment that `program` is a part of.
pub(super) fn package_of(program: &Path) -> Option<PathBuf> {
    let tree = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let environment =
        program.ancestors().nth(2).filter(|folder| folder.join("pyvenv.cfg").exists());
    tree.or(environment).map(Into::into)
}
