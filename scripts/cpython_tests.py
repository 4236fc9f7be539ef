#!/usr/bin/env python3
"""Runs CPython's own file and process tests unconfined and under stell, and compares the two.

Usage: scripts/cpython_tests.py [--python PYTHON] [--stell STELL] [BACKEND...]

PYTHON needs its `test` package: Debian's libpython3.N-testsuite, or a build from source. The tests work
in the project of a scratch home. It exits 1 on a loss that KNOWN does not explain. It also counts how
often a signal makes a file call fail with EINTR.
"""

import argparse
import fnmatch
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
SUITES = ["test_os", "test_shutil", "test_tempfile", "test_pathlib", "test_subprocess"]
# Root has no capabilities inside, so it has none for the comparison.
POWERLESS = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []

UNMAPPED = "other users' ids do not exist in a user namespace, so EPERM becomes EINVAL"
# The backends, the tests, and why those pass only unconfined.
KNOWN = [
    ("mount both", "test_subprocess.*.test_user", UNMAPPED),
    ("mount both", "test_subprocess.*.test_group", UNMAPPED),
    ("mount both", "test_os.*.test_chown_without_permission", UNMAPPED),
    ("landlock", "test_os.Pep383Tests.test_listdir", "it lists `/`, which is not readable"),
    ("landlock", "test_os.*.test_openpty", "there are no new terminals"),
    ("landlock", "test_os.PseudoterminalTests.*", "there are no new terminals"),
    ("landlock", "test_os.TestSendfile.*", "there is no loopback"),
    ("landlock", "test_pathlib.*.test_is_socket_true", "there are no Unix sockets"),
]

# Python calls `open` again after EINTR, and not `mkdir`. The C library's own show both.
INTERRUPTED = """
import ctypes, errno, os, signal
libc = ctypes.CDLL(None, use_errno=True)
signal.signal(signal.SIGCHLD, lambda *_: None)
failed = 0
for n in range(2000):
    if n % 10 == 0:
        os.posix_spawn("/bin/true", ["true"], {})
    failed += libc.mkdir(b"d%d" % n, 0o755) < 0 and ctypes.get_errno() == errno.EINTR
    file = libc.open(b"f%d" % n, os.O_WRONLY | os.O_CREAT, 0o644)
    failed += file < 0 and ctypes.get_errno() == errno.EINTR
    libc.close(file)
print(failed)
"""


def run_in_project(launcher: list[str], command: list[str]) -> tuple[str, set[str]]:
    """The output of `command` in a new project, and the tests that its report has as passed."""
    # Not in /tmp, which the sandbox replaces. A short path leaves room for the names of sockets.
    with tempfile.TemporaryDirectory(dir=ROOT / "target", prefix="") as home:
        project = Path(home, "app")
        (project / "tmp").mkdir(parents=True)
        (project / ".git").mkdir()
        done = subprocess.run(
            [*launcher, "env", f"TMPDIR={project}/tmp", *command],
            cwd=project,
            env={"HOME": home, "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        return done.stdout, passed_in(project / "report.xml")


def passed_in(report: Path) -> set[str]:
    if not report.exists():
        return set()
    passed: set[str] = set()
    others: set[str] = set()
    # A test whose subtest has failed is left without a name.
    for case in ElementTree.parse(report).iterfind(".//testcase[@name]"):
        has_passed = all(part.tag in ("system-out", "system-err") for part in case)
        (passed if has_passed else others).add(case.attrib["name"].removeprefix("test."))
    return passed - others


def reason_for(backend: str, test: str) -> str | None:
    for backends, pattern, reason in KNOWN:
        if backend in backends.split() and fnmatch.fnmatchcase(test, pattern):
            return reason
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--stell", type=Path, default=ROOT / "target/debug/stell")
    parser.add_argument("backends", nargs="*", default=["mount", "landlock"])
    options = parser.parse_args()
    ask = [options.python, "-c", "import sys; print(sys.executable, sys.base_prefix, sep='\\n')"]
    python, prefix = subprocess.check_output(ask, text=True).splitlines()
    suites = [python, "-B", "-m", "test", "-W", "--timeout=600", "--junit-xml=report.xml", *SUITES]

    output, expected = run_in_project(POWERLESS, suites)
    if missing := set(SUITES) - {test.split(".")[0] for test in expected}:
        sys.exit(f"{output}\nnothing in {', '.join(sorted(missing))} passes unconfined")
    print(f"unconfined: {len(expected)} tests pass")

    unexplained = 0
    for backend in options.backends:
        stell = [str(options.stell.resolve()), "run", "--backend", backend, "--read", prefix, "--"]
        output, passed = run_in_project(stell, suites)
        log = ROOT / f"target/cpython-{backend}.log"
        log.write_text(output)
        lost = sorted(expected - passed)
        print(f"{backend}: {len(lost)} lost; the output is in {log}")
        for test in lost:
            reason = reason_for(backend, test)
            unexplained += reason is None
            print(f"  {test}: {reason or 'NOT EXPLAINED'}")
        output, _ = run_in_project([*stell[:-1], "--quiet", "--"], [python, "-c", INTERRUPTED])
        print(f"  EINTR in 4,000 calls, with 200 children ending: {output.splitlines()[-1]}")
    return 1 if unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
