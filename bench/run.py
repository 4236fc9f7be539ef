#!/usr/bin/env python3
"""Measures stell against baselines in the same run, and prints the ratios.

Usage: bench/run.py [NAME...]. Needs hyperfine, bwrap, rg, socat and curl. Everything happens in a
scratch home under target/, which is removed afterwards.
"""

import hashlib
import json
import os
import shlex
import shutil
import socketserver
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STELL = shlex.quote(str(ROOT / "target/release/stell"))


@dataclass
class Row:
    """One figure, and the most that it may be."""

    name: str
    detail: str
    value: float
    most: float | None


class Scratch:
    """A home, and projects beside it."""

    def __init__(self, base: Path) -> None:
        self.base = base
        (base / "home").mkdir()
        self.env = {"HOME": str(base / "home"), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        self.sh(base, "git config --global user.name Bench; git config --global gc.auto 0")
        self.sh(base, "git config --global user.email bench@example.com")

    def sh(self, folder: Path, script: str) -> str:
        return subprocess.check_output(["sh", "-ec", script], cwd=folder, env=self.env, text=True)

    def project(self, files: int) -> Path:
        """A repository with this many small files, 50 to a folder. One in 50 is a .sql file."""
        folder = self.base / f"project-{files}"
        if not folder.exists():
            for n in range(files):
                suffix = "sql" if n % 50 == 0 else "rs"
                path = folder / f"src/{n // 2500}/{n // 50}/file{n}.{suffix}"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"line {n}\n" * 20)
            # A policy file marks the root, which would otherwise be this repository's.
            self.sh(folder, "touch stell.yaml; git init -q; git add -A; git commit -qm all; sync")
        return folder

    def time(
        self, folder: Path, commands: list[str], runs: int, prepare: str = "", rounds: int = 7
    ) -> list[float]:
        """The median seconds of each command. They take turns, so that drift hits all alike."""
        report = self.base / "times.json"
        hyperfine = [shutil.which("hyperfine") or "hyperfine", "-N", "--style=none"]
        hyperfine += [f"--runs={runs}", f"--warmup={runs // 5}", f"--export-json={report}"]
        hyperfine += [f"--prepare=sh -c {shlex.quote(prepare)}"] if prepare else []
        times: list[list[float]] = [[] for _ in commands]
        for _ in range(rounds):
            done = subprocess.run(
                hyperfine + commands, cwd=folder, env=self.env, capture_output=True, check=False
            )
            if done.returncode:
                sys.exit(done.stderr.decode())
            for own, result in zip(times, json.loads(report.read_text())["results"], strict=True):
                own.extend(result["times"])
        return [statistics.median(own) for own in times]


def ratio(name: str, ours: float, theirs: float, most: float | None) -> Row:
    return Row(name, f"{ours * 1e3:.1f} ms / {theirs * 1e3:.1f} ms", ours / theirs, most)


def start(scratch: Scratch) -> Iterator[Row]:
    folder = scratch.project(20)
    here = shlex.quote(str(folder))
    bwrap = (
        f"bwrap --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind {here} {here} "
        "--unshare-all --new-session --die-with-parent /bin/true"
    )
    ours = [f"{STELL} run {flags} -- /bin/true" for flags in ("", "--allow-host example.com")]
    theirs, plain, listed = scratch.time(folder, [bwrap, *ours], runs=100)
    yield ratio("start-up, over bwrap", plain, theirs, 1.0)
    yield ratio("the same with an allowlist", listed, theirs, 1.2)


def scan(scratch: Scratch) -> Iterator[Row]:
    few = f"{STELL} run --protect '**/file7.rs' --hide '**/file777*' -- /bin/true"
    many = f"{STELL} run --protect '**/*.sql' -- /bin/true"
    times = scratch.time(scratch.project(100_000), ["rg --files", few, many], runs=5)
    yield ratio("100,000 files and two globs, over rg --files", times[1], times[0], 1.0)
    yield ratio("the same with 2,000 matches in 2,000 folders", times[2], times[0], None)


def beyond_start(
    scratch: Scratch, folder: Path, work: str, runs: int, flags: str = ""
) -> list[float]:
    """The time of `work` confined, less stell's start-up in that project, and unconfined."""
    confined = f"{STELL} run -q {flags} --"
    theirs, ours = scratch.time(folder, [work, f"{confined} {work}"], runs)
    bare, empty = scratch.time(folder, ["/bin/true", f"{confined} /bin/true"], runs=10)
    return [ours - (empty - bare), theirs]


def size(scratch: Scratch) -> Iterator[Row]:
    small, large = scratch.project(20), scratch.project(21)
    scratch.sh(large, "head -c 1G /dev/zero > data; sync")
    commands = [f"env -C {shlex.quote(str(it))} {STELL} run -- /bin/true" for it in (small, large)]
    theirs, ours = scratch.time(small, commands, runs=50)
    yield ratio("start-up with 1 GiB in the project, over without", ours, theirs, 1.1)


