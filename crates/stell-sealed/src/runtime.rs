//! Builds a package's runtime from the host's CPython, and says how it is started.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use stell_base::text::{sha256, shown};
use stell_base::{Context, Error, Host, Result};
use stell_sandbox::sealed::{self, PACKAGE, RUNTIME};

use crate::package::MAIN;
use crate::{Files, Limits, Package};

/// The command of every job. Nothing of it is a package's or a caller's choice.
pub(crate) fn argv() -> Vec<String> {
    // In isolated mode a script's folder is not searched, and the package may have modules.
    let start = format!(
        "__import__('sys').path.append('{PACKAGE}');__file__='{PACKAGE}/{MAIN}';\
         exec(compile(__import__('_io').FileIO(__file__).readall(),__file__,'exec'))"
    );
    let words = format!(
        "{RUNTIME}/ld.so --library-path {RUNTIME}/lib {RUNTIME}/bin/python3 -I -S -B -X utf8 -c"
    );
    words.split(' ').map(Into::into).chain([start]).collect()
}

/// The digest of everything that this stell holds a job to.
pub(crate) fn profile_digest() -> String {
    let most = serde_json::json!({"argv": argv(), "limits": Limits::MOST});
    sha256(format!("{}{most}\n", sealed::description()))
}

/// The files of the runtime that `package` needs. The interpreter runs unconfined for this, so it
/// is never one from `project`, where a command could have put it.
pub(crate) fn build(package: &Package, host: &Host, project: &Path) -> Result<Files> {
    let is_safe = |folder: &PathBuf| {
        let within = |path: &Path| {
            host.resolve(path).real.starts_with(project) && !host.home.real.starts_with(project)
        };
        folder.is_absolute() && !within(folder) && !within(&folder.join("python3"))
    };
    let folders: Vec<PathBuf> =
        std::env::split_paths(host.var("PATH").unwrap_or_default()).filter(is_safe).collect();
    let python = folders
        .iter()
        .map(|folder| folder.join("python3"))
        .find(|path| path.is_file())
        .ok_or_else(|| {
            Error::new("there is no python3 on PATH, outside the project")
                .with_hint("install CPython 3.10 or later")
        })?;
    let mut child = Command::new(&python)
        .args(["-I", "-S", "-B", "-X", "utf8", "-c", include_str!("survey.py")])
        .env_clear()
        .envs(host.env.iter().filter(|(name, _)| {
            ["PYENV_", "ASDF_", "MISE_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        }))
        .env("HOME", &host.home.real)
        .env("PATH", std::env::join_paths(folders).unwrap_or_default())
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .on("run", &python)?;
    let sources = package.files.iter().filter(|(name, _)| name.ends_with(".py"));
    let sources: Vec<u8> =
        sources.flat_map(|(name, text)| [name.as_bytes(), b"\0", text, b"\0"].concat()).collect();
    // If it stops reading, it has failed and says why.
    let _ = child.stdin.take().map(|mut input| input.write_all(&sources));
    let done = child.wait_with_output().on("run", &python)?;
    unpack(&done.stdout).filter(|files| done.status.success() && !files.is_empty()).ok_or_else(|| {
        let said = String::from_utf8_lossy(&done.stderr);
        Error::new(format!("cannot build the runtime: {}", shown(said.lines().last().unwrap_or("python3 said nothing"))))
            .with_hint("a package needs only the standard library of the first python3 on PATH, which must be CPython 3.10 or later")
    })
}

fn unpack(mut rest: &[u8]) -> Option<Files> {
    let mut files = Files::new();
    while !rest.is_empty() {
        let (line, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
        let (size, name) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
        let content;
        (content, rest) = after.split_at_checked(size.parse().ok()?)?;
        name.split('/')
            .all(|part| !["", ".", ".."].contains(&part))
            .then(|| files.insert(name.into(), content.into()))?;
    }
    Some(files)
}
