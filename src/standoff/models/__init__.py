"""Architectures, model files, and the affine + ReLU graph that solvers read."""
