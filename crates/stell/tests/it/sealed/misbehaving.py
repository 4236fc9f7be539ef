"""A package that does whatever its input says, and reports whether that worked."""

import ctypes
import json
import mmap
import os
import resource
import socket
import sys

libc = ctypes.CDLL(None, use_errno=True)


def call(number, *args):
    if libc.syscall(number, *args) < 0:
        raise OSError(ctypes.get_errno(), "refused")


def machine_code(text):
    page = mmap.mmap(-1, 4096, prot=7)
    page.write(bytes.fromhex(text))
    ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()


def descriptors():
    return [fd for fd in range(3, 1024) if libc.fcntl(fd, 1) >= 0]


def limits():
    names = ("CPU", "AS", "FSIZE", "NOFILE", "CORE")
    return [resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[1] for name in names]


def send(family, kind, address):
    with socket.socket(family, kind) as it:
        it.connect(address)
        it.send(b"x")


with open("input.json") as source:
    attack = json.load(source)
try:
    report = {"worked": repr(eval(attack))}
except (OSError, MemoryError, ValueError) as error:
    report = {"refused": getattr(error, "errno", None) or type(error).__name__}
sys.stdout.flush()
with open("output/result.json", "w") as result:
    json.dump(report, result)
os._exit(0)
