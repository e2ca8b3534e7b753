# The sentences of study.md and study.schema.json. The keys, their order, values and defaults come from the pydantic
# models. A key takes its meaning from its own heading or else from `common`. Names between commas share a meaning and
# a row. `default` says what happens where a model leaves the key empty. After a change, run `make schema`.

common:
  meanings:
    models:
      default: all
      meaning: The names of the models to run
    folds: >-
      The number of folds. Two can rarely show that one configuration is better. `screen` and `finetune` share this key,
      so give it in one place
    holdout: Trains and scores only the first fold. `screen` and `finetune` share this key, so give it in one place
    datasets:
      default: all
      meaning: The names of the datasets to run on
    from_screen: Runs on this many of the screen's best encoders, and only on those listed models that `models` names
    force_dtypes: Runs a dtype even if the hardware lacks it or emulates it. Otherwise such a dtype is skipped
    attentions: "`sdpa` is fused attention"
    max_lengths: The maximum number of tokens in a row, including special tokens. `all` is the model's limit
    lora_ranks: The ranks of LoRA to try. `0` or `full` is full fine-tuning
    lora_modules:
      default: peft's choice
      meaning: The linear layers that get LoRA, such as `[query, value]`, or `all-linear`
    gpus.name: A name from the catalogue, or your own name for the GPU
    gpus.price_per_hour: The price of an hour, from which the cost of a million requests or of an epoch is computed
    gpus.memory_gb:
      default: the catalogue's
      meaning: The advertised memory
    gpus.gb_per_s:
      default: the catalogue's
      meaning: The advertised memory bandwidth
    gpus.fp32_tflops, gpus.tf32_tflops, gpus.fp16_tflops, gpus.bf16_tflops:
      default: the catalogue's
      meaning: The advertised TFLOP/s in each dtype
    gpus.watts:
      default: the catalogue's
      meaning: The power limit. A low one lowers an assumed efficiency
    gpus.capability:
      default: the catalogue's
      meaning: The CUDA compute capability. A GPU without one is treated as an Ampere GPU
    gpus.usable_mib:
      default: the catalogue's, or 91% of the memory
      meaning: The memory that a program can use
    gpus.context_mib:
      default: the catalogue's, or 600
      meaning: The memory that the CUDA context takes
    gpus.released:
      default: the catalogue's
      meaning: The month of release, written as `2023-04`
    gpus.source:
      default: the catalogue's
      meaning: Where the figures come from

top level:
  meanings:
    models: >-
      The models to compare. It is required unless `screen` supplies them, or the study has only `traces` or
      `kernels.feedforward`
    datasets:
      default: required
      meaning: The datasets to run them on. `traces`, `frontier`, `generation`, `scaling` and `kernels` need none
    device: >-
      Where to measure. List several to compare them. `auto` takes the GPU whenever its driver can see one. `cuda` is
      the first GPU in `CUDA_VISIBLE_DEVICES`, numbered as by `nvidia-smi`
    threads: >-
      The number of CPU threads that a measurement uses. `auto` takes all that the process may use, or 2 on a cluster.
      Snakemake's `--cores` does not affect it
    seed: The random seed for samples, folds, the order of batches and new weights
    data_folder: The folder from which the datasets' relative paths start
    metric: >-
      The score that ranks the classifiers. `f1` is macro F1, which `auto` takes for imbalanced classes. It holds for
      the datasets whose kind of label has that score
    target_accuracy: The accuracy for which a confidence threshold is chosen
    show_texts: Whether the report quotes rows and words of your data. The tables hold them in any case
    requirements: The requirements that the recommendation must meet
    price_per_hour: What an hour on this machine costs. On `cuda`, it is the price of an hour on one GPU
    machines:
      default: this host
      meaning: The kinds of cluster machines to measure on
    traces: Profiler traces that you have recorded and want analysed

models:
  about: Give each model as a Hugging Face hub id, as a folder, or with these keys.
  meanings:
    source: >-
      A hub id, or a folder that `save_pretrained` wrote. Unless it is an adapter, the folder must also hold the
      tokenizer
    name:
      default: "`source` as typed"
      meaning: The model's name in sections, tables and the report
    revision:
      default: "`main`"
      meaning: A branch, tag or commit on the hub
    weights: With `random`, only the config and the tokenizer are needed. That is enough to measure speed
    trust_remote_code: Allows the Python code that comes with the model to run, with your permissions

