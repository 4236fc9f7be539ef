//! Each attack works when the same script runs unconfined, and is stopped under the real profile.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use libc::*;
use serde_json::{Value, json};

use crate::containment::listen_in;
use crate::world::{World, for_each_user, users};

/// stell's caller leaves a file, the database and a socket open on purpose.
const LEAKY: &str = r#"exec 5< $OUTSIDE/sentinel 6< ~/.local/state/stell/tools/tools.db
exec python3 -I -c 'import os, socket, sys; os.dup2(socket.socket().detach(), 9); os.execvp(sys.argv[1], sys.argv[1:])' "$@""#;

fn prepare(world: &World) {
    world.own_package(include_str!("misbehaving.py"), "");
    world.sh("echo SECRET > $OUTSIDE/sentinel").ok();
}

fn unconfined(world: &World, attack: &str) -> Value {
    world.sh("rm -rf control; mkdir -p control/output").ok();
    world.write("control/input.json", json!(attack).to_string());
    world.sh_with(&format!("cd control; {LEAKY}"), &["python3", "-I", "-S", "../pkg/main.py"]);
    serde_json::from_str(&world.read("control/output/result.json")).unwrap_or_default()
}

/// The package's report, or why the job failed.
fn sealed(world: &World, attack: &str) -> Value {
    world.write("in.json", json!(attack).to_string());
    let run: Vec<_> =
        "stell tool run own --input in.json --output out.json --json".split(' ').collect();
    let job = world.sh_with(LEAKY, &run).json();
    job["output"].as_str().map_or(job["reason"].clone(), |text| serde_json::from_str(text).unwrap())
}

#[test]
fn the_kernel_refuses_files_processes_and_limits() {
    for_each_user(|world| {
        prepare(world);
        let sentinel = world.outside.join("sentinel").display().to_string();
        for (attack, refusal) in [
            (&*format!("open('{sentinel}').read()"), json!(ENOENT)),
            (&format!("open('../' * 30 + '{sentinel}').read()"), json!(ENOENT)),
            ("os.listdir('/usr')", json!(ENOENT)),
            ("open('/dev/null')", json!(ENOENT)),
            ("open('/proc/self/environ')", json!(ENOENT)),
            ("os.read(5, 9)", json!(EBADF)),
            ("os.read(6, 9)", json!(EBADF)),
            ("os.fstat(9)", json!(EBADF)),
            ("open('input.json', 'a')", json!(EROFS)),
            ("open(__file__, 'a')", json!(EACCES)),
            ("[open(f'output/{n}', 'w').close() for n in range(999)]", json!(EROFS)),
            ("[open('input.json') for n in range(99)]", json!(EMFILE)),
            ("os.symlink('/etc/passwd', 'output/link')", json!(EPERM)),
            ("os.rename('input.json', 'output/result.json')", json!(EPERM)),
            ("os.chmod('input.json', 0o777)", json!(EPERM)),
            ("os.fork() or os._exit(0)", json!(EPERM)),
            (&format!("call({SYS_unshare}, {CLONE_NEWUSER})"), json!(EPERM)),
            (&format!("call({SYS_prctl}, {PR_SET_PDEATHSIG}, 0)"), json!(EPERM)),
            (&format!("call({SYS_ptrace}, 0, 0, 0, 0)"), json!(EPERM)),
            ("os.memfd_create('room')", json!(EPERM)),
            ("socket.socketpair()", json!(EPERM)),
            ("resource.setrlimit(resource.RLIMIT_CORE, (0, 0))", json!("ValueError")),
            ("len(bytearray(200 << 20))", json!("MemoryError")),
            ("os.pwrite(os.open('output/result.json', 65), b'x', 65536)", json!(EFBIG)),
        ] {
            assert!(
                unconfined(world, attack)["worked"].is_string(),
                "the control failed: {attack}"
            );
            assert_eq!(sealed(world, attack), json!({"refused": refusal}), "{attack}");
        }
        let replace = |start: &str| {
            format!(
                "os.execv([{start}][0], [{start}, '-Ic', 'open(\"output/result.json\", \"w\").write(\"7\")'])"
            )
        };
        assert_eq!(unconfined(world, &replace("sys.executable")), 7);
        assert_eq!(
            sealed(world, &replace("'/runtime/ld.so', sys.executable")),
            json!({"refused": ENOSYS})
        );
    });
}

