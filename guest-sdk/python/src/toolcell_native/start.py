"""Sets the sandbox up as the host asks, then supervises it.

Unless a container already isolates us, the first process stays outside as the keeper: it waits for
the supervisor and removes whatever the run had, however the run ends.
"""

from __future__ import annotations

import _signal
import _socket
import os
import sys

from toolcell_native import cgroups, messages, processes, proof, restrictions
from toolcell_native.children import World
from toolcell_native.meter import Meter
from toolcell_native.supervisor import Supervisor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO, NoReturn

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# A connection can drop without a sign, and the heartbeat begins only with the supervisor.
_SETUP_SECONDS = 1800
_DIRECT_RPC_FD, _DIRECT_RPC_PATH = 3, "/dev/toolcell-rpc"


class CannotConfine(Exception):
    def __init__(self, problem: Exception, needs_user_namespace: bool = False) -> None:
        restriction = restrictions.behind(problem) if needs_user_namespace else None
        self.report = {"cause": str(problem), "restriction": restriction}


class LargerPages(Exception):
    """The container's tmpfs was sized for smaller pages than this kernel has."""


def main(stream: BinaryIO, cache: str, yaml_zip: bytes) -> NoReturn:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    try:
        setup, contents = messages.receive(stream)
        setup["contents"] = contents
        if setup["key"]:
            from toolcell_native.cipher import Cipher

            messages.cipher = Cipher(bytes(setup["key"]))
        supervisor = _set_up(setup, stream, cache, yaml_zip)
    except EOFError:
        os._exit(0)
    except CannotConfine as problem:
        messages.send_to_host({"CannotConfine": problem.report})
    except LargerPages:
        messages.send_to_host({"LargerPages": os.sysconf("SC_PAGE_SIZE")})
    except proof.WrongWorkspace as problem:
        messages.send_to_host({"WrongWorkspace": str(problem)})
    except (OSError, RuntimeError) as problem:
        messages.send_to_host({"Failed": str(problem)})
    else:
        supervisor.run()
    os._exit(0)


def _set_up(setup: dict[str, Any], stream: BinaryIO, cache: str, yaml_zip: bytes) -> Supervisor:
    why_unconfined = None
    if setup["may_fall_back"]:
        from toolcell_native import trial

        if why_unconfined := trial.why_unconfinable(setup):
            setup["isolation"] = "none"
    isolation, limits = setup["isolation"], setup["limits"]
    watch = None
    if setup["in_place"]:
        from toolcell_native import remote

        watch = remote.ask_for_masks(setup, stream, cache)
    store = None
    if setup["copy"]:
        from toolcell_native import copy

        store = copy.open_store(cache, setup["copy"]["store"])

    workspace, scratch, data = "/workspace", "/tmp", "/mnt/data"
    if isolation == "container":
        is_in_tmpfs = setup["copy"] and not setup["source"]
        if is_in_tmpfs and os.sysconf("SC_PAGE_SIZE") > setup["page_bytes"]:
            raise LargerPages
        groups = cgroups.of_container(limits)
        if setup["is_private"] and not os.path.exists(data):
            os.symlink(workspace, data)
            data = workspace
    else:
        groups = cgroups.create(limits)
        if isolation == "none":
            workspace, scratch, data = _start_unconfined(setup, groups)
            if why_unconfined:
                trial.link_data_folder(data)
        else:
            _start_confined(setup, groups)
    _signal.signal(_signal.SIGALRM, lambda *_: os._exit(1))
    _signal.alarm(_SETUP_SECONDS)

    listing = copy.fill(workspace, setup["copy"], store, stream) if setup["copy"] else None
    rpc = _direct_rpc(isolation) if setup["direct_rpc"] else None
    writable_fd = _seal(setup, groups) if isolation != "none" else None
    if watch:
        watch.root = workspace
    if setup["copy"] and isolation != "kernel":
        listing = copy.take_write_permission(workspace, setup)
    elif setup["copy"] and setup["masks"]:
        from toolcell_native.listing import survey

        # The masks have been mounted since, and must not look like the script's changes.
        listing = survey(workspace)
    world = World((workspace, scratch, data), setup["is_private"], rpc, yaml_zip)
    os.chdir(world.directory)
    if setup["layer"]:
        from toolcell_native import layered

        layered.install()
    if setup["shares_layer"] and rpc is not None:
        _send_handle(rpc, workspace)

    bounded = {scratch: not setup["scratch"], workspace: not setup["source"]}
    bounded.setdefault(data, not setup["data"])
    # Docker gives /dev/shm a file system of its own, which counts towards the same limit.
    bounded["/dev/shm"] = bool(limits["container_memory_bytes"]) and not setup["is_pod"]
    disks = [path for path in bounded if bounded[path]] if isolation != "none" else []
    meter = Meter(limits, groups, disks, isolation != "none", setup["is_pod"])
    world.env = _environment(setup, world)
    world.writable_fd = writable_fd
    _signal.alarm(0)
    _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)
    ready = {"python": sys.executable, "limits": meter.methods(), "listing": listing}
    messages.send_to_host({"Ready": {**ready, "why_unconfined": why_unconfined}})
    return Supervisor(world, meter, watch)


