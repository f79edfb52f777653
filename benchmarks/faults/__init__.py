"""Seeded faults in runs of a small study, and an audit of what they leave. See `__main__.py`."""
