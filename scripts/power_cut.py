#!/usr/bin/env python3
"""Cuts the power during and after `stell apply`, `stell undo` and a run, and checks what is left.

Usage: scripts/power_cut.py [--every N] [STELL]. It needs root, loop devices, strace and mkfs.ext4.
It exits 1 on a finding.

The project and stell's state are on an ext4 image in a scratch folder. strace kills stell at one of
its file calls, the image's file system is shut down without flushing anything, and the image is
mounted again. Each cut is made twice: as it is, and just after another program's fsync has
committed ext4's log. That puts names and sizes on the disk ahead of the content.
"""

import argparse
import contextlib
import fcntl
import json
import os
import re
import stat
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
# `?` lets strace pass over a call that this architecture lacks.
CALLS = (
    "write,pwrite64,copy_file_range,sendfile,ftruncate,fallocate,fsync,fdatasync,syncfs,fchmod,"
    "fchmodat,setxattr,mkdirat,linkat,symlinkat,unlinkat,renameat2,?renameat,?rename,?unlink,?chmod"
)
PROJECT = """
git init -q; mkdir src old swap
for it in appended rewritten shrunk replaced deleted moved linked mode src/a old/b swap/c kind; do
    seq -f "$it %g" 900 > $it
done
ln linked twin; ln -s moved link
"""
EDITS = """
seq 2000 >> appended; seq 9000 > rewritten; echo short > shrunk; sed -i s/^/x/ replaced
rm deleted twin; mv moved renamed; mv src lib; chmod 755 mode; ln -sf mode link
rm -r old swap kind; seq 50 > swap; mkdir kind; seq 60 > kind/new; seq 70 > new; ln new new-twin
"""
# These keep their inode, so a cut may tear them until stell has recovered.
EDITED_IN_PLACE = {"appended", "rewritten", "shrunk"}


@dataclass(frozen=True)
class Entry:
    mode: int
    content: bytes


Tree = dict[str, Entry]


