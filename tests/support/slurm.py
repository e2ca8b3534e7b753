"""A real one-node Slurm, in namespaces of its own. Run as: python slurm.py FOLDER COMMAND...

Its daemons listen on every address, and its clients look for a controller by DNS. So they get a
network with only loopback, and nothing of Slurm ever runs outside it.
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/completed.txt
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
MinJobAge=3600
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000 Gres=gpu:t4:1
PartitionName=short Nodes=ALL Default=YES State=UP
PartitionName=other Nodes=ALL State=UP
"""


def run(*command):
    subprocess.run(command, check=True)


def wait_for(ready, what):
    deadline = time.monotonic() + 60
    while not ready():
        assert time.monotonic() < deadline, f"{what} did not come up"
        time.sleep(0.1)


def node_is_idle():
    return "idle" in subprocess.run(["sinfo", "-ho", "%T"], capture_output=True, text=True).stdout


def main(folder, command):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs its own network"
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or getaddrinfo finds no address
    (etc := folder / "etc").mkdir(parents=True)
    (etc / "slurm.conf").write_text(
        CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder)
    )
    (etc / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    run("cp", "-a", "/dev/null", folder / "gpu0")
    (etc / "gres.conf").write_text(f"Name=gpu Type=t4 File={folder}/gpu0\n")
    run("mount", "--bind", etc, "/etc/slurm")  # Snakemake's plugin drops SLURM_CONF
    (folder / "munge.key").write_bytes(os.urandom(128))
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
    daemons = []
    try:
        for daemon in (
            ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ):
            with (folder / f"{daemon[0]}.out").open("w") as log:
                daemons.append(subprocess.Popen(daemon, stdout=log, stderr=log))
            wait_for((folder / "munge.socket").exists, "munge")
        (folder / "pids").write_text(" ".join(str(daemon.pid) for daemon in daemons))
        wait_for(node_is_idle, "Slurm")
        return subprocess.call(command, timeout=900)
    finally:
        if daemons[2:]:
            subprocess.call(["scancel", "--user=root"])
        for daemon in reversed(daemons):
            daemon.terminate()
            try:
                daemon.wait(20)
            except subprocess.TimeoutExpired:
                daemon.kill()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
