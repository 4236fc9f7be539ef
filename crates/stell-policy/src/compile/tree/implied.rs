//! The grants that nobody has to ask for: toolchains, the folders on `PATH`, the files that the
//! user's git config names, and the program itself.

use std::path::{Path, PathBuf};

use stell_base::Host;
use stell_base::paths::{Resolved, read_bounded};
use stell_plan::Area;

use super::draft::Draft;
use crate::compile::inputs::Inputs;
use crate::compile::lowering::Lowering;
use crate::preset::{CATALOG, Toolchain};

pub(super) fn grant(inputs: &Inputs, backend: &dyn Lowering, draft: &mut Draft) {
    for (path, mut area) in candidates(inputs, backend) {
        let Some(place) = inputs.host.find(path) else { continue };
        if !inputs.is_harmless(&place.real) || draft.planted_link(&place).is_some() {
            continue;
        }
        if let Some(content) = without_tokens(&place) {
            area = draft.area_for(inputs.generate(content));
        }
        draft.add(place, area);
    }
}

/// What ordinary work may need. Most of it does not exist on any one host.
fn candidates(inputs: &Inputs, backend: &dyn Lowering) -> Vec<(PathBuf, Area)> {
    let host = inputs.host;
    let mut candidates = Vec::new();
    let mut readable = Vec::new();
    if let Some(program) = inputs.program.filter(|path| path.components().count() > 1) {
        let file = host.cwd.join(program);
        if file.is_file() {
            readable.push(file);
        }
    }
    // Without a private home, the rest is readable anyway.
    if inputs.has_private_home() {
        for toolchain in &CATALOG.toolchains {
            let Some(base) = folder_of(toolchain, host) else { continue };
            readable
                .extend(toolchain.read.iter().map(|part| base.join(part).components().collect()));
            candidates
                .extend(toolchain.cache.iter().map(|part| (base.join(part), backend.cache())));
        }
        let search_path: Vec<_> =
            std::env::split_paths(host.var("PATH").unwrap_or_default()).collect();
        if let Some(program) = inputs.program {
            add_program(host, program, &search_path, &mut readable);
        }
        for folder in &search_path {
            // The links in an npm prefix's `bin` lead here.
            if folder.starts_with(&host.home.real) && folder.ends_with("bin") {
                readable.push(folder.with_file_name("lib/node_modules"));
            }
        }
        readable.extend(search_path);
        readable.extend(inputs.user_git.referenced(host));
    }
    let absolute = readable.into_iter().filter(|path| path.is_absolute());
    candidates.extend(absolute.map(|path| (path, Area::Read)));
    candidates
}

/// Where `toolchain` is installed, if it is.
fn folder_of(toolchain: &Toolchain, host: &Host) -> Option<PathBuf> {
    let folder = match toolchain.env.and_then(|name| host.path_var(name)) {
        Some(named) => named.to_owned(),
        None => host.expand(toolchain.at?),
    };
    folder.exists().then_some(folder)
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
fn package_of(program: &Path) -> Option<PathBuf> {
    let tree = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let environment =
        program.ancestors().nth(2).filter(|folder| folder.join("pyvenv.cfg").exists());
    tree.or(environment).map(Into::into)
}

/// Cargo's config may hold registry tokens, in which case the command gets a copy without them.
fn without_tokens(place: &Resolved) -> Option<Vec<u8>> {
    let named = place.links.last().map_or(&place.real, |(link, _)| link);
    if !named.ends_with("config.toml") && !named.ends_with("config") {
        return None;
    }
    let text = read_bounded(&place.real, 1 << 20).ok()?;
    let text = String::from_utf8_lossy(&text);
    if !text.lines().any(sets_token) {
        return None;
    }
    let rest: String = text.split_inclusive('\n').filter(|line| !sets_token(line)).collect();
    Some(rest.into())
}

fn sets_token(line: &str) -> bool {
    line.match_indices("token")
        .any(|(at, word)| line[at + word.len()..].trim_start().starts_with('='))
}
