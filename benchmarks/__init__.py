"""Times the compiler against PyTorch, torch.compile and JAX: `python -m benchmarks --help`."""
