use rule prepare as compile with:
    output:
        record=files.RUNS / "{machine}/compile/{key}.json",
    log:
        files.LOGS / "compile/{machine}/{key}.log",


use rule prepare as gpt2_kernels with:
    output:
        record=files.RUNS / "{machine}/gpt2_kernels/{key}.json",
    log:
        files.LOGS / "gpt2_kernels/{machine}/{key}.log",


use rule prepare as feedforward with:
    output:
        record=files.RUNS / "{machine}/feedforward/{key}.json",
    log:
        files.LOGS / "feedforward/{machine}/{key}.log",
