//! Runs scripts where every host is a mock: see `internet.py`.

use std::os::unix::process::CommandExt;

use serde_json::Value;

use crate::world::{Ran, World, is_root};

/// What the mocks saw.
#[derive(Debug)]
pub struct Seen(String);

impl World {
    /// Runs `script` among the mocks, with `args` as `$1` and so on.
    pub fn online(&self, script: &str, args: &[&str]) -> (Ran, Seen) {
        let log = self.outside.join("internet.log");
        std::fs::write(&log, "").unwrap();
        let mut command = self.command("python3");
        if is_root() {
            command.uid(0).gid(0);
        }
        command.args(["-I", "-c", include_str!("internet.py"), &self.uid.to_string()]).arg(&log);
        let output =
            command.args(["probe", "session", "--", "sh", "-c", script, "sh"]).args(args).output();
        let ran = Ran::new(output.unwrap(), format!("as {}: {script} {args:?}", self.uid));
        (ran, Seen(std::fs::read_to_string(log).unwrap()))
    }

    /// Runs `script` under `stell run` with `flags`, among the mocks.
    pub fn online_inside(&self, flags: &str, script: &str) -> (Ran, Seen) {
        self.online(&format!("exec stell run {flags} -- sh -c \"$1\""), &[script])
    }

    pub fn configure(&self, config: &str) {
        self.write(self.home.join(".config/stell/config.yaml"), config);
    }

    /// The last run's events of one type.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.sh("stell show --json").ok().json()["events"].take();
        events.as_array().unwrap().iter().filter(|event| event["type"] == kind).cloned().collect()
    }
}

impl Seen {
    /// The rest of each line that starts with `kind`.
    pub fn all(&self, kind: &str) -> Vec<&str> {
        self.0.lines().filter_map(|line| line.strip_prefix(kind)?.strip_prefix(' ')).collect()
    }

    /// [`Seen::all`], sorted and each once.
    pub fn each(&self, kind: &str) -> Vec<&str> {
        self.all(kind).into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}
