use rule prepare as predict with:
    output:
        record=files.DATA / "predict/{key}.json",
    log:
        files.LOGS / "predict/{key}.log",


use rule prepare as frontier with:
    output:
        record=files.RUNS / "{machine}/frontier/{key}.json",
    log:
        files.LOGS / "frontier/{machine}/{key}.log",
