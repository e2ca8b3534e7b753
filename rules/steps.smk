# The rules of all jobs before the report. JOB answers for every job, by its key.


wildcard_constraints:
    key="[0-9a-f]{16}",
    machine="[^/]+",


def job_inputs(wildcards):
    """Keys and checksums decide what reruns, so a finished job's inputs are `ancient`."""
    request = JOB.of(wildcards.key)
    return request.inputs if request.due else [ancient(path) for path in request.inputs]


include: "data.smk"
include: "peaks.smk"


for experiment in EXPERIMENTS:

    include: f"{experiment.name}.smk"
