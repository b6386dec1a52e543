# A dense language model with the shape of Llama 3 70B, on 512 GPUs. A step trains on 4.2 million tokens.
format: 1
name: dense
hosts: 64
library: nccl
parallel: {tp: 8, pp: 4, dp: 16, vpp: 5, sequence_parallel: true}
model: {parameters: 70.6B, hidden: 8192, kv_hidden: 1024, layers: 80, sequence: 8192, microbatches: 32}
# Six operations for each parameter and token, at 400 TFLOP/s a GPU, take 8.7 s. None of it is taken to hide sending.
compute_s: 8.7
