"""Builders and checks that the black-box tests, the GPU checks and the benchmarks share."""
