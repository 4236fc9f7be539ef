#!/usr/bin/env python3
"""Has securesystemslib, an independent implementation of DSSE, verify one of stell's receipts.

Usage: scripts/dsse.py. It installs that library under target/, and runs stell in a scratch home.
"""

import hashlib
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from scratch import STELL, main_with


def check(home: Path) -> None:
    # They exist only in the environment that main_with makes.
    dsse, signer = import_module("securesystemslib.dsse"), import_module("securesystemslib.signer")
    errors = import_module("securesystemslib.exceptions")
    pem = import_module("cryptography.hazmat.primitives.serialization")

    def stell(*args: str) -> bytes:
        command, env = (
            [STELL, *args],
            {"HOME": str(home), "PATH": "/usr/bin:/bin"},
        )
        return subprocess.check_output(command, cwd=home / "app", env=env)

    stell("run", "--author", "alice", "--", "sh", "-c", "echo hello > greeting")
    envelope = dsse.Envelope.from_dict(json.loads(stell("receipt")))
    keys = []
    for name in ("authors/alice", "environment"):
        key = pem.load_pem_public_key((home / f".local/state/stell/keys/{name}.pub").read_bytes())
        keyid = hashlib.sha256(key.public_bytes_raw()).hexdigest()
        keys.append(signer.SSlibKey.from_crypto(key, keyid))

    envelope.verify(keys, threshold=2)
    written = [{"name": "greeting", "digest": {"sha256": hashlib.sha256(b"hello\n").hexdigest()}}]
    if json.loads(envelope.payload)["subject"] != written:
        sys.exit("the receipt does not list the file")
    envelope.payload = envelope.payload.replace(b"greeting", b"farewell")
    try:
        envelope.verify(keys, threshold=1)
    except errors.VerificationError:
        print("both signatures verify, and neither does once the payload is changed")
    else:
        sys.exit("a changed payload verifies")


if __name__ == "__main__":
    main_with("securesystemslib[crypto]", check)
