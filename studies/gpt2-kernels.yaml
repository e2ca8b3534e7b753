# This study times each version of GPT-2 in C, from plain loops to int8, and compares them with
# PyTorch and with the hardware's peak. It needs a C compiler with OpenMP, and runs on the CPU.
#
#   snakemake --cores 1 --resources gpu=1 --configfile studies/gpt2-kernels.yaml

device: cpu
models:
  - {name: gpt2, source: openai-community/gpt2}  # or any other size, or distilbert/distilgpt2

kernels:
  gpt2: {tokens: [16, 64, 128], new_tokens: 32, repeats: 3}