def reads(scratch: Scratch) -> Iterator[Row]:
    folder = scratch.project(100_000)
    for work in ("git status", "grep -rq no-such-text src"):
        command = work if work == "git status" else f"sh -c '! {work}'"
        ours, theirs = beyond_start(scratch, folder, command, runs=5)
        yield ratio(
            f"{' '.join(work.split()[:2])}, 100,000 files, beyond start-up", ours, theirs, 1.05
        )


def staged(scratch: Scratch) -> Iterator[Row]:
    folder = scratch.project(100_000)
    commands = [f"{STELL} run {flags} -- /bin/true" for flags in ("", "--staged")]
    theirs, ours = scratch.time(folder, commands, runs=10)
    yield ratio("staged start-up at 100,000 files, over live", ours, theirs, 1.3)
    ours, theirs = beyond_start(scratch, folder, "git status", runs=3, flags="--staged")
    yield ratio("staged git status there, beyond start-up", ours, theirs, 1.3)


def build(scratch: Scratch) -> Iterator[Row]:
    folder = scratch.base / "build"
    scratch.sh(scratch.base, f"git clone -q {shlex.quote(str(ROOT))} build")
    for name, default in (("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")):
        scratch.env[name] = os.environ.get(name, str(Path.home() / default))
    cargo = shlex.quote(shutil.which("cargo") or "cargo")
    scratch.env["PATH"] += f":{Path(cargo).parent}"
    prefixes = ("", f"{STELL} run -q -- ", f"{STELL} run -q --staged -- ")
    commands = [f"{prefix}{cargo} build -q --offline -p stell-policy" for prefix in prefixes]
    theirs, live, held = scratch.time(folder, commands, runs=1, prepare="rm -rf target", rounds=3)
    yield ratio("cargo build of stell-policy, from clean", live, theirs, 1.05)
    yield ratio("the same, staged", held, theirs, 1.3)


def writes(scratch: Scratch) -> Iterator[Row]:
    source, folder = scratch.project(20_000), scratch.project(22)
    scratch.sh(source, f"tar cf {shlex.quote(str(folder))}/files.tar --transform s/src/new/ src")
    commands = ["tar xf files.tar", f"{STELL} run -q -- tar xf files.tar"]
    # Moving the last copy away, not removing it, keeps freed inodes from slowing the next one.
    aside = "test ! -e new || mv new $(mktemp -d ../old-XXXXXX); sync"
    theirs, ours = scratch.time(folder, commands, runs=1, prepare=aside)
    yield ratio("tar x of 20,000 files", ours, theirs, 2.0)


def undo(scratch: Scratch) -> Iterator[Row]:
    folder = scratch.project(10_000)
    scratch.sh(folder, "cp -a src ../original")
    remove = f"{STELL} run -q -- rm -rf src; sync"
    commands = ["cp -a ../original src", f"{STELL} undo"]
    theirs, ours = scratch.time(folder, commands, runs=1, prepare=remove)
    yield ratio("undo of 10,000 deleted files, over cp -a", ours, theirs, 2.0)


def sealed(scratch: Scratch) -> Iterator[Row]:
    folder, script = scratch.project(26), ROOT / "crates/stell-sealed/json-format/main.py"
    for step in ("review", "approve --yes", "activate"):
        scratch.sh(folder, f"{STELL} tool {step} json-format 2>&1")
    commands = [
        f"python3 -I -S {shlex.quote(str(script))}",
        f"{STELL} tool run json-format --input input.json --output output/result.json",
    ]
    # Each input is new, since a repeated request would start nothing.
    document = json.dumps({f"key{n}": [n, n / 7, "é"] for n in range(100)})
    fresh = f"mkdir -p output; printf '[%s, %s]' $(date +%s%N) {shlex.quote(document)} > input.json"
    theirs, ours = scratch.time(folder, commands, runs=20, prepare=fresh)
    yield ratio("a sealed job, over its script unconfined", ours, theirs, 2.0)


def peak_megabytes(scratch: Scratch, folder: Path, work: str, flags: str = "") -> float:
    """The supervisor's peak resident size."""
    script = shlex.quote(f"{work}; sleep 0.1")
    return peak_of(scratch, folder, f"{STELL} run -q {flags} -- sh -ec {script}")


