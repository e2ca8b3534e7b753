use rule prepare as floors with:
    output:
        record=files.DATA / "floors/{key}.json",
    log:
        files.LOGS / "floors/{key}.log",


use rule prepare as blend with:
    output:
        record=files.DATA / "blend/{key}.json",
    log:
        files.LOGS / "blend/{key}.log",


use rule prepare as score with:
    output:
        record=files.RUNS / "{machine}/score/{key}.json",
    log:
        files.LOGS / "score/{machine}/{key}.log",


use rule prepare as winner with:
    output:
        record=files.DATA / "winner/{key}.json",
        winner=files.DATA / "winner/{key}.winner",
        to_train=files.DATA / "winner/{key}.to-train",
        to_serve=files.DATA / "winner/{key}.to-serve",
    log:
        files.LOGS / "winner/{key}.log",


use rule prepare as export with:
    output:
        record=files.RUNS / "{machine}/export/{key}.json",
    log:
        files.LOGS / "export/{machine}/{key}.log",