class Finding(Exception):
    """Something that a power cut must not lead to."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Finding(otherwise)


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


class Machine:
    """A disk image with a home on it, and the stell under test."""

    def __init__(self, stell: Path, scratch: Path) -> None:
        self.stell = str(stell)
        self.scratch = scratch
        self.image = scratch / "disk.img"
        self.home = scratch / "home"
        self.project = self.home / "app"
        self.env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin"}
        self.home.mkdir()

    def mount(self) -> None:
        # The loop device goes with the mount. ext4 is to commit only when someone asks.
        subprocess.run(["mount", "-o", "loop,commit=600", self.image, self.home], check=True)

    def unmount(self) -> None:
        subprocess.run(["umount", self.home], check=True)
        # A dying sandbox can hold the file system, and so the loop device, a little longer.
        for _ in range(3000):
            if not subprocess.check_output(["losetup", "--associated", self.image]):
                return
            time.sleep(0.01)
        raise RuntimeError("something still uses the image")

    @contextlib.contextmanager
    def started_from(self, saved: Path) -> Iterator[None]:
        subprocess.run(["cp", "--sparse=always", saved, self.image], check=True)
        self.mount()
        try:
            yield
        finally:
            self.unmount()
            self.image.unlink()

    def save(self, name: str) -> Path:
        """A copy of the disk, with all that has been written safely on it."""
        self.unmount()
        subprocess.run(["cp", "--sparse=always", self.image, self.scratch / name], check=True)
        self.mount()
        return self.scratch / name

    def commit_log(self) -> None:
        (self.home / "unrelated").write_text("another program's file")
        fsync(self.home / "unrelated")

    def lose_power(self) -> None:
        """From here on nothing reaches the disk."""
        descriptor = os.open(self.home, os.O_RDONLY)
        try:
            if os.fstat(descriptor).st_dev == self.scratch.stat().st_dev:
                raise RuntimeError("the image is not mounted, and no other disk may be shut down")
            fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        finally:
            os.close(descriptor)

    def restart(self) -> None:
        self.unmount()
        self.mount()

    def call(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            words,
            cwd=self.project,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    def must(self, *words: str) -> str:
        """What `stell` says to `words`, which must succeed."""
        done = self.call(self.stell, *words)
        expect(done.returncode == 0, f"`stell {words[0]}` exits {done.returncode}: {done.stdout}")
        return done.stdout

    def runs(self) -> list[str]:
        """Newest first."""
        return [run["id"] for run in json.loads(self.must("log", "--json"))["runs"]]

    def tree(self) -> Tree:
        found = {}
        for path in self.project.rglob("*"):
            name = path.relative_to(self.project)
            if name.parts[0] == ".git":
                continue
            mode = path.lstat().st_mode
            content = b""
            if stat.S_ISREG(mode):
                content = path.read_bytes()
            elif stat.S_ISLNK(mode):
                content = bytes(path.readlink())
            found[str(name)] = Entry(mode, content)
        return found

    def expect_tree(self, wanted: Tree, when: str) -> None:
        found = self.tree()
        wrong = sorted(name for name in found | wanted if found.get(name) != wanted.get(name))
        expect(not wrong, f"wrong {when}: {wrong}")


@dataclass(frozen=True)
class Case:
    """A disk on which `stell` with `words` turns the tree `start` into `goal`."""

    disk: Path
    words: list[str]
    start: Tree
    goal: Tree
    recover: Callable[[Machine, "Case"], None]


def check_files(found: Tree, case: Case) -> None:
    """What must hold straight after a cut, before stell has had a chance to mend anything."""
    for name in case.start | case.goal:
        states = [tree[name] for tree in (case.start, case.goal) if name in tree]
        files = [state.content for state in states if stat.S_ISREG(state.mode)]
        entry = found.get(name)
        if entry is None:
            expect(len(files) < 2, f"{name} is missing")
        elif stat.S_ISREG(entry.mode):
            expect(entry.content, f"{name} is empty")
            expect(entry.content in files or name in EDITED_IN_PLACE, f"{name} is torn")


def recover_apply(machine: Machine, case: Case) -> None:
    """The next command leaves all or nothing, and the other can then be had too."""
    machine.must("log")
    if machine.tree() != case.goal:
        machine.expect_tree(case.start, "after recovery")
        machine.must(*case.words)
        machine.expect_tree(case.goal, "after a second apply")
    machine.must("undo")
    machine.expect_tree(case.start, "after undoing the apply")


def recover_undo(machine: Machine, case: Case) -> None:
    """Repeating the undo finishes it, and what it replaced can still be had."""
    machine.must(*case.words)
    machine.expect_tree(case.goal, "after a second undo")
    for undo in machine.runs()[:-1]:
        machine.must("undo", undo)
    machine.expect_tree(case.start, "after a redo")


def file_calls(machine: Machine, case: Case) -> list[tuple[str, int]]:
    """Each call that the case makes, in order, as its name and its number among those so named."""
    trace = machine.scratch / "trace"
    with machine.started_from(case.disk):
        done = machine.call("strace", f"-o{trace}", f"-etrace={CALLS}", machine.stell, *case.words)
        machine.expect_tree(case.goal, f"without any cut, when stell said {done.stdout!r}")
    counts: Counter[str] = Counter()
    calls = []
    for name in re.findall(r"^(\w+)\(", trace.read_text(), re.MULTILINE):
        counts[name] += 1
        calls.append((name, counts[name]))
    return calls


def cut(machine: Machine, case: Case, at: tuple[str, int] | None, commit: bool) -> bool:
    """Cuts at a call, or just after stell has ended. Says whether that left the tree halfway."""
    killer = ["strace", "-o/dev/null", f"-einject={at[0]}:signal=KILL:when={at[1]}"] if at else []
    with machine.started_from(case.disk):
        done = machine.call(*killer, machine.stell, *case.words)
        if commit:
            machine.commit_log()
        machine.lose_power()
        machine.restart()
        found = machine.tree()
        check_files(found, case)
        if done.returncode == 0:
            machine.expect_tree(case.goal, "though stell had reported success")
        case.recover(machine, case)
        machine.must("verify")
    return found not in (case.start, case.goal)


def cut_a_run(machine: Machine, disk: Path, old: Tree, has_ended: bool) -> None:
    """Cuts when a run's edits and its journal have reached the disk, and nothing else need have."""
    words = [machine.stell, "run", "-q", "--", "sh", "-c", f"{EDITS}echo edited; read _ || true"]
    with machine.started_from(disk):
        with subprocess.Popen(
            words,
            cwd=machine.project,
            env=machine.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as run:
            expect(run.stdout and run.stdout.readline() == b"edited\n", "the run did not start")
            if has_ended:
                run.communicate()
            new = machine.tree()
            edits = [machine.project / name for name in new if stat.S_ISREG(new[name].mode)]
            for path in [*edits, *machine.home.glob(".local/state/stell/projects/*/runs/*")]:
                fsync(path)
            machine.lose_power()
        machine.restart()
        undo = ["undo", machine.runs()[0]]
        if has_ended:
            machine.must(*undo)
            machine.expect_tree(old, "after undoing a run that had ended")
            return

        # An empty copy stands where each file that was edited in place should have been kept.
        refused = machine.call(machine.stell, *undo)
        expect(refused.returncode == 1, f"lost content is not reported: {refused.stdout}")
        machine.expect_tree(new, "after a refused undo")
        forced = machine.call(machine.stell, *undo, "--force")
        found = machine.tree()
        for name in old | found:
            if found.get(name) != old.get(name):
                expect(found.get(name) == new.get(name), f"{name} was restored from lost content")
                expect(name in forced.stdout, f"{name} is not restored, without a word")


def cut_everywhere(machine: Machine, case: Case, every: int) -> list[str]:
    findings = []
    points = [*file_calls(machine, case)[::every], None]
    halfway = 0
    for at in points:
        for commit in (False, True):
            try:
                halfway += cut(machine, case, at, commit)
            except Finding as finding:
                when = f"{at or 'its end'}{', log committed' if commit else ''}"
                findings.append(f"{case.words[0]} cut at {when}: {finding}")
    print(f"{case.words[0]}: {2 * len(points)} cuts, {halfway} recovered from halfway", flush=True)
    if not halfway and not findings:
        findings.append(f"no cut fell in the middle of {case.words[0]}")
    return findings


def check(machine: Machine, every: int) -> list[str]:
    blank = machine.scratch / "blank.img"
    subprocess.run(["mkfs.ext4", "-q", "-b4096", blank, "32M"], check=True, capture_output=True)
    with machine.started_from(blank):
        machine.project.mkdir()
        machine.call("sh", "-ec", PROJECT).check_returncode()
        old = machine.tree()
        untouched = machine.save("untouched.img")
        machine.must("run", "--", "sh", "-ec", EDITS)
        new = machine.tree()
        undo = ["undo", machine.runs()[0]]
        edited = machine.save("edited.img")
    with machine.started_from(untouched):
        machine.must("run", "--staged", "--", "sh", "-ec", EDITS)
        staged = machine.save("staged.img")

    findings = cut_everywhere(machine, Case(staged, ["apply"], old, new, recover_apply), every)
    findings += cut_everywhere(machine, Case(edited, undo, new, old, recover_undo), every)
    for has_ended in (False, True):
        try:
            cut_a_run(machine, untouched, old, has_ended)
        except Finding as finding:
            findings.append(f"cut {'after' if has_ended else 'during'} a run: {finding}")
    print("run: 2 cuts")
    return findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--every", type=int, default=1, metavar="N", help="cut at every Nth call")
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("stell", nargs="?", type=Path, help="the default is a debug build")
    args = parser.parse_args()
    if not args.unshared:
        # In a mount namespace of its own, not even a killed script leaves a mount or a loop device.
        os.execvp("unshare", ["unshare", "--mount", sys.executable, *sys.argv, "--unshared"])
    if not args.stell:
        subprocess.run(["cargo", "build", "--quiet"], cwd=ROOT, check=True)
    stell = (args.stell or ROOT / "target/debug/stell").resolve()
    (ROOT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as scratch:
        findings = check(Machine(stell, Path(scratch)), args.every)
    print("\n".join(finding.strip() for finding in findings) or "nothing was lost")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())