def peak_of(scratch: Scratch, folder: Path, work: str) -> float:
    """It is polled, since `wait4` would add that of the process's children."""
    peak = 0.0
    with subprocess.Popen(
        shlex.split(work), cwd=folder, env=scratch.env, stdout=subprocess.DEVNULL
    ) as run:
        while run.poll() is None:
            for line in Path(f"/proc/{run.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak = int(line.split()[1]) / 1000
            time.sleep(0.0005)
    if run.returncode:
        sys.exit(f"this failed: {work}")
    return peak


def memory(scratch: Scratch) -> Iterator[Row]:
    yield Row("supervisor, peak MB", "", peak_megabytes(scratch, scratch.project(20), "true"), 8)
    folder = scratch.project(23)
    shutil.copytree(scratch.project(100_000) / "src", folder / "old")
    work = "rm -r old; mkdir new; cd new; seq 100000 | xargs touch"
    yield Row("the same after 200,000 changes", "", peak_megabytes(scratch, folder, work), 50)


def ledger(scratch: Scratch) -> Iterator[Row]:
    build = ["cargo", "build", "--release", "--quiet", "--example", "fill"]
    subprocess.run(build, cwd=ROOT, check=True)
    fill, state = ROOT / "target/release/examples/fill", scratch.base / "home/.local/state/stell"
    folders = {10: scratch.project(24), 100_000: scratch.project(25)}
    for entries, folder in folders.items():
        scratch.sh(folder, f"{STELL} run -- true")
        kept = state / "projects" / hashlib.sha256(bytes(folder)).hexdigest()[:32]
        subprocess.run([fill, state, kept, str(entries - 1)], check=True)
    (short, long), everything = folders.values(), shlex.quote(str(kept / "ledger"))
    scratch.sh(long, "sync")
    digests = f"find {everything} -type f -exec sha256sum {{}} +"
    theirs, ours = scratch.time(long, [digests, f"{STELL} verify"], runs=1, rounds=3)
    yield ratio("verify of 100,000 entries, over sha256sum", ours, theirs, 5.0)
    peaks = [peak_of(scratch, folder, f"{STELL} verify") for folder in (short, long)]
    yield Row("the same, peak MB", f"{peaks[0]:.1f} MB at 10 entries", peaks[1], None)
    commands = [f"env -C {shlex.quote(str(it))} {STELL} run -- /bin/true" for it in (short, long)]
    theirs, ours = scratch.time(short, commands, runs=50)
    yield ratio("start-up at 100,000 entries, over at 10", ours, theirs, 1.1)


class Source(socketserver.BaseRequestHandler):
    """Answers a GET with 2 GiB, and anything else with itself."""

    def handle(self) -> None:
        while text := self.request.recv(4096):
            if not text.startswith(b"GET"):
                self.request.sendall(text)
                continue
            self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (2 << 30))
            block = bytes(1 << 20)
            for _ in range(2048):
                self.request.sendall(block)


class Loopback(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 4096


# Fails unless all the connections are open at once, and each of them still works.
CROWD = """import os, socket, sys
proxy = os.environ["HTTP_PROXY"][7:].split(":")
crowd = [socket.create_connection(proxy) for _ in range(1000)]
for it in crowd:
    it.sendall(b"CONNECT localhost:%s HTTP/1.1\\r\\n\\r\\n" % sys.argv[1].encode())
assert all(b" 200 " in it.recv(99) for it in crowd)
for n, it in enumerate(crowd):
    it.sendall(b"%d" % n)
assert all(it.recv(99) == b"%d" % n for n, it in enumerate(crowd))
"""


def network(scratch: Scratch) -> Iterator[Row]:
    folder, server = scratch.project(20), Loopback(("127.0.0.1", 0), Source)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with Loopback(("127.0.0.1", 0), Source) as unused:
        port, relayed = server.server_address[1], unused.server_address[1]
    socat = ["socat", f"TCP-LISTEN:{relayed},bind=127.0.0.1,fork", f"TCP:127.0.0.1:{port}"]
    flags, curl = f"--allow-host localhost:{port}", "curl -sf -o /dev/null"
    ways = {"CONNECT": "--noproxy '' -p", "plain HTTP": "--noproxy ''", "no proxy": ""}
    ours = [f"{STELL} run {flags} -- {curl} {way} localhost:{port}" for way in ways.values()]
    with subprocess.Popen(socat) as relay:
        try:
            theirs, *times = scratch.time(folder, [f"{curl} 127.0.0.1:{relayed}", *ours], runs=1)
        finally:
            relay.kill()
    for way, own in zip(ways, times, strict=True):
        yield ratio(f"2 GiB download by {way}, time over socat", own, theirs, 1.25)
    crowd = f"python3 -c {shlex.quote(CROWD)} {port}"
    peak = peak_megabytes(scratch, folder, crowd, flags)
    yield Row("supervisor with 1,000 connections, peak MB", "none dropped", peak, 50)
    server.shutdown()


BENCHMARKS: list[Callable[[Scratch], Iterator[Row]]]
BENCHMARKS = [
    start,
    size,
    scan,
    reads,
    staged,
    writes,
    undo,
    sealed,
    memory,
    ledger,
    network,
    build,
]


def main() -> int:
    names = [benchmark.__name__ for benchmark in BENCHMARKS]
    if unknown := set(sys.argv[1:]) - set(names):
        sys.exit(f"unknown benchmark {min(unknown)}; choose from: {' '.join(names)}")
    tools = ("hyperfine", "bwrap", "rg", "socat", "curl")
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        sys.exit(f"install these first: {' '.join(missing)}")
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    print(f"Linux {os.uname().release}, {os.cpu_count()} cores, uid {os.geteuid()}")
    missed = False
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as base:
        scratch = Scratch(Path(base))
        for benchmark in BENCHMARKS:
            for row in benchmark(scratch) if benchmark.__name__ in (sys.argv[1:] or names) else ():
                over = row.most is not None and row.value > row.most
                bar = "" if row.most is None else f"{'MISSED' if over else 'within'} {row.most}"
                print(f"{row.name:<52} {row.value:>6.2f}  {bar:<12} {row.detail}", flush=True)
                missed |= over
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
