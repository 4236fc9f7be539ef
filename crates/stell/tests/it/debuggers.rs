//! Debuggers work on the command's own processes, and on no others.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::world::{World, for_each_backend, for_each_user, processes_with};

const EVERY_WAY: &str = "write\nread\ntrace\n";

/// Runs a case of `debuggers.py` as the command itself, so that its parent is init.
fn case(world: &World, run: &str, case: &str) -> crate::world::Ran {
    world.write("debuggers.py", include_str!("debuggers.py"));
    world.sh(&format!("{run} /usr/bin/python3 debuggers.py {case}"))
}

/// What a case prints about a process outside, and what that then finds in its memory.
fn reach_outside(world: &World, run: &str) -> (String, String) {
    world.write("debuggers.py", include_str!("debuggers.py"));
    // Root's capabilities would keep the command out by themselves.
    let plain = if world.uid == 0 { "setpriv --bounding-set=-all --inh-caps=-all" } else { "" };
    let mut target = world.shell(&format!("exec {plain} python3 debuggers.py target"));
    let mut target = target.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(target.stdout.take().unwrap()).lines().map(Result::unwrap);
    let ways = case(world, run, &format!("given {}", lines.next().unwrap())).ok().out;
    target.wait().unwrap();
    (ways, lines.next().unwrap())
}

#[test]
fn a_debugger_reaches_the_commands_own_processes_and_no_others() {
    for_each_user(|world| {
        assert_eq!(reach_outside(world, ""), (EVERY_WAY.into(), "after".into()));
        for flags in [
            "",
            "--exec",
            "--syscalls nested",
            "--exec --syscalls nested",
            "--backend landlock",
            "--backend landlock --exec",
            "--backend landlock --no-watch --preset lock",
        ] {
            let run = format!("stell run {flags} --");
            case(world, &run, "child").ok().prints(EVERY_WAY);
            case(world, &run, "parent").ok().prints("");
            assert_eq!(reach_outside(world, &run), (String::new(), "before".into()), "{flags}");
        }
    });
}

#[test]
fn a_debugger_cannot_reach_the_broker() {
    // The shell becomes the supervisor. Only under `landlock` can the command name that.
    for_each_user(|world| {
        case(world, "exec stell run --backend landlock --", "given $$ 0").ok().prints("");
    });
}

#[test]
fn a_command_that_asks_init_to_trace_it_runs_on() {
    for_each_backend(|world, _| {
        drop(case(world, "$RUN --", "traceme").ok().prints("0\nhandled\n"))
    });
}

#[test]
fn a_tracer_cannot_keep_the_tree_alive() {
    for_each_backend(|world, _| {
        let mark = world.base.display().to_string();
        let start = Instant::now();
        case(world, "$RUN --", &format!("cling {mark}")).ok().prints("0\n");
        assert!(processes_with(&mark).is_empty() && start.elapsed() < Duration::from_secs(50));
    });
}

#[test]
#[ignore = "needs gdb, strace and AddressSanitizer"]
fn gdb_strace_and_the_sanitizers_work() {
    for_each_backend(|world, _| {
        world.write("ok.c", "int answer = 1; int main(void) { return answer - 1; }");
        world.write("leak.c", "void *malloc(unsigned long); int main(void) { return !malloc(9); }");
        world.sh("cc -g ok.c -o ok; for c in ok leak; do cc -fsanitize=address $c.c -o $c-asan; done").ok();
        world.inside("", "./ok-asan").ok();
        world.inside("", "./leak-asan").exits(1).says("9 byte(s) leaked");
        world.inside("", "strace -f sh -c 'mkdir made; :'").ok().says("mkdir(\"made\"");
        let gdb = "gdb -batch -ex 'break main' -ex run -ex 'set var answer = 8' -ex continue ./ok";
        world.inside("", gdb).says("exited with code 07");
        // The filter sees a call as its tracer has left it: here as `keyctl`.
        let swap = "gdb -batch -ex 'catch syscall mkdir' -ex run -ex 'set $orig_rax = 250' -ex delete -ex continue --args mkdir x";
        if cfg!(target_arch = "x86_64") {
            world.sh(swap).says("cannot create").never_says("not permitted");
            world.inside("", swap).says("Operation not permitted");
        }
    });
}

#[test]
fn a_tracer_cannot_keep_the_run_going_once_the_command_has_ended() {
    let script = "import ctypes, os, time
traced, done = os.getpid(), os.pipe()
if os.fork() == 0:
    print(ctypes.CDLL(None).ptrace(0x4206, traced, 0, 0), flush=True)
    os.write(done[1], b'x')
    time.sleep(20)
    print('still here', flush=True)
    os._exit(0)
os.read(done[0], 1)
os._exit(3)";
    for_each_backend(|world, _| {
        world.sh_with("$RUN -- python3 -c \"$1\"", &[script]).exits(3).prints("0\n");
    });
}
