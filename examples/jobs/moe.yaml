# A mixture of experts with the shape of Qwen3-235B-A22B, on 256 GPUs. A step trains on 4.2 million tokens.
format: 1
name: moe
hosts: 32
library: nccl
parallel: {pp: 2, dp: 128, ep: 32}
model: {parameters: 235B, expert_parameters: 227B, hidden: 4096, layers: 94, sequence: 4096, microbatches: 8, top_k: 8}
# Six operations for each of a token's 22 billion parameters, at 400 TFLOP/s a GPU, take 5.4 s. Half is taken to hide sending.
compute_s: 2.7
overlap_s: 2.7
