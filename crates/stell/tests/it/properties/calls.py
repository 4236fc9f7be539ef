"""Usage: calls.py SEED COUNT [NAME...]. Makes random file calls in the working folder, which must be
empty. With NAMEs, those are among the files' names, and only the calls that a copy bears are made.

It prints each call with its result, and then the tree. Nothing that it prints depends on the time or
on the folder's place, so two runs can be compared line by line.
"""

import ctypes
import errno
import fcntl
import os
import random
import socket
import stat
import struct
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
OPENAT2, AT_FDCWD = 437, -100
TOP = os.getcwd()
SETTINGS = sys.argv[3:]
NAMES = [*SETTINGS, "a", "b", "c", "d"][:4]
MODES = [0o777, 0o755, 0o700, 0o666, 0o644, 0o2775, 0o1777] * 3 + [0o500, 0o444, 0o300, 0]
OPEN_FLAGS = [
    *[os.O_CREAT] * 4,
    *(os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_CLOEXEC, os.O_SYNC),
    os.O_TMPFILE,
]
if SETTINGS:
    MODES, OPEN_FLAGS = [0o777, 0o755, 0o700], OPEN_FLAGS[:-1]
# One that gives the owning group and others no access.
ACL = struct.pack("<I" + "HHi" * 3, 2, 1, 7, -1, 4, 0, -1, 32, 0, -1)
os.closerange(3, 1024)
pick = random.Random(sys.argv[1])
files, folders = [], []


class Skip(Exception):
    """The call would leave the working folder, or has nothing to act on."""


def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def one_of(descriptors):
    if not descriptors:
        raise Skip
    return pick.choice(descriptors)


def relative():
    parts = pick.choices(NAMES * 6 + [".", ".."], k=pick.choice([1, 1, 1, 2, 2, 3]))
    return "/".join(parts) + pick.choice([""] * 12 + ["/", "/."])


def path(base=None, follows=False):
    """A path in one of its many spellings, which stays beneath the top."""
    starts = [""] * 8 + [f"{TOP}/", "/proc/self/cwd/", "/proc/thread-self/cwd/", "./"]
    starts += [f"/proc/self/task/{os.getpid()}/cwd/", f"/proc/self/root{TOP}/"]
    starts += [f"/dev/fd/{folder}/" for folder in folders[:2]]
    text = pick.choice(starts) + relative()
    if follows and files and pick.random() < 0.1:
        text = f"/proc/self/fd/{pick.choice(files)}"
    whole = text if base is None else os.path.join(f"/proc/self/fd/{base}", text)
    if not os.path.realpath(whole).startswith(f"{TOP}/"):
        raise Skip
    shown.append(text.replace(TOP, "TOP").replace(f"task/{os.getpid()}/", "task/PID/"))
    return text


def at(follows=False):
    base = pick.choice([None, None, *folders[:1], *folders[-1:]])
    shown.append(base)
    return base, path(base, follows)


def raw_at(follows=False):
    base, text = at(follows)
    return AT_FDCWD if base is None else base, text.encode()


def choose(choices):
    shown.append(pick.choice(choices))
    return shown[-1]


def open_flags():
    flags = pick.choice([os.O_RDONLY, os.O_WRONLY, os.O_WRONLY, os.O_RDWR]) | os.O_NONBLOCK
    for flag in pick.sample(OPEN_FLAGS, pick.randrange(4)):
        flags |= flag
    shown.append(oct(flags))
    return flags


def opened(fd):
    found = os.fstat(fd)
    state = [fd, fcntl.fcntl(fd, fcntl.F_GETFD), oct(found.st_mode)]
    state.append(fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_SYNC))
    if stat.S_ISFIFO(found.st_mode) or SETTINGS:
        os.close(fd)
        return state
    kept = folders if stat.S_ISDIR(found.st_mode) else files
    kept.append(fd)
    if len(kept) > 4:
        os.close(kept.pop(0))
    return state


def do_open():
    return opened(check(LIBC.openat(*raw_at(True), open_flags(), choose(MODES))))


def do_open_folder():
    return opened(os.open(path(), choose([os.O_RDONLY, os.O_PATH]) | os.O_DIRECTORY))


