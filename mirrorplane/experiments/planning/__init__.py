"""Benchmarks and training runs for planners. All of them use the simulator, and none needs root."""
