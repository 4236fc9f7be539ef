#!/usr/bin/env python3
"""Boots Debian's older cloud kernels under qemu, and tries each backend there.

Usage: scripts/kernels.py [STELL]. Needs Debian 12's apt, qemu-system-x86, busybox-static and cpio.
The guests have no network device. It prints a table, and exits 1 if anything failed.
"""

import json
import lzma
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SERIES = ("6.1", "6.12")
BACKENDS = ("mount", "landlock", "both")

# `pivot_root` does not work on the initial file system, so everything moves to a tmpfs first.
FIRST = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir /new; mount -t tmpfs -o mode=755 none /new; cp -a /bin /lib /lib64 /etc /*.sh /*.ko /new
exec switch_root /new /bin/sh /second.sh
"""
SECOND = """mkdir -p /proc /sys /dev /tmp /home/user; chmod 1777 /tmp; chown 1000:1000 /home/user
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mkdir /dev/pts /dev/shm; mount -t devpts -o ptmxmode=666 none /dev/pts
insmod /overlay.ko; ip link set lo up
su user -c 'sh /trial.sh'
poweroff -f
"""
TRIAL = f"""export HOME=/home/user PATH=/bin; mkdir ~/app; cd ~/app; echo
for backend in {" ".join(BACKENDS)}; do
    echo "proof $backend $(stell prove --json --backend $backend | tr -d ' \\n')"
    echo old > kept; echo old > gone
    stell run -q --backend $backend -- sh -c 'echo new > kept; rm gone; mkdir made'
    during=$(cat kept; ls); stell undo > /dev/null
    echo undo $backend $during / $(cat kept gone; ls)
done
"""


def sh(script: str, folder: Path) -> str:
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True)


def fetch_kernel(series: str, folder: Path) -> Path:
    """Unpacks the newest kernel of `series` into `folder`, and returns its image."""
    pattern = rf"^linux-image-{re.escape(series)}\..*-cloud-amd64-unsigned$"
    names = sh(f"apt-cache search --names-only '{pattern}' | cut -d' ' -f1 | sort -V", folder)
    if not names:
        sys.exit(f"apt knows no cloud kernel of the series {series}; run apt-get update")
    sh(f"apt-get -qq download {names.split()[-1]} 2>&1; dpkg-deb -x *.deb kernel", folder)
    return next(folder.glob("kernel/boot/vmlinuz-*"))


def pack(stell: Path, folder: Path) -> None:
    """Makes `initramfs` in `folder`, for the kernel that is unpacked there."""
    tree = folder / "tree"
    programs = {"bin/stell": str(stell), "bin/busybox": shutil.which("busybox") or "busybox"}
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", stell], text=True))
    for name, source in (programs | {path[1:]: path for path in libraries}).items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tree / name)
    module = next(folder.glob("kernel/**/overlay.ko*"))
    code = lzma.decompress(module.read_bytes()) if module.suffix == ".xz" else module.read_bytes()
    (tree / "overlay.ko").write_bytes(code)
    (tree / "etc").mkdir()
    (tree / "etc/passwd").write_text("user:x:1000:1000::/home/user:/bin/sh\n")
    for name, text in {"init": FIRST, "second.sh": SECOND, "trial.sh": TRIAL}.items():
        (tree / name).write_text(text)
    sh("chmod -R a+rX .; chmod +x init; find . | cpio --quiet -o -H newc > ../initramfs", tree)


def boot(image: Path, folder: Path) -> str:
    """What the guest prints."""
    qemu = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", "1024", "-nic", "none"]
    qemu += ["-nographic", "-no-reboot", "-kernel", str(image), "-initrd", "initramfs"]
    qemu += ["-append", "console=ttyS0 quiet panic=-1"]
    done = subprocess.run(
        qemu, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=1800, check=True
    )
    return done.stdout.decode(errors="replace").replace("\r", "")


def report(series: str, console: str) -> bool:
    """Prints a row for each backend, and says whether all is well."""
    is_well = True
    for backend in BACKENDS:
        if not (found := re.search(rf"^proof {backend} ({{.*}})$", console, re.MULTILINE)):
            sys.exit(console)
        proof = json.loads(found[1])
        undone = f"undo {backend} new kept made / old old gone kept\n" in console
        results = {name: it["result"] for name, it in proof.get("guarantees", {}).items()}
        held = sum(result == "held" for result in results.values())
        others = [f"{name} {result}" for name, result in results.items() if result != "held"]
        cells = [series, proof.get("landlock_abi"), backend, f"{held} held"]
        cells += [", ".join(others) or proof.get("error"), "undone" if undone else "NOT UNDONE"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        if not (proof["ok"] and undone):
            is_well = False
            for it in proof.get("guarantees", {}).values():
                failed = [a for a in it["attacks"] if a["outcome"] in ("got_through", "not_run")]
                print(*failed, sep="\n", end="\n" if failed else "", file=sys.stderr)
    return is_well


def main() -> int:
    if not sys.argv[1:]:
        subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    stell, results = Path(sys.argv[1] if sys.argv[1:] else ROOT / "target/release/stell"), []
    for series in SERIES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            image = fetch_kernel(series, folder)
            pack(stell.resolve(), folder)
            results.append(report(series, boot(image, folder)))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
