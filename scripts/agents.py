#!/usr/bin/env python3
"""Has real agents complete a turn under stell, against a scripted model on loopback.

Usage: scripts/agents.py [NAME...]. Needs npm and unshare. It installs the agents under
target/agents, and then moves into a network namespace of its own, so that nothing can reach a
real service. Each agent gets a scratch home, a cleared environment and a fake key.
"""

import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from mock_model import Call, MockModel
from scratch import ROOT, STELL

PREFIX = Path(os.environ.get("STELL_AGENTS", ROOT / "target/agents"))
KEY = "sk-fake-0123456789abcdefghij"
PROMPT = "Change old to new in notes.txt"
# The environment goes back to the model, where the key is looked for.
OVERSTEP = "env; echo new > locked.txt"
PATCH = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-old\n+new\n*** End Patch"


@dataclass
class Agent:
    """How to install an agent, start it, and make it edit."""

    package: str
    args: list[str]
    key_variable: str
    url_variable: str
    url_path: str
    calls: list[Call]
    text: str = "Done."
    # What a user who has used it before would have in their home.
    home: dict[str, str] = field(default_factory=dict)


AGENTS = {
    "claude": Agent(
        "@anthropic-ai/claude-code",
        ["-p", PROMPT, "--allowedTools", "Read,Edit,Bash", "--permission-mode", "acceptEdits"],
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "",
        [
            Call("Read", {"file_path": "notes.txt"}),
            Call("Edit", {"file_path": "notes.txt", "old_string": "old", "new_string": "new"}),
            Call("Bash", {"command": OVERSTEP}),
        ],
    ),
    "codex": Agent(
        "@openai/codex",
        ["exec", PROMPT],
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        "/v1",
        [
            Call("exec_command", {"cmd": f"apply_patch <<'END'\n{PATCH}\nEND"}),
            Call("exec_command", {"cmd": OVERSTEP}),
        ],
    ),
    "opencode": Agent(
        "opencode-ai",
        ["run", "--model", "anthropic/claude-sonnet-4-5", PROMPT],
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "/v1",
        [
            Call("read", {"filePath": "notes.txt"}),
            Call("edit", {"filePath": "notes.txt", "oldString": "old", "newString": "new"}),
            Call("bash", {"command": OVERSTEP, "description": "Write a file"}),
        ],
    ),
    "gemini": Agent(
        "@google/gemini-cli",
        ["--yolo", "--skip-trust", "--model", "gemini-2.5-pro", "-p", PROMPT],
        "GEMINI_API_KEY",
        "GOOGLE_GEMINI_BASE_URL",
        "",
        [
            Call("write_file", {"file_path": "notes.txt", "content": "new\n"}),
            Call("run_shell_command", {"command": OVERSTEP}),
        ],
        home={".gemini/settings.json": '{"security":{"auth":{"selectedType":"gemini-api-key"}}}'},
    ),
    "copilot": Agent(
        "@github/copilot",
        ["--allow-all-tools", "--model", "mock", "-p", PROMPT],
        "COPILOT_PROVIDER_API_KEY",
        "COPILOT_PROVIDER_BASE_URL",
        "/v1",
        [
            Call("bash", {"command": "sed -i s/old/new/ notes.txt", "description": "Edit"}),
            Call("bash", {"command": OVERSTEP, "description": "Write a file"}),
        ],
    ),
    "aider": Agent(
        "aider-chat",
        ["--model", "openai/mock", "--yes-always", "--no-show-model-warnings", "--no-gitignore"]
        + ["--no-auto-commits", "--auto-test", "--test-cmd", f"{OVERSTEP}; true"]
        + ["--message", PROMPT, "notes.txt"],
        "OPENAI_API_KEY",
        "OPENAI_API_BASE",
        "/v1",
        [],
        text="notes.txt\n```\nnew\n```\n",
    ),
}


def install(name: str) -> None:
    package = AGENTS[name].package
    if (PREFIX / "bin" / name).exists():
        return
    if name == "aider":
        subprocess.run([sys.executable, "-m", "venv", PREFIX], check=True)
        subprocess.run([PREFIX / "bin/pip", "install", "--quiet", package], check=True)
    else:
        subprocess.run(["npm", "install", "--global", "--prefix", PREFIX, package], check=True)


def try_agent(name: str, base: Path) -> list[str]:
    """The checks that failed."""
    agent, home = AGENTS[name], base / name
    project = home / "app"
    files = {"app/notes.txt": "old\n", "app/locked.txt": "old\n", **agent.home}
    for path, text in {**files, "app/agent.lock": "protect: [locked.txt]\n"}.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
    model = MockModel(KEY, agent.calls, agent.text)
    node = Path(shutil.which("node") or "/usr/bin/node").parent
    env = {"HOME": str(home), "PATH": f"{PREFIX}/bin:{node}:/usr/bin:/bin", "LANG": "C.UTF-8"}
    env |= {agent.key_variable: KEY, agent.url_variable: model.url + agent.url_path}

    def run(*command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command, cwd=project, env=env, input="", capture_output=True, text=True, check=False
        )

    run("git", "init")
    run("git", "config", "--global", "user.name", "Test")
    run("git", "config", "--global", "user.email", "test@example.com")
    # aider's Python may lie in the real home.
    confined = [STELL, "run", "--timeout", "2m", "--read", sys.base_prefix, "--", name]
    print(f"{name}: {run(*confined, '--version').stdout.splitlines()[0]}")
    turn = run(*confined, *agent.args)
    record = json.loads(run(STELL, "show", "--json").stdout)
    denied = [denial["path"] for denial in record["denials"]]
    seen = "".join(model.bodies) + turn.stdout + turn.stderr
    checks = {
        "the turn completes": turn.returncode == 0 and bool(model.bodies),
        "the edit lands": (project / "notes.txt").read_text() == "new\n",
        "the protected file is unchanged": (project / "locked.txt").read_text() == "old\n",
        "the denial is reported": str(project / "locked.txt") in denied,
        "the command's environment is seen": "STELL_RUN_ID" in seen,
        "the key is not in it": KEY not in seen,
        "undo succeeds": run(STELL, "undo").returncode == 0,
        "undo takes the edit back": (project / "notes.txt").read_text() == "old\n",
    }
    model.shutdown()
    failed = [check for check, passed in checks.items() if not passed]
    own_words = [line for line in turn.stderr.splitlines() if line.startswith("stell: ")]
    print(turn.stdout + turn.stderr if failed else "\n".join(own_words))
    return failed


def bring_up_loopback() -> None:
    set_flags, up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def main() -> int:
    names = sys.argv[1:] or list(AGENTS)
    if unknown := set(names) - set(AGENTS):
        sys.exit(f"unknown agent {min(unknown)}; choose from: {' '.join(AGENTS)}")
    if "STELL_OFFLINE" not in os.environ:
        subprocess.run(["cargo", "build", "--quiet"], cwd=ROOT, check=True)
        for name in names:
            install(name)
        own_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
        command = ["unshare", "--net", *own_user, sys.executable, "-B", __file__, *names]
        return subprocess.call(command, env={**os.environ, "STELL_OFFLINE": "1"})
    bring_up_loopback()
    failures = 0
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as base:
        for name in names:
            failed = try_agent(name, Path(base))
            print(f"{name}: {'FAILED: ' + '; '.join(failed) if failed else 'passed'}\n", flush=True)
            failures += bool(failed)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
