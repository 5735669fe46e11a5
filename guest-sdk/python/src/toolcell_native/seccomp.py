"""Refuses the system calls that could undo the confinement, or mostly serve kernel exploits."""

from __future__ import annotations

import errno
import os

from toolcell_native import linux

# Each pair of call numbers below is for x86-64 and AArch64. This table gives an architecture's
# index in those pairs, and the id by which the kernel names it.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_DENIED = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fsopen": (430, 430),
    "fspick": (433, 433),
    "io_uring_setup": (425, 425),
    "keyctl": (250, 219),
    "mount": (165, 40),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "open_by_handle_at": (304, 265),
    "open_tree": (428, 428),
    "open_tree_attr": (467, 467),
    "perf_event_open": (298, 241),
    "pivot_root": (155, 41),
    "request_key": (249, 218),
    "setns": (308, 268),
    "syslog": (103, 116),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
# These calls can hold memory that no process has mapped, which only a cgroup counts.
_SHARED_MEMORY = {"memfd_create": (319, 279), "msgget": (68, 186), "shmget": (29, 194)}
_CLONE, _CLONE3, _SOCKET = (56, 220), 435, (41, 198)
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_CLONE_NEWUSER = 0x10000000
_X32_CALLS = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x50000
_FILTER_MODE = 2


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return linux.words(2, code) + bytes((skip_if_true, skip_if_false)) + linux.words(4, value)


def _when(test: int, value: int, *then: bytes) -> bytes:
    body = b"".join(then)
    return _step(test, value, 0, len(body) // 8) + body


def install(
    *, allow_unix_sockets: bool, allow_internet_sockets: bool, allow_shared_memory: bool
) -> None:
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(f"there is no system call filter for {machine}")
    column, architecture = _ARCHITECTURES[machine]
    allow, deny = _step(_RETURN, _ALLOW), _step(_RETURN, _FAIL_WITH | errno.EPERM)
    absent = _step(_RETURN, _FAIL_WITH | errno.ENOSYS)
    argument = _step(_LOAD, _FIRST_ARGUMENT)
    denied = {**_DENIED, **({} if allow_shared_memory else _SHARED_MEMORY)}
    # Other families, such as vsock, ignore network namespaces.
    families = [_AF_INET, _AF_INET6, _AF_NETLINK] * allow_internet_sockets
    families += [_AF_UNIX] * allow_unix_sockets
    no_family = deny if allow_internet_sockets else _step(_RETURN, _FAIL_WITH | errno.EAFNOSUPPORT)
    program = b"".join(
        [
            _step(_LOAD, _ARCHITECTURE),
            _step(_IF_EQUAL, architecture, 1, 0),
            absent,
            _step(_LOAD, _NUMBER),
            _when(_IF_AT_LEAST, _X32_CALLS, absent),
            *(_when(_IF_EQUAL, numbers[column], deny) for numbers in denied.values()),
            # A filter cannot read the flags of clone3. If that call is absent, libc uses clone.
            _when(_IF_EQUAL, _CLONE3, absent),
            _when(
                _IF_EQUAL, _CLONE[column], argument, _when(_IF_ANY_BIT, _CLONE_NEWUSER, deny), allow
            ),
            _when(
                _IF_EQUAL,
                _SOCKET[column],
                argument,
                *(_when(_IF_EQUAL, family, allow) for family in families),
                no_family,
            ),
            allow,
        ]
    )
    header = linux.words(8, len(program) // 8, linux.address(program))
    linux.prctl(linux.PR_SET_SECCOMP, _FILTER_MODE, header)
