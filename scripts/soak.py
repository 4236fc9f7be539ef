#!/usr/bin/env python3
"""Makes 2,000 runs, 16 at a time, kills some, undoes them all, and looks for what is left.

Usage: scripts/soak.py [STELL]. Everything happens in a scratch home. It exits 1 on a finding.
"""

import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RUNS, AT_A_TIME, KILLED_SHARE = 2000, 16, 0.15
FLAGS = ["", "--backend landlock", "--backend both", "--allow-host example.com", "--staged"]
SCRIPT = 'echo $1 > files/$1; touch "$TMPDIR/$1"; setsid sh -c "sleep 600; :" "$0" & sleep 0.02'


def processes_with(word: str) -> list[str]:
    found = []
    for line in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [line.parent.name] if word.encode() in line.read_bytes() else []
        except OSError:
            continue
    return found


def mount_tables() -> set[str]:
    """The mount namespaces that have a process, and the mounts of this one."""
    found = set(Path("/proc/self/mountinfo").read_text().splitlines())
    for link in Path("/proc").glob("[0-9]*/ns/mnt"):
        with contextlib.suppress(OSError):
            found.add(str(link.readlink()))
    return found


def litter() -> set[Path]:
    return {*Path("/tmp").glob("*stell*"), *Path("/sys/fs/cgroup").rglob("stell*")}


def soak(stell: str, home: Path) -> dict[str, object]:
    """What is wrong afterwards, by kind."""
    project, env = home / "app", {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    (project / "files").mkdir(parents=True)
    (project / "stell.yaml").touch()

    def run(number: int) -> tuple[int, str]:
        chance = random.Random(number)
        words = [stell, "run", *chance.choice(FLAGS).split(), "--", "sh", "-c", SCRIPT]
        with subprocess.Popen(
            [*words, str(home), str(number)], cwd=project, env=env, stderr=subprocess.PIPE
        ) as process:
            if chance.random() < KILLED_SHARE:
                time.sleep(chance.random() * 0.15)
                process.kill()
            said = process.communicate()[1].decode()
            return process.returncode, said

    def call(*words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [stell, *words], cwd=project, env=env, capture_output=True, text=True, check=False
        )

    def ask(*words: str) -> str:
        return call(*words).stdout

    mounts, temp = mount_tables(), litter()
    with ThreadPoolExecutor(AT_A_TIME) as pool:
        results = list(pool.map(run, range(RUNS)))
    # The next run is what enters the killed ones, and sweeps up after them.
    time.sleep(1)
    ask("run", "--backend", "landlock", "--", "touch", "files/last")
    ledger, log = json.loads(ask("verify", "--json")), json.loads(ask("log", "--json"))["runs"]
    state, killed = home / ".local/state/stell", sum(code == -9 for code, _ in results)
    print(f"{RUNS} runs, {killed} killed; {ledger['entries']} entries, {ledger['aborted']} aborted")
    finished = sum(run["status"] == "finished" for run in log)
    # Every journal must open, and taking them all back must leave the project as it was.
    staged = [path.name for path in state.glob("projects/*/staged/*")]
    taken_back = [call("discard", run) for run in staged]
    taken_back += [call("undo", run["id"]) for run in log if run["id"] not in staged]
    return {
        "nothing was killed": not killed,
        "failed runs": {said for code, said in results if code not in (0, -9) or "error" in said},
        "processes": processes_with(str(home)),
        "mounts": mount_tables() - mounts,
        "temp files": [
            *state.glob("tmp/*"),
            *state.glob("projects/*/staged/*"),
            *state.rglob("*.new"),
            *(litter() - temp),
        ],
        "ledger": None if ledger["status"] == "ok" and not ledger["pending"] else ledger,
        "lost entries": ledger["entries"] - ledger["aborted"] < RUNS - killed,
        "journals": finished < RUNS - killed or any(run["status"] == "running" for run in log),
        "failed undos": {done.stderr for done in taken_back if done.returncode},
        "in the project": set(project.rglob("*")) ^ {project / "files", project / "stell.yaml"},
    }


def main() -> int:
    if not sys.argv[1:]:
        subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    stell = Path(sys.argv[1] if sys.argv[1:] else ROOT / "target/release/stell").resolve()
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as home:
        findings = {kind: what for kind, what in soak(str(stell), Path(home)).items() if what}
    print(findings or "nothing was left behind")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())
