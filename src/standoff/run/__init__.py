"""The result store, worker pools and the steps of the workflow."""
