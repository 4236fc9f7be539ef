"""What a debugger does, in raw calls. The first argument names the case."""

import ctypes
import os
import signal
import sys
import time

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = [ctypes.c_long] * 4
TRACEME, SEIZE, TRACE_EXIT, SET_PTRACER = 0, 0x4206, 0x40, 0x59616D61
word = ctypes.create_string_buffer(b"before", 8)


def invite_tracers():
    """Where Yama is on, it would otherwise refuse them."""
    libc.prctl(SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)


def reach(pid, address):
    """Names each way that leads into the process. Only with an address is anything changed."""
    mine = ctypes.create_string_buffer(b"after", 8)
    local, remote = ((ctypes.c_long * 2)(at, 8) for at in (ctypes.addressof(mine), address))
    for name, call in (("write", libc.process_vm_writev), ("read", libc.process_vm_readv)):
        # A bad address is noticed only once the process has been let in.
        if call(pid, local, 1, remote, 1, 0) == 8 or ctypes.get_errno() == 14:
            print(name)
    if libc.ptrace(SEIZE, pid, 0, 0) == 0:
        print("trace")


def target():
    invite_tracers()
    print(os.getpid(), ctypes.addressof(word), flush=True)
    sys.stdin.read()
    print(word.value.decode())


def given():
    reach(int(sys.argv[2]), int(sys.argv[3]))


def child():
    pid = os.fork()
    if pid == 0:
        time.sleep(60)
    reach(pid, ctypes.addressof(word))
    os.kill(pid, signal.SIGKILL)


def parent():
    reach(os.getppid(), 0)


def traceme():
    signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
    print(libc.ptrace(TRACEME, 0, 0, 0))
    os.kill(os.getpid(), signal.SIGUSR1)


def cling():
    """Leaves a process behind whose own child traces it, and never lets it exit."""
    ready, says_ready = os.pipe()
    if os.fork() == 0:
        invite_tracers()
        if os.fork() == 0:
            os.write(says_ready, b"%d" % libc.ptrace(SEIZE, os.getppid(), 0, TRACE_EXIT))
        time.sleep(60)
        os._exit(0)
    print(os.read(ready, 8).decode())


globals()[sys.argv[1]]()
