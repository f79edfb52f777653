"""The least adversarial loss that any classifier can have."""
