"""One process for a whole run that has imported torch and Transformers, on Linux.

It forks each job's fork server, which then imports only this package. It runs this file by its
path, and so holds none of the package's modules. Libraries read their environment as they are
imported, so it starts again for a job whose Python, folder, cores or environment are different.
It serves one job at a time. A job that it cannot serve starts a fork server in the usual way.
"""

import atexit
import ctypes
import fcntl
import gc
import hashlib
import importlib
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing import forkserver
from multiprocessing.util import get_temp_dir
from pathlib import Path

import psutil

ADDRESS = "TRANSFORMERBENCH_SHARED_IMPORTS"  # the socket, for the run's jobs
# Every worker that reports its resident set imports these anyway, so they add to no peak.
LIBRARIES = ("torch", "transformers.modeling_utils")
# scikit-learn sets these as it is imported. Jobs that fit heads can share with the others anyway.
OF_SCIKIT_LEARN = ("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")
MOST_REQUEST_BYTES = 2**20
GRACE_SECONDS = 2  # for a job to notice that its run has ended, before its workers are killed
PR_SET_CHILD_SUBREAPER = 36  # a worker's orphans become this process's children


def start() -> None:
    """For the jobs that this process starts. It ends when this process does."""
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        folder = tempfile.mkdtemp()  # which no other user can enter
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        listener.bind(str(Path(folder, "imports")))
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(listener.fileno()), ""],
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        atexit.register(server.communicate)
        os.environ[ADDRESS] = listener.getsockname()


def ask_for_fork_server(modules: Iterable[str]) -> None:
    """Make multiprocessing use one that the run's process has forked, if that can be had."""
    if not (address := os.environ.pop(ADDRESS, None)):
        return
    environment = {name: text for name, text in os.environ.items() if name not in OF_SCIKIT_LEARN}
    state = [sys.executable, str(Path.cwd()), psutil.Process().cpu_affinity(), environment]
    request = json.dumps([state, list(modules)], sort_keys=True).encode()
    with suppress(OSError), ExitStack() as stack, socket.socket(socket.AF_UNIX) as listener:
        stack.callback(os.close, folder := os.open(Path(address).parent, os.O_RDONLY))
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        listener.bind(own_address := f"{get_temp_dir()}/workers")
        listener.listen()
        for _ in range(2):  # it hangs up when it starts again
            line = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            line.connect(address)
            socket.send_fds(line, [request], [listener.fileno(), 1, 2])
            if pid := line.recv(32):
                # multiprocessing has no public way to use a server that it did not start.
                vars(forkserver._forkserver).update(
                    _forkserver_address=own_address,
                    _forkserver_alive_fd=os.open(os.devnull, os.O_WRONLY),
                    ensure_running=partial(_replace_if_dead, psutil.Process(int(pid))),
                    held_until_this_job_ends=stack.pop_all(),
                )
                return


def _replace_if_dead(server: psutil.Process) -> None:
    """With one of the job's own, as multiprocessing would."""
    if not server.is_running() or server.status() == psutil.STATUS_ZOMBIE:
        del vars(forkserver._forkserver)["ensure_running"]
        forkserver.ensure_running()


def import_for_forking(modules: Iterable[str]) -> None:
    """Collecting garbage takes a fifth of the time, and would copy their pages in a worker."""
    gc.disable()
    try:
        for name in modules:
            importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _serve(listener: socket.socket, imported_for: str) -> None:
    """Until the run closes this process's input, which it also does by being killed."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if imported_for:
        import_for_forking(LIBRARIES)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as line:
            request, received, *_ = socket.recv_fds(line, MOST_REQUEST_BYTES, 3)
            for descriptor in received:
                os.set_inheritable(descriptor, False)
            state, modules = json.loads(request)
            if (key := hashlib.sha256(repr(state).encode()).hexdigest()) != imported_for:
                python, folder, cores, environment = state
                os.chdir(folder)
                psutil.Process().cpu_affinity(cores)
                os.execve(python, [python, "-P", __file__, sys.argv[1], key], environment)
            if not os.fork():
                listener.close()
                _be_fork_server(line, received, modules)
            for descriptor in received:
                os.close(descriptor)
            select.select([sys.stdin, line], [], [])  # the job's end closes its line
            select.select([line], [], [], GRACE_SECONDS)
        _kill_children()
    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)


def _be_fork_server(line: socket.socket, received: list[int], modules: list[str]) -> None:
    try:
        listener, output, errors = received
        os.dup2(output, 1)
        os.dup2(errors, 2)
        line.send(str(os.getpid()).encode())
        with suppress(ImportError):  # a worker will meet it again, and report it
            import_for_forking(modules)
        forkserver.main(listener, line.fileno(), [])
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _kill_children() -> None:
    while children := psutil.Process().children():
        for child in children:
            child.kill()
            child.wait()


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
    os._exit(0)  # unloading the libraries would keep the run waiting for a second
