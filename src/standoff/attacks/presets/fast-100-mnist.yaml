# The budgeted set Fast-100 of Marro and Lombardi (2023) for MNIST.
# Step sizes and radii are shares of the domain.
format: 1
attacks:
  bim: {steps: 10, step_size: 0.1, search: {start: 0.5, decay_steps: 0, bisections: 10}}
  deepfool: {steps: 100, candidates: 10, overshoot: 0.1}
  fast_gradient: {}
  pgd: {steps: 10, step_size: 0.1, search: {start: 0.1, decay_steps: 0, bisections: 10}}
  uniform: {draws: 200}
