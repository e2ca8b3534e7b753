# The sentences of tables.md. The columns, their order and their types come from the row classes.
# A column takes its meaning from its table or else from `shared`, `scores` or `common`.
# Names between commas share a meaning and a row. After a change, run `make schema`.

# The page explains these and the scores once, and only names them under each table.
shared:
  meanings:
    machine, device: Where it ran
    model, dataset: The names from the study
    task, mode, engine, dtype, attention: >-
      The settings of the measurement, each named for its key in the study. In training, `engine` is the one that really
      ran
    threads, max_length, batch_size: >-
      The number of CPU threads, the length to which rows are truncated, and the most rows in a batch
    learning_rate, warmup: The learning rate, and the share of the steps in which it rises
    epochs, accumulation_steps: The number of epochs, and of batches in one optimizer step
    gradient_checkpointing, class_weights: Whether training used the study's keys of these names
    strategy, processes: How training is spread over processes, and their number
    head, lora_rank: The model's head, and the rank of LoRA if it is used
    optimizer, weights, lora_modules, new_tokens: The further settings of a step in the `frontier` section
    configuration: The number of a cell in a dataset's fine-tuning grid, from 1. Use it with `dataset` to join tables
    label_kind: The dataset's kind of label
    method: "How the classifier was built: `tfidf`, `opening`, `columns`, `frozen`, `kernel`, `fine-tuned` or `blend`"
    status: How the job or measurement ended
    reason: Why the status is not `ok`
    record: The path of the record that the row comes from

scores:
  meanings:
    accuracy, f1: >-
      The accuracy and macro F1. With several labels, a row is right only if all its labels are, and macro F1 is over
      the labels that occur or are predicted
    f1_micro: With several labels, the micro F1
    spearman, pearson, rmse, r2: >-
      For a number, the two correlations, the root mean squared error, and R². A constant prediction has no correlation

# The page repeats these under each table that has them. A name such as `seconds` does not belong here, or a new
# column would silently take its meaning: tables share those by YAML's `&anchor` and `*alias`.
common:
  meanings:
    metric, score, score_low, score_high: >-
      The name of the score that ranks the models, that score, and the ends of its interval
    accuracy_low, accuracy_high: The interval of the accuracy
    row: The row's number below the header, from 1. Rows without text count too
    line: >-
      The line on which the row starts in a text file, its row in a workbook, or its record's number in Parquet and in a
      JSON document
    peak_mib: The peak memory
    padding_share: The share of computed positions that are padding
    other_cores, other_gpu_processes: >-
      The number of cores that other programs kept busy, and the number of other processes on the GPU
    gpu_energy_source: >-
      `counter` if the GPU's energy counter was read, or `power` if its power readings were integrated
    positive, precision_binary, recall_binary, f1_binary: With two classes, the positive class and its scores
    roc_auc, average_precision: With two classes, how well the positive class's probability ranks the rows
    trained_parameters: The number of weights that the optimizer updates
    effective_rows: The number of independent rows that the held-out rows are worth. Near copies and grouped rows lower it
    accuracy_mean, accuracy_mean_low, accuracy_mean_high: The mean of the folds' accuracies, with its interval
    f1_mean, f1_mean_low, f1_mean_high: The mean of the folds' macro F1, with its interval
    clock: Whether the times are those of the `host` or of the `gpu`
    trace: >-
      The path of a profile's trace file, or the name of a trace that the study lists. A listed trace has no model,
      dataset or settings, and has a machine and a device only with `here`
    kernel_seconds, seconds_with_transfers: >-
      On a GPU, the time of the kernels alone, and the time including the copies to and from the GPU

datasets.csv:
  about: It has one row for each dataset. Most counts describe the text before cleaning.
  meanings:
    rows: The number of rows that have text
    duplicates: The number of rows minus the number of distinct texts
    mean_words, median_words, max_words: The length of a text, in pieces between spaces
    classes: The number of classes or labels
    label_min, label_mean, label_max, label_std: For a number, its range, mean and standard deviation
    conflicting_texts, conflicting_rows: >-
      The number of texts whose copies have different labels, and the number of rows that hold them. Case and spacing
      are ignored
    rows_without_text, rows_without_label: The number of rows that lack a text or a label
    format, encoding: How the file was read
    synthetic: Whether it is one of the bundled synthetic samples
    stopwords: The languages whose stopwords are left out of `words.csv`
    cleaned_rows, cleaned_mean_words: The number of rows and their mean length after cleaning

