# The budgeted set Fast-1k of Marro and Lombardi (2023) for CIFAR-10.
# Step sizes and radii are shares of the domain.
format: 1
attacks:
  bim: {steps: 50, step_size: 1.0e-3, search: {start: 0.1, decay_steps: 0, bisections: 20}}
  deepfool: {steps: 500, candidates: 10, overshoot: 1.0e-4}
  fast_gradient: {search: {start: 0.1, factor: 0.5, decay_steps: 10, bisections: 20}}
  pgd: {steps: 50, step_size: 1.0e-3, search: {start: 0.1, factor: 0.5, decay_steps: 10, bisections: 10}}
  uniform: {draws: 50}
