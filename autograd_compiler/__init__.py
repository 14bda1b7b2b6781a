"""A source-to-source autodiff compiler for tensor index expressions."""