labels.csv:
  about: It has one row for each class of a dataset.
  meanings:
    label: The class
    rows, share: Its number of rows, and its share of the labelled rows

languages.csv:
  about: It has one row for each language that was detected in a dataset.
  meanings:
    language: The language, or `undetermined`
    rows, share: Its number of rows in the sample that was examined, and its share of that sample

words.csv:
  about: It has one row for each of a dataset's 20 most common words.
  meanings:
    rank, word, count: The word's rank, the word, and how often it occurs

lengths.csv:
  about: It has one row for each length that occurs in a dataset.
  meanings:
    unit: "`words` or `tokens`"
    model: For tokens, the model whose tokenizer counted them
    length, rows: The length, and the number of rows that have it

tokens.csv:
  about: >-
    It has one row for each model and dataset, with a second row if a model is used both with and without its recipe.
    Its counts describe the text after any cleaning.
  meanings:
    machine, model: Where the dataset was tokenized, and for which model
    rows, tokens, mean_tokens: The number of rows, the number of tokens, and the mean number in a row
    median_tokens, max_tokens: The median and the longest row before truncation
    task: The task whose sentence-transformers recipe made these tokens, if any did
    length_limit: The model's maximum length, or its recipe's
    truncated_rows, truncated_share: The number and the share of rows that were truncated to it
    unknown_share: The share of tokens that the vocabulary lacks
    padding_share: The share of positions that are padding, if the file is batched in its own order at batch size 32
    seconds: The time that tokenizing took

telemetry.csv:
  about: It has one row for each job.
  meanings:
    step, fold: &telemetry_step The job's rule, and its fold if it has one
    seconds: The job's duration
    host_cpu_share, gpu_busy_share: The mean utilisation of the CPU and of the GPU
    host_cpu_peak_share: The highest CPU utilisation
    host_memory_before_mib, host_memory_peak_mib, host_memory_after_mib: >-
      The host's memory in use before the job, at its peak, and after the job
    gpu_busy_before_share, gpu_busy_peak_share, gpu_busy_after_share: >-
      The GPU's utilisation before the job, at its peak, and after the job
    gpu_memory_before_mib, gpu_memory_peak_mib, gpu_memory_after_mib: >-
      The GPU's memory in use before the job, at its peak, and after the job. It includes other processes
    gpu_power_before_w, gpu_power_peak_w, gpu_power_after_w: >-
      The GPU's power before the job, at its peak, and after the job
    gpu_temperature_before_c, gpu_temperature_peak_c, gpu_temperature_after_c: >-
      The GPU's temperature before the job, at its peak, and after the job
    gpu_clock_before_mhz, gpu_clock_peak_mhz, gpu_clock_after_mhz: >-
      The GPU's clock before the job, at its peak, and after the job
    gpu_throttled_share, gpu_throttled_by: The share of its busy time in which the GPU was throttled, and the reasons
    other_gpu_processes: The number of other processes on the GPU
    gpu_energy_j, cpu_energy_j: The energy of the whole job
    short_window: Whether the job was too short for a reliable energy reading

timeline.csv:
  about: >-
    It has one row for each reading of the machine during a job. If a job has more than 200, neighbouring readings are
    merged and their peaks are kept.
  meanings:
    step, fold: *telemetry_step
    seconds: The time since the job began
    host_cpu_share, host_memory_mib: The CPU utilisation and the memory in use of the whole host
    gpu_busy_share, gpu_memory_mib: The share of time in which any kernel was running, and the GPU's memory in use
    gpu_power_w, gpu_temperature_c: The GPU's power and temperature
    gpu_clock_mhz, gpu_memory_clock_mhz: The GPU's clocks
    gpu_throttled: Whether the GPU had lowered its clock because of power, heat or a hardware slowdown

speedups.csv:
  about: >-
    It has one row for each measurement that a run has in common with its baseline run. A run is one device of one
    machine in one results folder.
  meanings:
    side, baseline: The run, and the run that it is compared with
    quantity, model, dataset, setting: What was timed, such as a pass or a fold, and on what
    baseline_seconds, seconds: The time in the baseline, and in the run
    speedup, speedup_low, speedup_high: How many times as fast the run is, with its interval
    verdict: "`faster`, `slower`, `tie`, `not enough evidence`, or `inconclusive` if drift could explain the difference"
    p_adjusted: The p-value, adjusted for the number of comparisons
    regression: Whether it became significantly slower by more than 5%, or stopped working
    yardstick_speedup: The speed-up of the calibration workload, which shows how the machines' own speeds differed

