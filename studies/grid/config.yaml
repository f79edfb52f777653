# The study that docs/study.md reports. tables/ holds its smaller tables.
#
#   standoff run --cores 2 --configfile studies/grid/config.yaml
title: The paper's grid, on a short schedule

datasets:
  mnist:
    source: mnist
    skip: 250
    training: {epochs: 8, batch_size: 128, learning_rate: 0.01}
  cifar10:
    source: cifar10
    skip: 250
    train_limit: 10000
    training: {epochs: 20, batch_size: 64, learning_rate: 0.004}

grid:
  datasets: [mnist, cifar10]
  architectures: [a, b, c]
  trainings: [standard, adversarial, relu]

training:
  decay: cosine
  pgd_steps: 3
  pgd_step_size: null # 2.5 * epsilon / pgd_steps
  ramp_epochs: 1
  intervals: plain

samples: 100
shard_size: 100

pools: [fast, balanced]

exact:
  solver: native
  time_limits: [10, 120]

jobs: {ray: off}
