//! The grants that nobody has to ask for.

use std::path::{Path, PathBuf};

use stell_base::paths::{Resolved, read_bounded};
use stell_plan::Area;

use super::Compiler;
use crate::preset::CATALOG;

impl Compiler<'_> {
    /// What ordinary work needs to read though nobody named it: toolchains, the folders on
    /// `PATH`, the files that the user's git config names, and the program itself.
    pub(super) fn implied(&self) -> Vec<(PathBuf, Area)> {
        let host = &self.policy.host;
        let program = self.target.program.iter().filter(|path| path.components().count() > 1);
        let mut readable: Vec<PathBuf> =
            program.map(|path| host.cwd.join(path)).filter(|path| path.is_file()).collect();
        let mut implied = Vec::new();
        if self.has_private_home() {
            for toolchain in &CATALOG.toolchains {
                let named = toolchain.env.and_then(|name| host.path_var(name));
                let base = named.map(Path::to_owned).or_else(|| Some(host.expand(toolchain.at?)));
                let Some(base) = base.filter(|base| base.exists()) else { continue };
                readable.extend(
                    toolchain.read.iter().map(|part| base.join(part).components().collect()),
                );
                let cache = if self.plan.mounts() { Area::Cache } else { Area::Read };
                implied.extend(toolchain.cache.iter().map(|part| (base.join(part), cache.clone())));
            }
            let path: Vec<_> =
                std::env::split_paths(host.var("PATH").unwrap_or_default()).collect();
            let bare = self.target.program.iter().filter(|path| path.components().count() == 1);
            readable.extend(bare.filter_map(|name| {
                path.iter().map(|dir| dir.join(name)).find(|file| file.is_file())
            }));
            let programs = readable.iter().filter(|path| {
                Some(path.file_name()) == self.target.program.as_ref().map(|it| it.file_name())
            });
            let packages: Vec<_> =
                programs.filter_map(|path| package_of(&host.resolve(path).real)).collect();
            readable.extend(packages);
            // The links in an npm prefix's `bin` lead here.
            let prefixes =
                path.iter().filter(|dir| dir.starts_with(&host.home.real) && dir.ends_with("bin"));
            readable.extend(prefixes.map(|dir| dir.with_file_name("lib/node_modules")));
            readable.extend(path);
            readable.extend(self.user_git.referenced(host));
        }
        implied.extend(
            readable.into_iter().filter(|path| path.is_absolute()).map(|path| (path, Area::Read)),
        );
        implied
    }

    /// Cargo's config may hold registry tokens, in which case the command gets a copy without them.
    pub(super) fn without_tokens(&mut self, place: &Resolved) -> Option<Area> {
        let named = place.links.last().map_or(&place.real, |(link, _)| link);
        let is_config = named.ends_with("config.toml") || named.ends_with("config");
        let text = read_bounded(is_config.then_some(&place.real)?, 1 << 20).ok()?;
        let text = String::from_utf8_lossy(&text);
        let has_token = |line: &&str| {
            line.match_indices("token").any(|(at, _)| line[at + 5..].trim_start().starts_with('='))
        };
        text.lines().find(has_token)?;
        let kept: String = text.split_inclusive('\n').filter(|line| !has_token(line)).collect();
        Some(Area::Generated(self.generate(kept.into())))
    }

    /// Whether `real` may be shown without the user having named it.
    pub(super) fn is_harmless(&self, real: &Path, temp: &[PathBuf]) -> bool {
        let host = &self.policy.host;
        self.check_readable(real, temp).is_ok()
            && !host.home.real.starts_with(real)
            && !real.starts_with("/dev")
            && !CATALOG.is_secret_path(&host.home.real, real)
    }
}

/// The npm tree or the virtual environment that `program` is a part of.
fn package_of(program: &Path) -> Option<PathBuf> {
    let tree = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let environment =
        program.ancestors().nth(2).filter(|folder| folder.join("pyvenv.cfg").exists());
    tree.or(environment).map(Into::into)
}