environments.csv:
  about: It has one row for each property of a run that is compared.
  meanings:
    property, side, value: A property such as a library's version, the run, and the value in that run
    differs: Whether the value differs between the runs

choices.csv:
  about: >-
    It has one row for each way to train and to serve a model. The scores are those of all folds, less any loss that the
    inference setting causes.
  meanings:
    rank: The recommended choice has rank 1
    training, serving: >-
      The way of training and the inference setting, in words, such as `packed, int8, truncated at 128, batch 32`
    latency_ms: The median time for a single row
    memory_mib: The peak memory of inference, or of training if the choice has no inference setting
    training_memory_mib: The peak memory of training
    seconds, cost: The estimated time and cost of training once and then processing the whole file
    misses: The requirements that the choice does not meet

test_scores.csv:
  about: It has one row for each test file. Its scores leave out the rows that are out of scope.
  meanings: &test_scores
    model, method, train_rows: The saved model, and the number of the training file's rows that it was trained on
    rows: The number of the file's rows that have a text and a label
    precision, recall: &test_scores_precision The macro averages of precision and recall
    overlap_rows, accuracy_without_overlap, score_without_overlap: >-
      The number of rows whose text was also trained on, and the accuracy and the `score` on the others. Page one shows
      these
    unknown_label_rows: The number of rows with a label that no training row has, other than `none_label`
    threshold, coverage, answered_accuracy: >-
      The saved threshold, the share of the rows without overlap that reach it, and the accuracy on those. Out-of-scope
      rows count here
    majority_accuracy: The accuracy of always answering the commonest class or list of the training rows
    out_of_scope_rows, out_of_scope_answered: >-
      The number of rows with `none_label`, and how many of them reach the threshold with a wrong label
    dtype: The precision in which the model ran

validation_scores.csv:
  about: >-
    It has one row for each validation file. Each row was scored by a model that was not trained on it. Only
    `overlap_rows` counts the rows that are also in the training file.
  meanings: *test_scores

thresholds.csv:
  about: >-
    It has one row for each confidence threshold, about one for each percent of the rows. These are the
    validation file's if there is one, and else the held-out rows.
  meanings:
    threshold: The lowest confidence that is answered
    rows, coverage, accuracy: The number and the share of the rows that reach it, and the accuracy on those
    chosen: Whether it is the threshold for `target_accuracy`

learning_curve.csv:
  about: It has one row for each classifier and number of training rows.
  meanings:
    model, method, train_rows: The classifier, and its training rows in one fold

mislabelled.csv:
  about: >-
    It has one row for each held-out row that is likely to be mislabelled, the likeliest first, up to 200 for a dataset.
    For a number, these are the 50 largest errors.
  meanings:
    text: The first 200 characters of the text
    label, predicted, confidence: Its label, the label that the model gives it, and the calibrated confidence in that

winner_classes.csv:
  about: It has one row for each class, with the winner's scores on the held-out rows.
  meanings:
    label, rows, precision, recall, f1: The class, its number of held-out rows, and its scores

winner_values.csv:
  about: It has one row for each held-out row of a number, up to a sample of 5,000.
  meanings:
    label, predicted: The true value and the predicted one

screen.csv:
  about: >-
    It has one row for each encoder that the screen considered, the best first. A dropped encoder's scores are those of
    its sample.
  meanings:
    rows, embed_seconds: The number of rows that it was scored on, and the time to embed them
    engine, rows_per_s, latency_ms, peak_mib: >-
      Its engine, its throughput, the median time for a single row, and its peak memory. Times include tokenizing
    dtype, agreement: >-
      The precision that it ran in, and the cosine to fp32 of the lower precision that was tried, after subtracting the
      mean vector
    truncated_share, long_share: The shares of its rows that were truncated, and that were read in pieces
    kernel_score: The score of its kernel head, by the dataset's metric. The other scores are the linear head's
    needed_seconds: If the time was up, an estimate of what finishing would have taken
    status, reason: "`ok`, `skipped`, `out_of_memory`, `failed`, or `dropped` if it ran only on a sample, and why"

