"""Adversarial attacks and pools of them: upper bounds on the distance."""
