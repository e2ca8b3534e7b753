use rule prepare as profile with:
    output:
        record=files.RUNS / "{machine}/profile/{key}.json",
    log:
        files.LOGS / "profile/{machine}/{key}.log",


use rule prepare as trace with:
    output:
        record=files.DATA / "trace/{key}.json",
    log:
        files.LOGS / "trace/{key}.log",
