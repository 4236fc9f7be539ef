//! Interactive use, on a real pseudo-terminal under a real job-control shell.

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::Child;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::world::{World, eventually, for_each_backend, for_each_user};

/// A new terminal that belongs to `uid`: its master, and the path of its other end.
pub fn open_pty(uid: u32) -> (File, PathBuf) {
    let master =
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&master).unwrap();
    rustix::io::ioctl_fionbio(&master, true).unwrap();
    let path = PathBuf::from(pty::ptsname(&master, []).unwrap().into_string().unwrap());
    std::os::unix::fs::chown(&path, Some(uid), None).unwrap();
    (master.into(), path)
}

pub struct Terminal {
    master: File,
    shell: Child,
    unread: String,
}

impl Terminal {
    /// An interactive bash, whose prompt is `outer> `.
    pub fn new(world: &World) -> Self {
        let (master, path) = open_pty(world.uid);
        let end = || {
            rustix::fs::open(&path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())
                .unwrap()
        };
        let mut shell = world.shell("PS1='outer> ' exec bash --norc --noediting -i");
        let shell = shell.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let mut terminal = Self { master, shell, unread: String::new() };
        terminal.expect("outer> ");
        terminal
    }

    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Reads up to `text`, and returns what came before it.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> String {
        let mut waited = 0;
        eventually(&format!("the terminal shows {text:?}"), || {
            let mut buffer = [0; 4096];
            let length = self.master.read(&mut buffer).unwrap_or(0);
            self.unread += &String::from_utf8_lossy(&buffer[..length]);
            waited += 1;
            if waited == 2000 {
                eprintln!("the terminal shows {:?}", self.unread);
            }
            self.unread.contains(text)
        });
        let before: String = self.unread.drain(..self.unread.find(text).unwrap()).collect();
        self.unread.drain(..text.len());
        before
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.read_until(text);
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
    }
}

/// Draws with curses, follows resizes, and like an editor suspends itself on a key.
const FULL_SCREEN: &str = r#"
import curses, os, signal
def main(screen):
    curses.raw()
    while True:
        screen.clear(); screen.addstr(0, 0, "size=%dx%d" % screen.getmaxyx()); screen.refresh()
        key = screen.getch()
        if key == 26: os.kill(0, signal.SIGTSTP)
        if key == ord("q"): return
curses.wrapper(main)
"#;

#[test]
fn an_interactive_shell_has_job_control() {
    for_each_backend(|world, _| {
        let mut terminal = Terminal::new(world);
        for shell in ["bash --norc --noediting", "sh"] {
            terminal.send(&format!("$RUN --env PS1='in''ner> ' -- {shell} -i\n")).expect("inner> ");
            terminal.send("tty > /dev/null && echo a''tty\n").expect("atty").expect("inner> ");
            terminal
                .send("cat\nping\n")
                .expect("ping")
                .expect("ping")
                .send("\x1a")
                .expect("Stopped")
                .expect("inner> ");
            terminal
                .send("fg\npong\n")
                .expect("pong")
                .expect("pong")
                .send("\x03")
                .expect("inner> ");
            assert!(!terminal.send("exit 5\n").read_until("outer> ").contains("process group"));
            terminal.send("echo code=$?\n").expect("code=5");
        }
    });
}

#[test]
fn ctrl_c_ctrl_z_and_fg_act_on_the_job() {
    for_each_backend(|world, _| {
        let mut terminal = Terminal::new(world);
        // As a job of its own, in a pipeline, and in a script.
        for job in [
            "$RUN -- sed -u s/i/o/",
            "$RUN -- sed -u s/i/o/ | cat",
            "sh -c '$RUN -- sed -u s/i/o/; true'",
        ] {
            terminal.send(&format!("{job}\nping1\n")).expect("pong1");
            terminal.send("\x1a").expect("Stopped").expect("outer> ");
            eventually("stell has stopped too", || {
                let stopped = |pid: &rustix::process::Pid| {
                    world.read(format!("/proc/{pid}/stat")).contains("(stell) T")
                };
                let ours = |pid: &rustix::process::Pid| {
                    std::fs::read_link(format!("/proc/{pid}/cwd"))
                        .is_ok_and(|cwd| cwd == world.project)
                };
                crate::world::processes_with("s/i/o/").iter().any(|pid| ours(pid) && stopped(pid))
            });
            terminal.send("fg\nping2\n").expect("pong2");
            terminal.send("\x03").expect("outer> ").send("echo code=$?\n").expect("code=130");
        }
        terminal
            .send("$RUN -- sed -u s/i/o/ & wait $!\n")
            .expect("Stopped")
            .send("fg\nping3\n")
            .expect("pong3");
        terminal.send("\x04").expect("outer> ");
    });
}

#[test]
fn a_full_screen_program_resizes_and_suspends() {
    for_each_backend(|world, _| {
        world.write("editor", FULL_SCREEN);
        let mut terminal = Terminal::new(world);
        let resize = |terminal: &Terminal, ws_row, ws_col| {
            tcsetwinsize(&terminal.master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })
                .unwrap();
        };
        resize(&terminal, 24, 80);
        terminal.send("$RUN -- python3 editor\n").expect("size=24x80");
        resize(&terminal, 30, 100);
        terminal.send(" ").expect("size=30x100").send("\x1a").expect("Stopped").expect("outer> ");
        terminal.send("fg\n").expect("size=30x100").send("q").expect("outer> ");
        terminal.send("echo code=$?\n").expect("code=0");
    });
}

#[test]
fn a_script_gets_its_terminal_back_as_it_was() {
    for_each_user(|world| {
        world.write("script", "stell run -- bash --norc -ic true\nstell run --timeout 0.2 -- sh -c 'stty raw; sleep 9'\nstty -a; read x; echo got-$x");
        let mut terminal = Terminal::new(world);
        terminal.send("sh script\n").expect(" icanon").send("it\n").expect("got-it");
    });
}

#[test]
fn nothing_can_be_typed_into_the_terminal() {
    for_each_backend(|world, _| {
        let mut terminal = Terminal::new(world);
        let inject = format!("probe call {} 0 0x5412 @", libc::SYS_ioctl);
        let shown =
            terminal.send(&format!("$RUN -- {inject}\n")).expect("@\r\n").read_until("outer> ");
        assert!(shown.ends_with("1\r\n") && !shown.contains('@'), "{shown:?}");
        // A kernel that has turned this off for everyone answers EIO instead.
        let control = terminal.send(&format!("{inject}\n")).expect("@\r\n").read_until("outer> ");
        assert!(control.contains('@') || control == "5\r\n", "{control:?}");
    });
}

#[test]
fn trust_asks_on_a_terminal() {
    for_each_user(|world| {
        world.write("stell.yaml", "network: {mode: open}");
        let mut terminal = Terminal::new(world);
        for (answer, code) in [("n", "code=125"), ("y", "code=0")] {
            terminal
                .send("stell trust; stell run -- true; echo code=$?\n")
                .expect("network.mode: open")
                .expect("[y/N]");
            terminal.send(&format!("{answer}\n")).expect(code);
        }
    });
}
