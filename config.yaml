# The demo study. docs/config.md describes every key; configs/ holds larger studies.
title: Demo study on 5,000 MNIST digits
seed: 0

datasets:
  mnist:
    source: demo # or mnist to download it, an official folder, an .npz, a CSV...

# A model is trained for each combination.
grid:
  datasets: [mnist]
  architectures: [a, b, c] # or your own, as nets.py:factory
  trainings: [standard, adversarial, relu]

# A short schedule. What is left out here is as in the paper.
training:
  epochs: 10
  batch_size: 32
  learning_rate: 0.03
  decay: cosine
  flip: 0
  translation: 0
  rotation: 0
  epsilon: 0.05
  pgd_steps: 3
  pgd_step_size: null # 2.5 * epsilon / pgd_steps
  ramp_epochs: 1

# Your own models go beside the grid, or in its place:
# models:
#   mine: {model: model.onnx, dataset: mnist}

samples: 40 # test inputs a model, evenly across labels

pools: [fast, fast-100] # also balanced, strong, or a file of your own

exact:
  solver: native
  time_limits: [10] # seconds an input; each later limit is for the inputs still open

# Verdicts at fixed radii, for networks whose distances will not close:
# epsilons: [0.02, 0.05]

floor:
  curves:
    three-seven: {dataset: mnist, classes: [3, 7], norm: l2}
  gaussian: true