inference.csv:
  about: It has one row for each cell of the `inference` grid.
  meanings:
    rows, tokens: >-
      The size of the sample that was timed. Tokens are counted after truncation, with special tokens and without
      padding
    processes: &inference_processes The number of processes that repeated the timing
    seconds, seconds_low, seconds_high: The time of one pass over the sample, with its interval
    rows_per_s, tokens_per_s: &inference_rows_per_s The throughput
    batch_ms: The time of a pass divided by its number of batches
    relative_error: >-
      The norm of the outputs' difference from those of the plain fp32 model at the same length limit, divided by the
      norm of the latter
    agreement, worst_agreement: >-
      For a lossy dtype or truncation, how well the outputs agree with fp32 on average, and in the worst row
    shown_faster: >-
      For a lossy dtype or truncation, whether the setting is shown to be faster than the best one that keeps the
      outputs
    neighbour_overlap, neighbours: >-
      For vectors from a lossy setting, the share of each row's nearest neighbours that stay so, and how many those are
    eligible: Whether the setting meets `min_agreement`, and so may be recommended
    load_seconds, setup_seconds, first_call_seconds: >-
      The one-off times of loading the model, of converting, exporting or compiling it, and of the first call. Compiling
      the C code of `native`, which a machine does only once, is left out
    pays_after_rows: >-
      The number of rows after which the setup has paid off, against the fastest of `single`, `padded` and `sorted` in
      fp32
    file_rows, estimated_file_seconds: >-
      The number of rows in the whole file and, if a sample was timed, the estimated time for all of them
    yardstick_seconds: >-
      The time of the calibration workload, a fixed matrix multiplication that shows whether the machine's speed drifted
    gpu_energy_j_per_1000_rows, cpu_energy_j_per_1000_rows: The energy for 1,000 rows

comparisons.csv:
  about: It has one row for each comparison between two timed rows.
  meanings:
    kind: >-
      `engine` compares a setting with `padded` in fp32. `per_token` compares a model with the study's first model, per
      token. `lead` compares the fastest row with the fastest row of any other model
    baseline: The engine or the model that the row is compared with
    speedup, speedup_low, speedup_high: How many times as fast the row is, with its interval
    speedup_less_drift, speedup_as_timed: Between models, the speed-up after and before correcting for drift
    head_to_head: Between models, whether `speedup` comes from the job in which they took turns
    verdict: &comparisons_verdict >-
      What the speed-up's interval shows: `faster`, `slower`, `tie` if it lies within 5% of 1, or `not enough evidence`

latency.csv:
  about: It has one row for each inference setting.
  meanings:
    requests: The number of single rows that were timed
    p50_ms, p90_ms, p99_ms: The percentiles of their times. They need 20, 100 and 1,000 requests

recommendations.csv:
  about: It has one row for each dataset and device, with the fastest setting that may be recommended.
  meanings:
    rows_per_s: *inference_rows_per_s
    agreement: For a lossy dtype or truncation, how well the outputs agree with fp32 on average
    code: The Python lines that run this setting with `Runner`

generation.csv:
  about: It has one row for each engine, dtype and prompt length of a model.
  meanings:
    prompt_tokens, new_tokens: The length of the prompt, and the number of tokens generated after it
    processes: *inference_processes
    first_token_seconds, first_token_seconds_low, first_token_seconds_high: >-
      The time to the first token, with its interval
    tokens_per_s, tokens_per_s_low, tokens_per_s_high: The throughput for the later tokens, with its interval
    limit_tokens_per_s, limit_share: >-
      The measured read bandwidth divided by the bytes of weights that one token reads, and the share of that limit that
      was reached. A mixture of experts has none
    relative_error: How far the logits are from those of the plain fp32 model
    agreement: For a lossy dtype, the share of positions at which it picks the same token as fp32

