# The balanced pool of Marro and Lombardi (2023) for MNIST.
# Step sizes and radii are shares of the domain.
format: 1
attacks:
  bim: {steps: 200, step_size: 1.0e-2}
  brendel: {steps: 200, rate: 1.0e-3}
  carlini: {steps: 100, rate: 1.0e-2, tau_factor: 0.9}
  deepfool: {steps: 5000, candidates: 10, overshoot: 1.0e-5}
  fast_gradient: {}
  pgd: {steps: 200, step_size: 1.0e-3}
  uniform: {draws: 200}
