use rule prepare as toy with:
    output:
        record=files.RUNS / "{machine}/toy/{key}.json",
    log:
        files.LOGS / "toy/{machine}/{key}.log",