finetune.csv:
  about: It has one row for each fold of a fine-tuning configuration.
  meanings:
    fold: The fold's number, from 1
    threads: The number of CPU threads
    train_rows, held_out_rows: The number of rows that were trained on, and the number that were scored
    train_seconds, evaluate_seconds: >-
      The time of training, and of scoring the held-out rows once. Training leaves out loading, a first pass, scoring
      and checkpoints
    precision, recall: *test_scores_precision
    loss: &finetune_loss The mean loss of the held-out rows, without class weights
    train_tokens, tokens_per_s: The tokens in one epoch and the training throughput, both without padding
    cut_rows: The number of training rows that `max_length` truncated
    load_seconds, first_call_seconds: The one-off times of loading the model, and of a first forward and backward pass
    collapsed, diverged: >-
      Whether the model gives every row the same answer, and whether its final training loss is over 1.5 times both its
      first loss and that of a blind guess
    resumes: How often training resumed from a checkpoint
    host_memory_before_mib, host_memory_after_mib, gpu_memory_before_mib, gpu_memory_after_mib, gpu_busy_before_share, gpu_busy_after_share: >-
      The host's memory in use, the GPU's memory in use and the GPU's utilisation, before and after the job
    gpu_energy_j, cpu_energy_j: The energy of training
    short_window: Whether training was too short for a reliable energy reading

finetune_summary.csv:
  about: It has one row for each fine-tuning configuration. Its scores are over the predictions of all folds together.
  meanings:
    folds, held_out_rows: The number of folds, and of held-out rows in all of them
    train_rows, evaluate_seconds, tokens_per_s, gpu_energy_j, cpu_energy_j: The means over the folds
    train_seconds, train_seconds_low, train_seconds_high: &finetune_summary_train_seconds >-
      The geometric mean of the folds' training times, with its interval
    precision, recall: *test_scores_precision
    labelled_rows: The number of labelled rows in the whole dataset
    majority_share: The share of the held-out rows that have the commonest class or list of labels
    loss: *finetune_loss
    peak_mib: The highest peak memory of any fold
    best: Whether it ranks first among the dataset's configurations, by `metric`
    efficient: >-
      Whether it scores higher by `metric` than every faster configuration. One with a fold that collapsed or diverged
      is never efficient, and is left out of that comparison
    engine_chosen: For the engine `auto`, why it chose the engine that ran
    collapsed, diverged: Whether any fold gave every row the same answer, and whether any diverged

finetune_tests.csv:
  about: >-
    It has one row for each configuration or baseline that the best configuration was tested against. The test is paired
    over the folds, and is the same as on the report's first page.
  meanings:
    against_configuration, against_floor: The other configuration, or the baseline
    metric: The score that is compared, which is the one that ranks the dataset's models
    difference, difference_low, difference_high: How much higher the best configuration scores, with its interval
    p, p_adjusted: The p-value, before and after Holm's adjustment for the number of tests
    verdict: >-
      `tie` if the interval lies within 0.01 of 0. Otherwise `better` or `worse` if `p_adjusted` is under 0.05, and else
      `not enough evidence`

blends.csv:
  about: It has one row for each member of each blend, the cheapest blend first. The scores are the whole blend's.
  meanings:
    blend: The blend's name
    rows_per_s, dtype: Its throughput, from the sum of its members' times, and its encoders' precision
    member, weight: The member's model, and the factor of its outputs in the sum

floors.csv:
  about: It has one row for each baseline, which is a classifier without a transformer.
  meanings:
    floor: The name of the baseline
    folds, train_rows, held_out_rows: >-
      The number of folds, the mean number of training rows, and the held-out rows of all folds
    train_seconds, train_seconds_low, train_seconds_high: *finetune_summary_train_seconds
    precision, recall: *test_scores_precision

published.csv:
  about: It has one row for each published result that the study lists.
  meanings:
    name, accuracy, f1, train_rows, source: The values that the study's `finetune.published` gives

curves.csv:
  about: It has one row for each point on a fold's loss curve.
  meanings:
    fold: The fold
    split: "`train` or `held_out`"
    epoch, loss: How far training had come, and the loss there

confusion.csv:
  about: >-
    It has one row for each cell of a configuration's confusion matrix that is not empty. Only a dataset of classes has
    one.
  meanings:
    label, predicted, rows: The true class, the predicted class, and the number of such rows

class_scores.csv:
  about: It has one row for each class of a configuration.
  meanings:
    label, rows: The class, and its number of rows
    precision, recall, f1: The scores for that class

predictions.csv:
  about: It has one row for each held-out row of a configuration.
  meanings:
    fold: The fold that held the row out
    label, predicted, confidence: >-
      The true label, the predicted one and, for classes, the model's confidence before calibration. Several labels are
      written as a JSON list
    text: The first 200 characters of the text, as the model received it

