use rule prepare as choose with:
    output:
        record=files.RUNS / "{machine}/choose/{key}.json",
    log:
        files.LOGS / "choose/{machine}/{key}.log",


use rule prepare as finetune with:
    output:
        record=files.RUNS / "{machine}/finetune/{key}.json",
    log:
        files.LOGS / "finetune/{machine}/{key}.log",


use rule prepare as save with:
    output:
        record=files.RUNS / "{machine}/save/{key}.json",
    log:
        files.LOGS / "save/{machine}/{key}.log",
