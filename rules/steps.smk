# The rules of all jobs before the report. JOB answers for every job, by its key.


wildcard_constraints:
    key="[0-9a-f]{16}",
    machine="[^/]+",


include: "data.smk"


use rule prepare as ceilings with:
    output:
        record=files.RUNS / "{machine}/ceilings/{key}.json",
    log:
        files.LOGS / "ceilings/{machine}/{key}.log",


for experiment in EXPERIMENTS:

    include: f"{experiment.name}.smk"