saved.csv:
  about: It has one row for each fine-tuned model that was saved.
  meanings:
    train_rows, train_seconds: The number of rows that the model was trained on, and the time that took
    folder: Where the model is saved

served.csv:
  about: It has one row for each inference setting that was scored on a fold.
  meanings:
    trained: The fold's fine-tuning configuration in words, or `frozen, with a linear head`
    held_out_rows: The number of rows that were classified
    fold_accuracy, fold_f1, fold_f1_micro, fold_spearman, fold_pearson, fold_rmse, fold_r2: >-
      The scores of the same model as it was trained
    same_labels: The share of rows that get the same label both ways

capacity.csv:
  about: It has one row for each model, dataset and target. It describes the trial at the highest rate.
  meanings:
    source: &capacity_source "`measured` or `predicted`. A prediction has no machine or device"
    target: &capacity_target The GPU's name, or the device
    requests_per_second: One replica's highest rate. It is 0 if no rate holds the limit
    requests_per_second_low, requests_per_second_high, replicas_low, replicas_high: >-
      The ends of the range of all trials, or of a prediction. They are not a confidence interval
    requests, p50_ms, p99_ms: &capacity_requests >-
      The number of requests in the trial, and the percentiles of their latency. A percentile is empty if the trial was
      given up, or the queue overflowed
    unloaded_p99_ms: The time of one text at the 99th percentile of length, without other traffic
    replicas: The number of such machines or GPUs that the traffic needs
    cost_per_million, price_per_hour: The cost of a million requests on all replicas, and the price of one replica
    asked_requests_per_second, asked_p99_ms, headroom: >-
      The traffic, the limit on p99 and the headroom that the study states
    processes, threads: &capacity_processes The processes of one replica, and the threads of each
    batch_size, wait_ms: &capacity_batch_size The settings of each process's `Batcher`
    memory_gb, basis: A GPU's memory, and whether its predicted efficiency is `calibrated` or `assumed`
    code: If measured, the Python lines for one process

serving_trials.csv:
  about: It has one row for each trial of serving. Of the predicted ones, it has only those of the report's figure.
  meanings:
    source: *capacity_source
    target: *capacity_target
    stage: "`search`, `highest` for the reported trial, or `curve` for the figure's other points"
    processes, threads: *capacity_processes
    batch_size, wait_ms: *capacity_batch_size
    requests_per_second, holds: The trial's rate, and whether it held the limit
    requests, p50_ms, p99_ms: *capacity_requests

scaling.csv:
  about: It has one row for each strategy and number of processes.
  meanings:
    batch_size, length: The rows of all processes together, and the tokens in each row
    steps, repeats: The number of training steps, and of launches
    strategy, processes: >-
      The parallel configuration. With one process, every strategy's row shows the same plain training loop
    threads: The CPU threads of each process
    step_seconds, step_seconds_low, step_seconds_high: The time of a training step, with its interval
    speedup, speedup_low, speedup_high: The speed-up over one process, with its interval
    verdict: *comparisons_verdict
    efficiency: The speed-up divided by the number of processes
    peak_mib: The peak memory of the process that used the most. On a CPU, it includes loading the whole model
    communication_share: >-
      The share of a step in which the processes were communicating or waiting. It may overlap with computation
    loss, loss_error: The loss of the last step, and the largest difference from the losses of a single process
    shares_cores: Whether the processes together had more threads than there are cores

profiles.csv:
  about: It has one row for each profile, or trace that the study lists.
  meanings:
    rows, tokens: &profiles_rows The size of the sample that was profiled
    gpu: The GPU's name
    busy_ms, idle_ms: The busy time and the idle time on that clock
    plain_ms: The time of the same work without the profiler
    flops, bytes: >-
      The floating-point operations, and the bytes that must be moved. They are empty unless operators of known work
      cover 90% of the time
    bound: >-
      What limits the largest part of the time: `compute`, `memory`, `overhead`, `transfer` or `communication`. It is
      empty if the work of that part is not known
    bound_share: That part's share of the run
    ceiling_share: >-
      That part's ideal time at peak performance, divided by its real time. If the bound is overhead, the ratio is taken
      over the whole run
    most_gain: How many times as fast the run would be if its largest part reached the peak, with the same operators
    unrated_share: The share of the time in operators whose FLOPs and bytes are not known
    ceilings: Whether the peaks are `measured` or `advertised`
    matrix_dtype, ceiling_gflops_per_s, ceiling_gb_per_s: >-
      The dtype of the matrix multiplications, the peak FLOP/s for it, and the peak memory bandwidth
    verdict, advice, notes: The conclusion, what would help, and any caveats, in words