def do_openat2():
    base, text = raw_at(True)
    flags, limits = open_flags(), choose([0, 1, 2, 4, 8, 16, 24])
    if limits == 1 and text.startswith(b"/"):
        # It would cross the sandbox's own mounts.
        raise Skip
    if limits & 16 and pick.random() < 0.5:
        text = b"/" + text
    mode = choose(MODES) if flags & os.O_CREAT or pick.random() < 0.1 else 0
    return opened(
        check(LIBC.syscall(OPENAT2, base, text, struct.pack("QQQ", flags, mode, limits), 24))
    )


def do_write():
    return os.write(one_of(files), b"text")


def do_mkdir():
    return check(LIBC.mkdirat(*raw_at(), choose(MODES)))


def do_mknod():
    base, text = at()
    return os.mknod(text, choose([stat.S_IFIFO, stat.S_IFREG, 0]) | choose(MODES), dir_fd=base)


def do_symlink():
    return check(LIBC.symlinkat(choose([relative()] * 9 + [""]).encode(), *raw_at()))


def do_unlink():
    return check(LIBC.unlinkat(*raw_at(), choose([0] * 6 + [0x200] * 4 + [1])))


def do_rename():
    return check(LIBC.renameat2(*raw_at(), *raw_at(), choose([0, 0, 0, 1, 0 if SETTINGS else 2])))


def do_link():
    return check(LIBC.linkat(*raw_at(), *raw_at(), choose([0, 0x400, 0x400])))


def do_link_open_file():
    source = f"/proc/self/fd/{one_of(files)}".encode()
    return check(LIBC.linkat(AT_FDCWD, source, *raw_at(), 0x400))


def do_truncate():
    return os.truncate(path(follows=True), choose([0, 2, 9, -1]))


def target():
    return choose([one_of(files + folders)]) if pick.random() < 0.3 else path(follows=True)


def do_chmod():
    return os.chmod(target(), choose(MODES))


def do_chown():
    return os.chown(target(), choose([-1, os.geteuid()]), choose([-1, os.getegid()]))


def do_utime():
    text, follows = path(), choose([True, False])
    os.utime(text, ns=(5, choose([7, 10**18])), follow_symlinks=follows)
    return os.stat(text, follow_symlinks=follows).st_mtime_ns


def do_attribute():
    if choose(["set", "set", "remove"]) == "remove":
        return os.removexattr(target(), choose(["user.x", "system.posix_acl_default"]))
    name, value = choose([("user.x", b"1"), ("user.y", b""), ("system.posix_acl_default", ACL)])
    return os.setxattr(target(), name, value, choose([0, 0, os.XATTR_CREATE, os.XATTR_REPLACE]))


def do_umask():
    return os.umask(choose([0, 0o22, 0o22, 0o27, 0o77]))


def do_chdir():
    return os.chdir(TOP if pick.random() < 0.7 else path())


def do_bind():
    with socket.socket(socket.AF_UNIX) as it:
        text = path()
        it.bind(text)
        # A path that enters the project from one of these is reported with its links resolved.
        if text.startswith((TOP, "/proc/self/root", "/proc/self/task")):
            return os.path.samefile(it.getsockname(), text)
        return it.getsockname() == text


def show_tree(folder):
    for name in sorted(os.listdir(folder)):
        entry = os.path.join(folder, name)
        found = os.lstat(entry)
        facts = [entry.removeprefix(TOP), oct(found.st_mode)]
        if stat.S_ISLNK(found.st_mode):
            print(*facts, os.readlink(entry))
            continue
        os.chmod(entry, stat.S_IMODE(found.st_mode) | 0o700)
        facts.append(sorted((key, os.getxattr(entry, key)) for key in os.listxattr(entry)))
        if stat.S_ISREG(found.st_mode):
            with open(entry, "rb") as file:
                facts += [found.st_nlink, file.read()]
        print(*facts)
        if stat.S_ISDIR(found.st_mode):
            show_tree(entry)


CALLS = [call for name, call in globals().items() if name.startswith("do_")]
if SETTINGS:
    CALLS = [do_mknod, do_symlink, do_truncate, do_chmod, do_chown, do_umask, do_open, do_rename]
CALLS += [do_open, do_open, do_mkdir, do_mkdir, do_unlink, do_unlink, do_unlink, do_rename]
for _ in range(int(sys.argv[2])):
    call, shown = pick.choice(CALLS), []
    try:
        outcome = call()
    except Skip:
        continue
    except OSError as error:
        outcome = errno.errorcode.get(error.errno, error)
    print(call.__name__, *shown, "->", outcome)
show_tree(TOP)
