"""The benchmarks behind `mirrorplane bench`."""
