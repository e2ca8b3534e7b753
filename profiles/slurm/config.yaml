# snakemake --profile profiles/slurm, or transformerbench run --profile profiles/slurm.
# It needs `pip install snakemake-executor-plugin-slurm`, and a study whose `device` is cuda or cpu.
executor: slurm
jobs: 50  # the most that are queued or running at once

default-resources:
  # Take the # from the lines that your cluster needs. `sinfo -o "%P %G"` lists the choices.
  # slurm_account: my-project
  # slurm_partition: short
  # gpu_partition: gpu  # for jobs with a GPU, if that is another one
  # gpu_model: a100
  tmpdir: system_tmpdir

# A job that fails is submitted again, each time with twice the memory and time (up to 12 hours).
retries: 2
# A shared file system may take this many seconds to show a node's files.
latency-wait: 60
# Where the cluster keeps no accounts, so that `sacct` fails:
# slurm-status-command: squeue

# profiles/default/ applies too, and has the settings on which resuming rests.