def _direct_rpc(isolation: str) -> int | None:
    """Returns the socket for tool calls, or None if a container cannot connect to it."""
    if isolation != "container":
        return _DIRECT_RPC_FD
    client = _socket.socket(_socket.AF_UNIX)
    return None if client.connect_ex(_DIRECT_RPC_PATH) else client.detach()


def _send_handle(socket_fd: int, folder: str) -> None:
    socket, handle = _socket.socket(fileno=socket_fd), os.open(folder, os.O_RDONLY)
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, handle.to_bytes(4, sys.byteorder))
    socket.sendmsg([b"."], [rights])
    socket.detach()
    os.close(handle)


def _start_confined(setup: dict[str, Any], groups: cgroups.Groups) -> None:
    try:
        from toolcell_native import jail

        jail.enter_user_namespace()
    except (OSError, ImportError) as problem:
        groups.remove()
        raise CannotConfine(problem, needs_user_namespace=True) from None
    _fork_from_keeper(groups, None)
    try:
        jail.build(setup)
    except OSError as problem:
        raise CannotConfine(problem, needs_user_namespace=True) from None


def _start_unconfined(setup: dict[str, Any], groups: cgroups.Groups) -> tuple[str, str, str]:
    import tempfile

    folder = os.path.realpath(tempfile.mkdtemp(prefix="toolcell-run-"))
    processes.adopt_orphans()
    _fork_from_keeper(groups, folder)
    processes.adopt_orphans()
    for name in ("workspace", "tmp", "data"):
        os.mkdir(f"{folder}/{name}")
    workspace = setup["source"] or f"{folder}/workspace"
    data = workspace if setup["is_private"] else setup["data"] or f"{folder}/data"
    return workspace, setup["scratch"] or f"{folder}/tmp", data


def _fork_from_keeper(groups: cgroups.Groups, folder: str | None) -> None:
    supervisor = os.fork()
    if not supervisor:
        os.setsid()
        return
    for number in (_signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM):
        _signal.signal(number, lambda *_: os.kill(supervisor, _signal.SIGKILL))
    processes.keep_only([])
    os.waitpid(supervisor, 0)
    for number in (_signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM):
        _signal.signal(number, _signal.SIG_IGN)
    if folder:
        from toolcell_native import copy

        processes.kill_descendants(os.getpid())
        copy.remove_tree(folder)
    groups.remove()
    os._exit(0)


def _seal(setup: dict[str, Any], groups: cgroups.Groups) -> int | None:
    """Mounts the masks, checks the mounts and drops privileges. Returns `World.writable_fd`."""
    writable_fd = None
    try:
        from toolcell_native import jail, linux, seccomp

        if os.getpid() != 1:
            raise OSError("the sandbox has no process namespace of its own")
        if setup["isolation"] == "kernel":
            writable_fd = jail.writable_view() if setup["copy"] else None
            jail.seal(setup)
        proof.check(setup)
        linux.drop_privileges()
        shares_sockets = setup["network"] and not linux.scope_abstract_sockets()
        seccomp.install(
            allow_unix_sockets=not shares_sockets,
            # A network policy may be ignored, or take effect only some time after the start.
            allow_internet_sockets=setup["network"] or not setup["is_pod"],
            allow_shared_memory="memory" in groups.enforced,
        )
    except (OSError, ImportError) as problem:
        raise CannotConfine(problem) from None
    return writable_fd


def _environment(setup: dict[str, Any], world: World) -> dict[str, str]:
    isolation, scratch = setup["isolation"], world.scratch
    # A container's variables come from its image, not from the host, so they are kept.
    variables = dict(os.environ) if isolation == "container" else {}
    variables = {
        name: value for name, value in variables.items() if not name.startswith("KUBERNETES_")
    }
    path = _SYSTEM_PATH if isolation == "kernel" else os.environ.get("PATH", _SYSTEM_PATH)
    variables.update(PATH=f"{os.path.dirname(sys.executable)}:{path}", TMPDIR=scratch)
    variables.setdefault("LANG", "C.UTF-8")
    if isolation == "container" and os.path.exists(".git") and "GIT_CONFIG_COUNT" not in variables:
        # Git refuses a repository of another user, and the container's is often not the owner.
        variables.update(
            GIT_CONFIG_COUNT="1", GIT_CONFIG_KEY_0="safe.directory", GIT_CONFIG_VALUE_0="*"
        )
    if isolation == "none":
        variables["TOOLCELL_DATA"] = world.data
    variables.update(setup["env"])
    if setup["packages_path"]:
        packages = setup["packages"] if isolation == "none" else None
        packages = packages or world.real_path(setup["packages_path"])
        variables["PYTHONPATH"] = f"{variables.get('PYTHONPATH', '')}:{packages}".lstrip(":")
    if variables.get("HOME", "/tmp") == "/tmp":
        variables["HOME"] = scratch
    return variables
