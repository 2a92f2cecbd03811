"""The security boundary: what the kernel still lets this process do.

A confined child can compute, take memory, and use the descriptors that it already holds. Any other
system call fails with EPERM. No restriction can be lifted again.
"""

import ctypes
import errno
import os
import resource
import struct
import sys
from contextlib import suppress

from pyflow.errors import UsageError

_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# Each call's number on x86-64 and on arm64. `close` is left out to keep the lifeline open.
_ALLOWED = {
    "read": (0, 63),
    "write": (1, 64),
    "readv": (19, 65),
    "writev": (20, 66),
    "ppoll": (271, 73),
    "poll": (7, 73),  # arm64 has ppoll alone.
    "brk": (12, 214),
    "mmap": (9, 222),
    "mremap": (25, 216),
    "munmap": (11, 215),
    "mprotect": (10, 226),
    "futex": (202, 98),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sigaltstack": (131, 132),
    "restart_syscall": (219, 128),
    "clock_gettime": (228, 113),
    "getrandom": (318, 278),
    "getpid": (39, 172),
    "gettid": (186, 178),
    "getcwd": (79, 17),  # Always "/"; `os.path.relpath` asks.
    "exit": (60, 93),
    "exit_group": (231, 94),
}

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_BPF_LOAD, _BPF_JUMP_IF_EQUAL, _BPF_RETURN = 0x20, 0x15, 0x06
_RETURN_ALLOW, _RETURN_ERRNO = 0x7FFF0000, 0x00050000
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446

_libc = ctypes.CDLL(None)


def confine(*, memory_mb: int, unconfined: bool) -> list[str]:
    """Apply every mechanism that this machine has, and name those applied."""
    _limit_resources(memory_mb)
    applied, refusal = ["rlimits"], None
    if sys.platform == "darwin" and (refusal := _seatbelt()) is None:
        return ["seatbelt", *applied]
    if sys.platform == "linux" and _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0:
        # Landlock leaves sockets and processes open, so it is not enough on its own.
        if _landlock():
            applied.insert(0, "landlock")
        if _seccomp():
            return ["seccomp", *applied]
    if unconfined:
        return applied
    if refusal is not None:
        raise UsageError(
            f"macOS would not confine the flow ({refusal}). Seatbelt cannot be entered twice, so "
            "this happens when pyflow is started inside a sandbox, such as a coding agent's. Start "
            "it outside, or, if you trust the flow as you would a script, with --unconfined"
        )
    machine = os.uname()
    raise UsageError(
        f"cannot confine the flow on this system ({machine.sysname} {machine.machine}): that takes "
        "seccomp on 64-bit x86 or Arm Linux, or Seatbelt on macOS. If you trust the flow as you "
        "would a script, run it with --unconfined"
    )


def _limit_resources(memory_mb: int) -> None:
    mapped = 0  # The limit is the flow's own, on top of what the interpreter has mapped.
    with suppress(OSError), open("/proc/self/statm", "rb") as sizes:
        mapped = int(sizes.read().split()[0]) * resource.getpagesize()
    for kind, wanted in (
        (resource.RLIMIT_AS, min(mapped + (memory_mb << 20), sys.maxsize)),
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_NPROC, 0),
    ):
        present = resource.getrlimit(kind)[0]
        limit = wanted if present == resource.RLIM_INFINITY else min(wanted, present)
        try:
            resource.setrlimit(kind, (limit, limit))
        except ValueError:
            if sys.platform == "linux":  # macOS refuses most limits on address space.
                raise


def _seccomp() -> bool:
    machine = os.uname().machine
    if machine not in _AUDIT_ARCH or sys.maxsize < 1 << 32:
        return False
    column = list(_AUDIT_ARCH).index(machine)
    numbers = [row[column] for row in _ALLOWED.values()]
    # Each is (operation, steps to skip if true, steps to skip if false, operand).
    steps = [
        (_BPF_LOAD, 0, 0, 4),  # The architecture: another one numbers its calls differently.
        (_BPF_JUMP_IF_EQUAL, 0, len(numbers) + 1, _AUDIT_ARCH[machine]),
        (_BPF_LOAD, 0, 0, 0),  # The call's number.
        *((_BPF_JUMP_IF_EQUAL, len(numbers) - i, 0, number) for i, number in enumerate(numbers)),
        (_BPF_RETURN, 0, 0, _RETURN_ERRNO | errno.EPERM),
        (_BPF_RETURN, 0, 0, _RETURN_ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    return _call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0) == 0


def _landlock() -> bool:
    """Handle every right that this kernel knows, and grant none."""
    version = _call("syscall", _LANDLOCK_CREATE_RULESET, 0, 0, 1)
    if version < 1:
        return False
    file_rights = {1: 13, 2: 14, 3: 15, 4: 15}.get(version, 16)
    tcp, scopes = (0b11 if version >= since else 0 for since in (4, 6))
    rights = struct.pack("QQQ", (1 << file_rights) - 1, tcp, scopes)
    ruleset = _call("syscall", _LANDLOCK_CREATE_RULESET, rights, len(rights), 0)
    if ruleset < 0:
        return False
    raised = _call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return raised


def _seatbelt() -> str | None:
    """Enter Seatbelt, or say why that failed."""
    error = ctypes.c_char_p()
    if _call("sandbox_init", b"(version 1) (deny default)", 0, ctypes.addressof(error)) == 0:
        return None
    return (error.value or b"no reason given").decode(errors="replace")


def _call(function: str, *arguments: int | bytes) -> int:
    words = (ctypes.c_ulong(value) if isinstance(value, int) else value for value in arguments)
    return int(getattr(_libc, function)(*words))