datasets:
  about: Give each dataset as a path, or with these keys. Usually `path`, `text` and `label` are all that you need.
  meanings:
    path: A file, or an address to download it from
    name:
      default: the file's name without its extension
      meaning: The dataset's name in sections, tables and the report
    text:
      default: the whole row
      meaning: The column that holds the text, by name or by position from 1. Several columns are joined with a space
    text_pair: The column that holds the second text of a pair
    label: The column that holds the labels, or a list of columns of 0 and 1. `screen` and `finetune` need it
    label_kind:
      default: "`class`, or `multi` for a list of columns"
      meaning: "`class` for one class a row, `multi` for several labels, or `number`"
    unlabelled: The labels that leave a row unlabelled, such as `-1`
    test: A file on which the saved classifier is scored. Give its path, or its keys
    validation: >-
      A labelled sample of real traffic, on which the confidence and the threshold are set. Give its path, or its keys
    none_label: The label that means "none of these classes" in the validation and test files
    validation.path, test.path: That file, or its address
    validation.text, test.text:
      default: the dataset's
      meaning: That file's columns of text
    validation.text_pair, test.text_pair:
      default: the dataset's
      meaning: Its column of second texts
    validation.label, test.label:
      default: the dataset's
      meaning: Its columns of labels
    validation.label_kind, test.label_kind:
      default: the dataset's
      meaning: Its kind of label, which must be the dataset's
    validation.unlabelled, test.unlabelled:
      default: the dataset's
      meaning: The labels that leave a row of it unlabelled
    validation.header, test.header:
      default: the dataset's if both files have the same extension, and else detected
      meaning: Its header, as for `header`
    validation.encoding, validation.separator, validation.quote, validation.sheet, test.encoding, test.separator, test.quote, test.sheet:
      default: the dataset's if both files have the same extension, and else detected
      meaning: How it is read
    validation.sha256, test.sha256: The hash that it must have
    validation.skip_rows, test.skip_rows: Its rows to leave out
    validation.file, test.file: The file to read inside its archive
    features:
      default: none
      meaning: >-
        Other columns to learn from, which may hold numbers, categories or dates. It takes a list of up to 200, or
        `auto` for those that `init` would propose
    time: >-
      A column of dates or times. Models are then scored on later rows than they learned from. This column is left out
      when the text is the whole row
    group: >-
      A column such as an author or a source. Rows with the same value stay in the same fold. This column is left out
      when the text is the whole row
    positive:
      default: the last class in alphabetical order
      meaning: With two classes, the one for which precision, recall and ROC AUC are computed
    sha256: The hash that the file must have, as it is stored or downloaded
    header:
      default: detected
      meaning: "`true` if the file has a header, `false` if not, or the number of the header's line or row"
    skip_rows: The lines or rows to leave out. Use the numbers that the messages give
    encoding:
      default: detected
      meaning: The text encoding, such as `cp1251`
    separator:
      default: detected
      meaning: One character, `tab`, or `none` for a file with one column
    quote:
      default: detected
      meaning: >-
        `'"'`, `"'"`, or `none` if quotation marks are part of the text
    sheet:
      default: detected
      meaning: A workbook's sheet, by name or by position. For a JSON document, the key that holds the list of rows
    file:
      default: the only table
      meaning: The file to read inside an archive
    clean: >-
      The cleaning to apply to the text. Stopwords go first, then words are stemmed or lemmatized, then punctuation
      goes, and lowercasing comes last. Give a language by its English name or its ISO 639 code
    clean.stopwords: >-
      The languages whose stopwords are removed, in any case. English uses scikit-learn's list and the contractions of
      Stopwords ISO, and other languages use Stopwords ISO. Languages without spaces are refused
    clean.extra_stopwords: Further words to remove
    clean.stem: The language in which words are lowercased and stemmed by Snowball
    clean.lemmatize: >-
      The language in which words are lowercased and lemmatized by Simplemma, in place of `stem`. Unlike Snowball, it
      supports Tagalog
    clean.remove_punctuation: >-
      Drops the apostrophe of a contraction, and turns other punctuation and ASCII symbols into a space. Letters, marks,
      digits and emoji stay
    clean.lowercase: Converts the text to lower case

