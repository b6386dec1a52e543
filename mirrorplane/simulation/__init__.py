"""The decision core on simulated equipment and simulated time, for experiments, benchmarks and tests."""
