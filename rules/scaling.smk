use rule prepare as scaling with:
    output:
        record=files.RUNS / "{machine}/scaling/{key}.json",
    log:
        files.LOGS / "scaling/{machine}/{key}.log",