screen:
  about: >-
    This section finds the best classifier that needs no fine-tuning, and saves the winner of the whole study. It runs
    on one device, which is a GPU if the study has one.
  meanings:
    datasets:
      default: all
      meaning: &screen_datasets The names of the datasets to run on. Only those that have a `label` are used
    curated: >-
      Also tries the curated encoders: those for `english`, or with `multilingual` all of them, the multilingual ones
      first. A study without `models` tries them all
    minutes:
      default: no limit
      meaning: The time for each dataset, without downloads. It stops sooner if no other encoder is likely to help
    other_rows: The rows of the validation and test files, for whose scoring it leaves time within `minutes`
    dtype: "`auto` embeds in int8 on a CPU and in fp16 on a GPU, where that agrees with fp32. `fp32` never does"
    blend: Also tries a kernel head on each encoder, and blends. Without it, an encoder gets only a linear head
    max_length:
      default: none
      meaning: >-
        Truncates each text at this many tokens, also in the saved model. Without it, a long text is read in pieces
    max_rows: &screen_max_rows >-
      The number of rows that all the folds share. The sample keeps the classes in proportion. `screen` and `finetune`
      share this key, so give it in one place. With `auto`, the screen takes as many as fit into its `minutes`

inference:
  about: This section finds the fastest way to run a model on your texts.
  meanings:
    task:
      default: by the model
      meaning: >-
        [What is computed](models.md#tasks) for each text. By default it is `embeddings` for a model whose
        sentence-transformers recipe can be followed, and else `representations`
    engines: The [inference engines](engines.md#inference-engines) to try
    dtypes: The [dtypes](engines.md#dtypes) to try. `auto`, which must stand alone, takes those that the hardware has
    batch_sizes: The maximum number of rows in a batch
    threads:
      default: the study's
      meaning: The numbers of CPU threads to try
    max_rows: The number of rows to time. With a sample, the report estimates the time for the whole file
    repeats: >-
      The number of fresh processes that repeat the timing. `auto` adds them until the intervals are narrow. A single
      one gives no confidence interval
    requests: >-
      The number of single rows that are timed for latency. A p99 needs 1,000. `auto` times as many as fit in half a
      second for each setting and process, up to 1,000
    min_agreement: >-
      A lossy setting whose outputs agree with fp32 less than this is never recommended. Changing it repeats no
      measurement

generation:
  about: >-
    This section measures how soon a decoder gives its first token, and how fast it gives the next ones. It skips a
    model that has no head for generating text.
  meanings:
    datasets:
      default: all
      meaning: &generation_datasets The section uses no dataset
    engines: >-
      `cached` has a growing key-value cache, `uncached` has none, and `static` has a static one and a CUDA graph
    dtypes: The [dtypes](engines.md#dtypes) to try
    prompt_tokens: &generation_prompt_tokens The lengths of the prompt
    new_tokens: The number of tokens to generate
    repeats: &generation_repeats The number of fresh processes that repeat the timing

profile:
  about: This section shows where the time goes, and what limits the speed.
  meanings:
    modes: "`inference` profiles one pass over the sample, and `training` profiles one training step"
    engines: The engines to profile
    batch_sizes: The batch sizes for inference
    max_rows: The size of the sample for inference. Keep it small, because the trace grows with every batch
    training_batch_sizes: The batch sizes for training. The step takes a seeded sample of this many rows
    dtypes: Only fp32 can be profiled

finetune:
  about: This section scores each configuration of its grid by cross-validation, and times its training.
  meanings:
    datasets:
      default: all
      meaning: *screen_datasets
    engines: The [training engines](engines.md#training-engines) to try. `auto` must stand alone
    dtypes: &finetune_dtypes The dtypes to train in. `fp16` and `bf16` mean mixed precision
    batch_sizes: The number of rows on the device at once
    accumulation_steps: The number of batches in one optimizer step
    learning_rates:
      default: by the model and the data
      meaning: The learning rates to try. If you name only `epochs`, it is `5.0e-5`, or ten times that with LoRA
    epochs:
      default: by the model and the data
      meaning: The numbers of epochs to try. If you name only `learning_rates`, it is `2`
    warmup:
      default: 10%, or 0 if you name learning rates or epochs
      meaning: The share of the steps in which the learning rate rises
    head:
      default: "`new`, or `probe` with `from_screen` unless learning rates, epochs or `strategies` are named"
      meaning: "`new` for a random head, or `probe` to start from a linear probe"
    class_weights: Whether each class has the same weight in the loss
    minutes:
      default: no limit
      meaning: With `from_screen`, the training time for each dataset. It decides the model and the epochs
    gradient_checkpointing: Whether to recompute activations in the backward pass to save memory
    strategies: "`single` trains in one process, and `ddp` and `fsdp` in several"
    processes: The number of processes for `ddp` and `fsdp`
    max_rows: *screen_max_rows
    save: Saves the winner, and the best fine-tuned model even if it does not win
    published: A list of other people's results to show beside yours
    published.name: The result's name in the report
    published.accuracy: Its accuracy
    published.f1: Its F1 score
    published.train_rows: The number of rows that it was trained on
    published.source: Where it was published
    published.dataset:
      default: the only one
      meaning: The dataset that it was scored on. It is required if the section has several

serving:
  about: This section finds how many machines or GPUs your traffic needs.
  meanings:
    requests_per_second: The traffic to size for, at its peak
    p99_ms: The time within which 99% of the requests must be answered, without network time
    headroom: The share of each replica's highest rate that stays free
    models:
      default: all
      meaning: >-
        The names of the models to run. Unless you name any, a dataset's saved classifier is served in their place
    batch_sizes: The batcher's limits on a batch, to try
    waits_ms: The batcher's waits to try. All but the shortest are tried only with the largest useful batch size
    processes:
      default: powers of two, up to `threads`
      meaning: The numbers of processes among which the threads are split. On a GPU, the default is one
    seconds: The length of a trial. Longer ones give a more reliable p99
    gpus:
      default: those of `frontier`, or its default
      meaning: The GPUs to predict for, each as a name from the catalogue or with keys. An empty list predicts for none

scaling:
  about: This section measures how much faster training gets on several processes or GPUs.
  meanings:
    datasets:
      default: all
      meaning: *generation_datasets
    strategies: The [parallel strategies](engines.md#parallel-strategies) to try
    processes: >-
      The numbers of processes. On `cuda`, each process needs its own GPU. A single process is always measured too
    dtypes: *finetune_dtypes
    batch_sizes: The global batch size, which counts the rows of all processes together
    lengths: The number of tokens in each row, up to the model's limit
    steps: The number of training steps
    repeats: The number of launches. A single one gives no confidence interval

kernels:
  about: This section benchmarks hand-written kernels against PyTorch.
  meanings:
    models:
      default: all
      meaning: The names of the models for `gpt2`
    datasets:
      default: all
      meaning: *generation_datasets
    gpt2:
      default: run, unless only `feedforward` is named
      meaning: Runs GPT-2 in C. Models of other architectures are skipped
    gpt2.versions: The implementations to time
    gpt2.tokens: *generation_prompt_tokens
    gpt2.new_tokens: The number of tokens to decode after the prompt
    gpt2.repeats: *generation_repeats
    feedforward:
      default: run, unless only `gpt2` is named
      meaning: Runs SAXPY and small feed-forward networks
    feedforward.widths: The number of units in a hidden layer
    feedforward.depths: The number of hidden layers
    feedforward.batch_sizes: The number of rows in a batch
    feedforward.saxpy_sizes: The lengths of SAXPY's vectors
    feedforward.repeats: *generation_repeats

frontier:
  about: >-
    This section finds the longest sequence that fits in memory at each batch size, and predicts the time of an epoch on
    GPUs that you do not have. For a model's folder without weights, set that model's `weights: random`.
  meanings:
    datasets:
      default: all
      meaning: The names of the datasets whose epochs are predicted. Datasets are optional
    batch_sizes: The batch sizes for which the longest sequence is searched
    modes: Whether a step trains, or only runs the model
    dtypes: >-
      The dtypes to try. `fp16` and `bf16` mean mixed precision with an optimizer, and half-precision weights without
      one
    gradient_checkpointing: Whether training recomputes activations to save memory
    head: The head on top of the model
    optimizer: The optimizer of a training step
    weights:
      default: as the dtype implies
      meaning: >-
        The types in which the weights are held. They replace a dtype that does not suit them. `fp16` and `nf4` are
        trained only with LoRA, and `nf4` is never measured
    new_tokens: "Makes inference generate this many tokens after each row. It needs `head: causal-lm`"
    max_length:
      default: the model's limit
      meaning: The length at which the search ends
    engines: The engines for which epochs are predicted
    epoch_batch_sizes:
      default: all `batch_sizes`
      meaning: The batch sizes for which epochs are predicted. Each must be among `batch_sizes`
    epoch_length:
      default: "`max_length`"
      meaning: The length to which an epoch's rows are truncated
    measure: >-
      Also searches with real steps on the study's devices. On a CPU, allow a minute or two for each batch size of a
      base-sized model
    measured_modes: Which of the `modes` are measured as well as predicted
    cpu_budget_mib:
      default: 4,096, or a quarter of the host's memory if that is less
      meaning: The most memory that a measuring process may use on the CPU
    gpu_budget_mib:
      default: the whole GPU
      meaning: The most GPU memory that it may use, including the CUDA context
    resolution: >-
      The measured search stops when the longest length that fits and the shortest that fails lie within this fraction of
      each other. With 0, it finds the exact length
    gpus: >-
      The GPUs to predict for, each as a name from the catalogue or with keys. With all of `memory_gb`, `gb_per_s` and
      `fp32_tflops`, an entry describes a GPU of your own. With fewer, your figures replace the catalogue's

requirements:
  about: >-
    The report recommends a choice that meets these limits. A dataset ignores the limits on scores that it does not
    have.
  meanings:
    min_accuracy: The minimum accuracy
    min_f1: The minimum macro F1
    min_precision: With two classes, the minimum precision of the `positive` one. It sets the cut-off
    min_recall: With two classes, the minimum recall of the `positive` one. It sets the cut-off
    min_spearman: For a number, the minimum Spearman correlation
    max_rmse: For a number, the maximum RMSE
    max_latency_ms: >-
      The maximum median time for a single row. On a slow device, set `inference.requests` to 20 or more, or too few
      rows may be timed
    max_memory_mib: The maximum peak memory of inference, or of training if the choice has no inference setting
    max_training_memory_mib: The maximum peak memory of training
    max_seconds: >-
      The maximum time of training once and then processing the whole file. For the recommended GPUs, it applies to
      training and to serving separately
    max_cost: The maximum cost of the work that `max_seconds` limits. It needs a `price_per_hour`

machines:
  about: On a Slurm cluster, list the kinds of node that you want to compare. Every timed job then runs on each of them.
  meanings:
    name: The machine's name in stored results, folders, tables and the report. Use a new name for different hardware
    device:
      default: the study's
      meaning: Where to measure on this machine
    threads:
      default: the study's
      meaning: The number of CPU threads on this machine
    price_per_hour:
      default: the study's
      meaning: The price of an hour on this machine
    resources:
      default: the profile's
      meaning: What its jobs request from Slurm
    resources.slurm_partition, resources.slurm_account, resources.gpu_model, resources.constraint, resources.qos, resources.slurm_extra:
      default: the profile's
      meaning: The resources of these names in Snakemake's Slurm executor
    resources.mem_mb:
      default: estimated
      meaning: The memory that a job requests on its first attempt
    resources.runtime:
      default: estimated
      meaning: The time in minutes that a job requests on its first attempt

traces:
  about: >-
    Give each PyTorch profiler trace as a path, or with these keys. The report compares each trace that has GPU kernels
    with the first such trace, and each of the others with the first of those.
  meanings:
    path: The trace file. A relative path starts from the working directory, not from `data_folder`
    name:
      default: "`path` as typed"
      meaning: The trace's name in tables and the report
    here: >-
      Set it if the trace was recorded on this machine, on one of the study's devices and with the study's `threads`.
      The trace is then compared with this machine's measured peak performance