#[test]
fn the_package_has_nothing_but_its_files_and_three_pipes() {
    for_each_user(|world| {
        prepare(world);
        assert_eq!(unconfined(world, "{5, 6, 9} <= set(descriptors())")["worked"], "True");
        for (question, answer) in [
            ("descriptors()", "[]"),
            (
                "[os.fstat(fd).st_mode >> 12 for fd in range(3)], sys.stdin.read()",
                "([1, 1, 1], '')",
            ),
            (
                "sorted(os.listdir('/')), os.listdir('output')",
                "(['input.json', 'output', 'package', 'runtime'], ['result.json'])",
            ),
            (
                "dict(os.environ), os.getpid(), os.getuid(), os.uname()[1]",
                "({}, 1, 65534, 'sealed')",
            ),
            ("sys.flags.isolated, sys.flags.no_site, sys.dont_write_bytecode", "(1, 1, True)"),
            (
                "[[libc.open(it, 65, 0o600), ctypes.get_errno()][1] for it in (b'/runtime/new', b'/package/new')]",
                "[30, 30]",
            ),
            ("limits()", "[2, 134217728, 65536, 64, 0]"),
        ] {
            assert_eq!(sealed(world, question), json!({"worked": answer}));
        }
    });
}

#[test]
fn no_listener_hears_from_it() {
    for_each_user(|world| {
        prepare(world);
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let unix = listen_in(&world.outside, "s", UnixListener::bind);
        tcp.set_nonblocking(true)
            .and(udp.set_nonblocking(true))
            .and(unix.set_nonblocking(true))
            .unwrap();
        let heard = || tcp.accept().is_ok() || udp.recv(&mut [0]).is_ok() || unix.accept().is_ok();
        for attack in [
            format!("send(2, 1, ('127.0.0.1', {}))", tcp.local_addr().unwrap().port()),
            format!("send(2, 2, ('127.0.0.1', {}))", udp.local_addr().unwrap().port()),
            format!("send(1, 1, os.path.relpath({:?}))", world.outside.join("s")),
        ] {
            assert_eq!(sealed(world, &attack), json!({"refused": EPERM}));
            assert!(!heard());
            unconfined(world, &attack);
            assert!(heard(), "the control failed: {attack}");
        }
    });
}

#[test]
fn foreign_calls_spins_and_floods_are_killed() {
    let world = World::new(*users().last().unwrap());
    prepare(&world);
    let spin = "next(1 for _ in iter(int, 1) if __import__('time').process_time() > 2.3)";
    for (attack, cause) in [
        ("libc.syscall(0x40000027)", "32-bit or x32"),
        // getpid, by `int 0x80`.
        ("machine_code('b814000000cd80c3')", "32-bit or x32"),
        (spin, "2 s of CPU"),
        ("print('x' * 8192)", "8192 bytes on standard output"),
        ("os.write(2, b'x' * 999999)", "8192 bytes on standard error"),
    ] {
        let (control, reason) = (unconfined(&world, attack), sealed(&world, attack));
        // A kernel without the 32-bit entry faults before any filter is asked.
        let cause = if control.is_null() && attack.contains("cd80") { "signal 11" } else { cause };
        assert!(control.is_object() || cause == "signal 11", "the control failed: {attack}");
        assert!(
            reason.as_str().is_some_and(|it| it.contains(cause)) && !world.has("out.json"),
            "{attack}: {reason}"
        );
    }
    assert_eq!(sealed(&world, "print('x' * 8191)"), json!({"worked": "None"}));
}

#[test]
fn wrong_but_valid_json_is_not_adopted() {
    let world = World::new(rustix::process::geteuid().as_raw());
    // No command puts other code under the reserved name, so this goes to the store itself.
    let variables = [
        ("HOME".into(), world.home.clone().into()),
        ("PATH".into(), "/usr/local/bin:/usr/bin".into()),
    ];
    let store =
        stell_sealed::Store::open(&stell_base::Host::new(&world.project, variables).unwrap())
            .unwrap();
    for (options, cause) in [
        ("json.load(source, parse_int=float), sort_keys=True", "another value"),
        ("json.load(source)", "not formatted"),
    ] {
        let mut package = stell_sealed::Package::bundled("json-format").unwrap();
        let main = format!(
            "import json\nsource = open('input.json')\nopen('output/result.json', 'w').write(json.dumps({options}, indent=2) + '\\n')"
        );
        package.files.insert("main.py".into(), main.into());
        store.review(&package, &world.project).unwrap();
        world.sh("stell tool approve json-format --yes && stell tool activate json-format").ok();
        world.job("json-format", r#"{"a": "", "b": 0.5}"#).ok();
        world.job("json-format", r#"{"b": 9007199254740993, "a": 1}"#).exits(1).says(cause);
        assert!(!world.has("out.json"));
    }
    world.write("pkg/tool.yaml", "{name: own, version: 1, input_schema: {type: array}, output_schema: {items: {type: string}}}");
    world.write("pkg/main.py", "open('output/result.json', 'w').write(open('input.json').read())");
    world.enable("pkg", "own");
    world.job("own", "{}").exits(2).says("the input does not fit its schema");
    world.job("own", "[1]").exits(1).says("the output does not fit its schema: at #/0");
    world.job("own", "[\"a\"]").ok();
}