breakdown.csv:
  about: It has one row for each node in the top-down tree of a profile or trace.
  meanings:
    rows, tokens: *profiles_rows
    node, parent: The node, and the node above it
    level: "`wall`, `stage`, `state`, `cause`, `group`, `operator`, `shape` or `kernel`"
    name, calls, ms: The node's name, its number of calls and its time
    share: Its share of its parent's time

roofline.csv:
  about: It has one row for each group of operators in a profile or trace.
  meanings:
    rows, tokens: *profiles_rows
    group, ms: The group, such as attention, and its time
    flops, bytes, flops_per_byte: Its floating-point operations, its bytes, and their ratio
    gflops_per_s, gb_per_s: The FLOP/s and the bandwidth that it reached
    bound: >-
      What limits the largest part of the group's time: `compute`, `memory`, `overhead`, `transfer` or `communication`
    ceiling_share: How close the group comes to peak performance
    most_gain: How many times as fast the run would be if the group reached the peak

operators.csv:
  about: It has one row for each operator in a profile or trace.
  meanings:
    rows, tokens: *profiles_rows
    operator: The operator's name
    rank, self_ms, calls: &operators_rank Its rank by time, its own time, and its number of calls
    share: &operators_share Its share of the time of all the trace's operators or kernels

kernels.csv:
  about: It has one row for each GPU kernel in a profile or trace.
  meanings:
    rows, tokens: *profiles_rows
    kernel: The kernel's name
    rank, self_ms, calls: *operators_rank
    share: *operators_share

side_by_side.csv:
  about: It has one row for each stage, state, cause, group or operator in a comparison of two listed traces.
  meanings:
    trace, baseline: The trace, and the trace that it is compared with
    level, name: The part of the time that is compared
    baseline_ms, ms, difference_ms: Its time in the baseline, its time in the trace, and how much longer the trace takes

frontier.csv:
  about: It has one row for each batch size on a GPU or the CPU.
  meanings:
    machine, device: Where it was measured. They are empty for a GPU that is not in this machine
    target: &frontier_target The GPU's name, or `cpu`
    source: "`measured` or `predicted`"
    longest_fit: The longest length that fits. It is 0 if nothing fits
    shortest_failure: The shortest length that does not fit. It is empty if all lengths fit
    longest_searched: The length at which the search ends
    capacity_mib: The memory that is available
    allocated_mib, used_mib: At the longest length that fits, the memory of the live tensors, and all the memory in use
    failure: If measured, how the failing attempt failed
    budgeted: If measured, whether the capacity is a budget and not the whole GPU
    allocator_settings: If measured, any settings of torch's CUDA allocator in the environment
    weights_mib, gradients_mib, optimizer_mib, cache_mib, activations_mib, overhead_mib: >-
      If predicted, the parts of `used_mib`. `cache_mib` is the key-value cache of generation
    change: If predicted, the smallest change of settings with which `longest_searched` would fit

probes.csv:
  about: It has one row for each attempt that the measured frontier made.
  meanings:
    target: *frontier_target
    length: The length that was tried
    allocated_mib, reserved_mib: On CUDA, the memory of the live tensors, and the memory that torch's allocator held
    used_mib: On CUDA, the memory in use including the context. On the CPU, the resident set

gpus.csv:
  about: It has one row for each GPU, dtype and attention.
  meanings:
    gpu, dtype, attention: What the row is for
    released, memory_gb, capacity_mib, gb_per_s: >-
      The GPU's month of release, advertised memory, usable memory and memory bandwidth
    price_per_hour: The price that the study gives
    advertised_tflops, delivered_tflops, efficiency: >-
      The advertised TFLOP/s, the TFLOP/s that predictions use, and the second as a share of the first
    basis, efficiency_source: Whether that efficiency is `calibrated` or `assumed`, and what it comes from
    source: Where the GPU's figures come from

