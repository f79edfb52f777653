# The budgeted set Fast-10k of Marro and Lombardi (2023) for MNIST.
# Step sizes and radii are shares of the domain.
format: 1
attacks:
  bim: {steps: 500, step_size: 1.0e-3, search: {start: 0.5, decay_steps: 0, bisections: 20}}
  deepfool: {steps: 500, candidates: 10, overshoot: 1.0e-5}
  fast_gradient: {}
  pgd: {steps: 500, step_size: 1.0e-3, search: {start: 0.1, factor: 0.5, decay_steps: 10, bisections: 10}}
  uniform: {draws: 200}
