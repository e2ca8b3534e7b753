# This study benchmarks hand-written CUDA kernels against PyTorch, on SAXPY and on feed-forward
# networks. The smallest network has 4 inputs, 5 hidden units and 1 output. Without a GPU, the
# study benchmarks the C kernels on the CPU instead. Set `device: [cuda, cpu]` to do both.
#
#   snakemake --cores 1 --resources gpu=1 --configfile studies/cuda-vs-pytorch.yaml

kernels:
  feedforward:
    widths: [5, 16, 64, 256, 1024, 2048]
    depths: [1, 4, 8]
    batch_sizes: [1, 32, 256]
    saxpy_sizes: [1000, 10000, 100000, 1000000, 10000000, 100000000]
    repeats: 5