epochs.csv:
  about: It has one row for each dataset, GPU and engine.
  meanings:
    gpu: The GPU that the epoch is predicted for
    source: Always `predicted`
    max_length, cut_rows: The length to which rows are truncated, and the number of rows that were
    rows, longest, steps: The number of rows, the length of the longest one, and the number of steps in an epoch
    seconds, seconds_low, seconds_high: >-
      The time of an epoch, and the ends of the prediction's range. They are not a confidence interval
    cost, cost_low, cost_high: The cost of an epoch, and the ends of that range
    advertised_seconds: The time that its FLOPs would take at the GPU's advertised FLOP/s
    basis: Whether the GPU's efficiency is `calibrated` or `assumed`

gpt2_kernels.csv:
  about: It has one row for each version of GPT-2 and prompt length.
  meanings:
    version: &implementation The implementation that was timed
    tokens, new_tokens: The length of the prompt, and the number of tokens decoded after it
    processes: *inference_processes
    seconds, seconds_low, seconds_high: The time to process the prompt, with its interval
    gain, gain_low, gain_high: The speed-up over the previous version, with its interval
    gain_over: The version that `gain` is measured against
    against_pytorch, against_pytorch_low, against_pytorch_high: The speed-up over PyTorch, with its interval
    decode_tokens_per_s, decode_tokens_per_s_low, decode_tokens_per_s_high: >-
      The throughput of decoding, with its interval
    gflops_per_s, matrix_share: The FLOP/s on the prompt, and their share of the measured fp32 peak
    gb_per_s, bandwidth_share: How fast the weights are read on the prompt, and that figure's share of the measured peak
    decode_gb_per_s, decode_bandwidth_share: >-
      How fast the weights are read in decoding, and that figure's share of the measured peak
    relative_error, same_tokens: >-
      How far the logits are from those of Transformers, and the share of decoded tokens that Transformers would also
      pick
    perplexity_change, perplexity_tokens: >-
      For int8, the relative change in perplexity, and the number of tokens that it was measured on
    embed_share, norm_share, linear_share, attention_share, gelu_share, add_share, head_share: >-
      Each function's share of the time
    front_end_share, back_end_share, speculation_share, retiring_share: >-
      The top-down split from the CPU's performance counters, as `perf stat` reads them. Most virtual machines hide
      these
    no_counters: Why the CPU's performance counters could not be read
    compiler, flags: How the C code was built

feedforward.csv:
  about: It has one row for each implementation and network.
  meanings:
    implementation: *implementation
    width, depth, batch_size: The network, and its batch size
    seconds, seconds_low, seconds_high: &feedforward_seconds >-
      The time of one call from Python among many, with its interval. The data is already on the device
    against_pytorch, against_pytorch_low, against_pytorch_high: &feedforward_against_pytorch >-
      The speed-up over PyTorch's fastest variant, with its interval
    verdict: *comparisons_verdict
    relative_error: &feedforward_relative_error How far the output is from the same computation in fp64

saxpy.csv:
  about: It has one row for each implementation and vector length.
  meanings:
    implementation: *implementation
    size, gb_per_s: The length of the vectors, and the bandwidth that was reached
    seconds, seconds_low, seconds_high: *feedforward_seconds
    against_pytorch, against_pytorch_low, against_pytorch_high: *feedforward_against_pytorch
    verdict: *comparisons_verdict
    relative_error: *feedforward_relative_error

crossovers.csv:
  about: >-
    It has one row for each point at which the faster implementation changes. A curve without such a point has one row.
  meanings:
    implementation: The hand-written implementation that is compared with PyTorch
    problem, depth, batch_size: "`saxpy` or `network`, and a network's depth and batch size"
    below, above: The two sizes or widths between which the faster implementation changes
    leader_below: The implementation that is faster below that point
    words: The crossover, as a sentence

ceilings.csv:
  about: It has one row for each peak performance figure of a device.
  meanings:
    machine, device, threads: Where the peak was measured
    quantity: >-
      `matrix` for matrix multiplication, `memory` for the memory bandwidth, `read` for the bandwidth of reading alone,
      `launch` for the launch overhead, or `copy` for copies from the host
    dtype, unit: The dtype of a matrix multiplication, and the unit of the figures
    measured, advertised, share: The measured peak, the advertised one, and the first as a share of the second
