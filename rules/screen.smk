use rule prepare as screen with:
    output:
        record=files.RUNS / "{machine}/screen/{key}.json",
    log:
        files.LOGS / "screen/{machine}/{key}.log",
