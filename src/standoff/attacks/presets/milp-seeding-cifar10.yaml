# The pool that seeds the MILP on CIFAR-10: the same attacks as its strong pool.
# Step sizes and radii are shares of the domain.
format: 1
attacks:
  bim: {steps: 5000, step_size: 1.0e-5}
  brendel: {steps: 5000, rate: 1.0e-5}
  carlini: {steps: 5000, rate: 1.0e-5, tau_factor: 0.99}
  deepfool: {steps: 5000, candidates: 10, overshoot: 1.0e-5}
  fast_gradient: {}
  pgd: {steps: 5000, step_size: 1.0e-4}
  uniform: {draws: 8000}
