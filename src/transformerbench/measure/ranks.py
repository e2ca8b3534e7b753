"""Running a function in several processes that torchrun's launcher starts and watches."""

import importlib
import os
import pickle
import re
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from torch import distributed
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from transformerbench.errors import UserError
from transformerbench.measure.host import SIBLINGS
from transformerbench.measure.worker import (
    CudaStartedError,
    Workers,
    explain_death,
    kills_for_memory,
    preload,
    set_up,
    work,
)

LOOPBACK = "127.0.0.1"
LONGEST_WAIT = timedelta(minutes=20)  # for a process that neither answers nor dies
LOST_PEER = re.compile("Connection (closed|reset)|Read error|Broken pipe|remote process exited")
LOST_PEER_SECONDS = 10  # within which the launcher notices the process that ended first
SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def call_ranks(workers: Workers, processes: int, function: str, *arguments: object) -> list[Any]:
    """Each rank's result. A rank starts in its process group, and sees only its own GPU."""
    if sys.platform == "linux":
        with suppress(CudaStartedError):
            return _launch("forkserver", workers, processes, (function, arguments))
    return _launch("spawn", workers, processes, (function, arguments))


def _launch(method: str, workers: Workers, processes: int, call: object) -> list[Any]:
    preload(workers.module, __name__)
    kills, handlers = kills_for_memory(), {number: signal.getsignal(number) for number in SIGNALS}
    with tempfile.TemporaryDirectory() as name:
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=processes,
            run_id=Path(name).name,
            rdzv_backend="c10d",
            rdzv_endpoint=f"{LOOPBACK}:0",
            local_addr=LOOPBACK,
            max_restarts=0,
            start_method=method,
        )
        try:
            found = elastic_launch(config, _rank)(workers, dict(os.environ), Path(name), call)
        except SignalException as error:  # the launcher's handler has replaced the job's own
            raise UserError(f"The job was stopped by {error.sigval.name}.") from error
        except ChildFailedError as failure:
            exit_code = failure.get_first_failure()[1].exitcode
        else:
            return [found[rank] for rank in range(processes)]
        finally:
            for number, handler in handlers.items():  # the launcher leaves its own behind
                signal.signal(number, handler)
        # Not chained to the launcher's error, whose signals would pass for a fault of the machine.
        errors = sorted(Path(name).glob("*.error"))
        if errors and -exit_code not in (signal.SIGKILL, *SIGNALS):  # else they only followed it
            raise pickle.loads(errors[0].read_bytes())
        raise explain_death(kills, exit_code, processes)


def _rank(workers: Workers, environment: dict[str, str], folder: Path, call: object) -> Any:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if workers.device == "cuda":
        environment["CUDA_VISIBLE_DEVICES"] = environment["CUDA_VISIBLE_DEVICES"].split(",")[rank]
        # Otherwise NCCL crashes where GPUs lack peer access, as T4s and L4s do (NVIDIA/nccl#1838).
        environment.setdefault("NCCL_CUMEM_HOST_ENABLE", "0")
    if sys.platform == "linux":
        environment |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
    try:
        # Without the launcher's variables, the Trainer takes this for a process on its own.
        set_up(workers.device, environment)
        return work(__name__, "in_group", (workers, folder, rank, size, call))
    except Exception as error:
        traceback.print_exc()
        if LOST_PEER.search(f"{error} {error.__cause__}"):
            time.sleep(LOST_PEER_SECONDS)  # or the launcher might report this exit code instead
            raise
        scratch = folder / f"{time.time_ns()}-{rank}"
        scratch.write_bytes(pickle.dumps(error))
        scratch.rename(scratch.with_suffix(".error"))
        raise


def in_group(workers: Workers, folder: Path, rank: int, size: int, call: Any) -> Any:
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if workers.device == "cuda" else "gloo",
        init_method=(folder / "store").as_uri(),
        rank=rank,
        world_size=size,
        timeout=LONGEST_WAIT,
    )
    pids = [0] * size
    distributed.all_gather_object(pids, os.getpid())
    os.environ[SIBLINGS] = " ".join(str(pid) for pid in pids if pid != os.getpid())
    function, arguments = call
    result = getattr(importlib.import_module(workers.module), function)(*arguments)
    distributed.all_gather_object(pids, 0)  # none leaves while another may still need it
    distributed.destroy_process_group()
    return result
