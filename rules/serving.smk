use rule prepare as serving with:
    output:
        record=files.RUNS / "{machine}/serving/{key}.json",
    log:
        files.LOGS / "serving/{machine}/{key}.log",


use rule prepare as replay with:
    output:
        record=files.DATA / "replay/{key}.json",
    log:
        files.LOGS / "replay/{key}.log",
