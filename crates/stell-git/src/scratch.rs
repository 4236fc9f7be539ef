//! Repositories for tests, made and inspected by real git.

use std::path::PathBuf;
use std::process::Command;

pub struct Scratch {
    _folder: tempfile::TempDir,
    pub top: PathBuf,
    pub git_dir: PathBuf,
}

impl Scratch {
    /// Runs `git init` with `options`, on the branch `main`.
    pub fn init(options: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let scratch = Self { _folder: folder, git_dir: top.join(".git"), top };
        scratch.sh(&format!("git init -q -b main {options}"));
        scratch
    }

    /// Runs a script that must succeed, and returns its output.
    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.top).env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "T");
            shell.env(format!("GIT_{role}_EMAIL"), "t@example.com");
        }
        let out = shell.output().unwrap();
        assert!(out.status.success(), "{script}: {}", String::from_utf8_lossy(&out.stderr));
        String::from_utf8(out.stdout).unwrap().trim_end().to_owned()
    }
}
