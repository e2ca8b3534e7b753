use rule prepare as ceilings with:
    output:
        record=files.RUNS / "{machine}/ceilings/{key}.json",
    log:
        files.LOGS / "ceilings/{machine}/{key}.log",
