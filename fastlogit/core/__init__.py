"""What every layer above the kernels shares: matrices, model families, costs and threads."""
