"""Standard, adversarial and ReLU-stability training, and pruning."""
