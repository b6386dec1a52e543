format: 1
hosts: 32  # Servers, each with 8 of the 256 ranks.
library: nccl
transport: roce
compute_s: 4
parallel: {tp: 8, pp: 4, dp: 8, sequence_parallel: true}
model: {parameters: 70B, hidden: 8192, layers: 80, sequence: 4096, microbatches: 16}
