//! The folders that the built-in patterns do not look in, by name.

use std::ffi::OsStr;

const DEPENDENCY_FOLDERS: [&str; 8] = [
    "node_modules",
    "bower_components",
    "site-packages",
    "dist-packages",
    "__pycache__",
    ".venv",
    ".tox",
    ".nox",
];

const BUILD_FOLDERS: [&str; 11] = [
    "target",
    "build",
    "dist",
    "out",
    "venv",
    "env",
    ".env",
    ".cache",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
];

const BUILD_MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

const VENDORED_FOLDERS: [&str; 2] = ["vendor", "third_party"];

/// Whether a folder of this name holds dependencies. No built-in pattern looks in one.
pub fn is_dependency_folder(name: &OsStr) -> bool {
    DEPENDENCY_FOLDERS.iter().any(|known| name == *known)
}

/// Whether a folder of this name is usually build output. It is skipped if it holds a marker too.
pub fn is_build_folder(name: &OsStr) -> bool {
    BUILD_FOLDERS.iter().any(|known| name == *known)
}

/// The names of the files that mark a folder as build output.
pub fn build_markers() -> impl Iterator<Item = &'static str> {
    BUILD_MARKERS.into_iter()
}

/// Whether a file of this name marks its folder as build output.
#[inline]
pub fn is_build_marker(name: &OsStr) -> bool {
    BUILD_MARKERS.iter().any(|known| name == *known)
}

/// Whether a folder of this name holds others' source. Secret names are not looked for in one, but
/// repositories and settings are.
pub fn is_vendored_folder(name: &OsStr) -> bool {
    VENDORED_FOLDERS.iter().any(|known| name == *known)
}
