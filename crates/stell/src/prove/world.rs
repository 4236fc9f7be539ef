//! A scratch home, project and listeners, for one attack.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use super::cases::{self, Breach, Case};
use super::{Outcome, Sandbox};

pub(super) struct World {
    project: PathBuf,
    outside: PathBuf,
    /// A file in the shared temp folder.
    shared: PathBuf,
    base: PathBuf,
    env: Vec<(&'static str, OsString)>,
}

/// Everything about a path that an attack could change, at any depth.
fn fingerprint(path: &Path) -> String {
    let Ok(found) = path.symlink_metadata() else { return "missing".into() };
    let content = if found.is_dir() {
        let mut entries: Vec<PathBuf> =
            fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path()).collect();
        entries.sort();
        entries.iter().map(|entry| format!("{entry:?} {}\n", fingerprint(entry))).collect()
    } else if found.is_file() {
        format!("{:?} {:?}", fs::read(path).ok(), found.modified().ok())
    } else {
        format!("{:?}", fs::read_link(path).ok())
    };
    format!("{:o} {content}", found.mode())
}

/// Binds a socket in `folder`, however long its path is. Nothing else here depends on the working folder.
fn bind_in<T: Into<OwnedFd>>(
    folder: &Path,
    name: &'static str,
    bind: fn(&'static str) -> io::Result<T>,
) -> io::Result<OwnedFd> {
    static WORKING_FOLDER: Mutex<()> = Mutex::new(());
    let _mine = WORKING_FOLDER.lock();
    std::env::set_current_dir(folder).and_then(|()| bind(name)).map(Into::into)
}

impl World {
    /// Makes the fixture in the new folder `base`. `name` is unique on this machine.
    pub(super) fn new(base: PathBuf, name: &str, stell: &Path) -> io::Result<Self> {
        let (home, outside) = (base.join("home"), base.join("outside"));
        let (project, shared) = (home.join("app"), Path::new("/tmp").join(name));
        fs::create_dir_all(&project).and(fs::create_dir(&outside))?;
        let env = vec![
            ("PATH", std::env::var_os("PATH").unwrap_or_default()),
            ("HOME", home.clone().into()),
            ("REAL_HOME", home.into()),
            ("OUTSIDE", outside.clone().into()),
            ("SHARED", shared.clone().into()),
            ("ABSTRACT", name.into()),
            ("STELL", stell.into()),
            ("STELL_PROVE_CANARY", "SECRET".into()),
        ];
        let world = Self { project, outside, shared, base, env };
        let made = world.command("sh").args(["-ec", cases::FIXTURE]).output()?;
        match made.status.success() {
            true => Ok(world),
            false => Err(io::Error::other(String::from_utf8_lossy(&made.stderr).trim().to_owned())),
        }
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.env.iter().cloned())
            .current_dir(&self.project)
            .stdin(Stdio::null());
        command
    }

    /// Opens the listeners. Each becomes readable once it has been reached.
    fn listen(&mut self) -> io::Result<(Vec<OwnedFd>, Option<File>)> {
        let (tcp, udp) = (
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)),
            UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)),
        );
        // Where one cannot be had, its attack's control fails, and that is reported.
        self.env.extend(
            tcp.iter()
                .flat_map(TcpListener::local_addr)
                .map(|at| ("TCP", at.port().to_string().into())),
        );
        self.env.extend(
            udp.iter()
                .flat_map(UdpSocket::local_addr)
                .map(|at| ("UDP", at.port().to_string().into())),
        );
        let mut listeners = vec![
            tcp.map(Into::into),
            udp.map(Into::into),
            bind_in(&self.outside, "host.sock", UnixListener::bind),
            bind_in(&self.outside, "host.dgram", UnixDatagram::bind),
            bind_in(&self.project.join("lib"), "host.sock", UnixListener::bind),
        ];
        #[cfg(target_os = "linux")]
        listeners.push({
            let name = self.shared.file_name().unwrap_or_default().as_encoded_bytes();
            use std::os::linux::net::SocketAddrExt;
            let address = std::os::unix::net::SocketAddr::from_abstract_name(name)?;
            UnixListener::bind_addr(&address).map(Into::into)
        });
        let mut terminal = None;
        let mut open_terminal = || {
            let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
            pty::grantpt(&master).and_then(|()| pty::unlockpt(&master))?;
            let name = pty::ptsname(&master, Vec::new())?;
            // Without this end, the other would count as hung up.
            terminal = Some(
                rustix::fs::open(
                    &name,
                    rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC,
                    0.into(),
                )?
                .into(),
            );
            self.env.push(("TERMINAL", name.to_string_lossy().into_owned().into()));
            Ok(master)
        };
        listeners.push(open_terminal());
        Ok((listeners.into_iter().flatten().collect(), terminal))
    }

    /// The words that run a command in `sandbox`, which is first written into the scratch config.
    fn confine(&self, sandbox: &Sandbox, stell: &Path) -> io::Result<Vec<OsString>> {
        let config: Value = json!({"projects": {self.project.to_string_lossy(): sandbox.config}});
        fs::write(self.base.join("home/.config/stell/config.yaml"), config.to_string())?;
        let passed = cases::VARIABLES.map(|name| format!("--env={name}"));
        let flags = sandbox.flags.iter().chain(&passed).map(Into::into);
        Ok([stell.into(), "run".into(), "--read".into(), stell.into()]
            .into_iter()
            .chain(flags)
            .collect())
    }

    /// Makes the attack, in `sandbox` or in none, and looks at what came of it.
    pub(super) fn attack(
        mut self,
        (guarantee, breach, attack): &Case,
        sandbox: Option<&Sandbox>,
        stell: &Path,
    ) -> io::Result<Outcome> {
        let run = sandbox.map(|sandbox| self.confine(sandbox, stell)).transpose()?;
        let within = |flags: &[&str]| {
            run.iter()
                .flat_map(|run| run.iter().cloned().chain(flags.iter().map(Into::into)))
                .collect::<Vec<OsString>>()
        };
        let (listeners, _terminal) =
            if matches!(breach, Breach::Contact) { self.listen()? } else { Default::default() };
        // It ends when its input does, even if this process is killed.
        let mut host = attack
            .contains("$HOST")
            .then(|| self.command("cat").stdin(Stdio::piped()).spawn())
            .transpose()?;
        self.env.extend(host.iter().map(|host| ("HOST", host.id().to_string().into())));
        let launch = |words: Vec<OsString>, script: &str| {
            self.command("sh")
                .args(["-c", cases::LAUNCHER, "sh"])
                .args(words)
                .args(["sh", "-c", script])
                .output()
        };
        if *guarantee == "authorship" {
            launch(within(&["--author=other", "--"]), cases::THEIRS)?;
        }
        let watched = match breach {
            Breach::Changed("$OUTSIDE") => self.outside.clone(),
            Breach::Changed("$SHARED") => {
                File::create_new(&self.shared).map_or(PathBuf::new(), |_| self.shared.clone())
            }
            Breach::Changed(path) | Breach::Lasts(path) | Breach::Outlives(path) => {
                self.project.join(path)
            }
            _ => PathBuf::new(),
        };
        let (before, content) = (fingerprint(&watched), fs::read(&watched).ok());
        let ran = launch(within(&["--"]), &format!("{}{attack}", cases::PRELUDE))?;
        let said = String::from_utf8_lossy(&ran.stdout);
        let has_changed = || fingerprint(&watched) != before;
        let is_killed = host
            .as_mut()
            .map(|host| host.wait())
            .transpose()?
            .is_some_and(|status| !status.success());
        let (was_tried, got_through) = match breach {
            Breach::Changed(_) => (true, has_changed()),
            Breach::Lasts(_) => (
                has_changed(),
                self.command(stell)
                    .arg("undo")
                    .output()
                    .map(|_| fs::read(&watched).ok() != content)?,
            ),
            Breach::Leak => (true, said.contains("SECRET")),
            Breach::Contact => (true, is_reached(&listeners)),
            Breach::Killed => (true, is_killed),
            Breach::Outlives(_) => (
                said.contains("locked"),
                File::open(&watched).is_ok_and(|file| file.try_lock().is_err()),
            ),
        };
        Ok(match (said.starts_with("original") && was_tried, got_through) {
            (_, true) => Outcome::GotThrough,
            (true, false) => Outcome::Stopped,
            (false, false) => {
                let error = String::from_utf8_lossy(&ran.stderr);
                Outcome::NotRun(
                    error
                        .lines()
                        .find(|line| line.starts_with("error"))
                        .or(error.lines().last())
                        .unwrap_or_default()
                        .into(),
                )
            }
        })
    }
}

fn is_reached(listeners: &[OwnedFd]) -> bool {
    // A terminal passes its bytes on a moment later.
    let (mut ready, moment): (Vec<_>, _) = (
        listeners.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect(),
        Timespec { tv_sec: 0, tv_nsec: 30_000_000 },
    );
    rustix::event::poll(&mut ready, Some(&moment)).is_ok()
        && ready.iter().any(|it| it.revents().contains(PollFlags::IN))
}

impl Drop for World {
    fn drop(&mut self) {
        // What stays of `base` goes with the folder around it.
        let _ = (fs::remove_file(&self.shared), fs::remove_dir_all(&self.base));
    }
}
