"""Datasets, input domains and sample selection."""
