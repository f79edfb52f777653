# Trains the 18 networks that docs/study.md describes, and measures nothing else.
#
#   standoff run --cores 2 --configfile studies/full/training.yaml
#
# What is left out here is as in the paper.
title: The networks of the full study
results: results/training
seed: 2 # with 0 or 1, one of the four channels of MNIST B dies

datasets:
  mnist:
    source: mnist
    skip: 250
    training:
      adversarial: &mnist
        epochs: 40
        batch_size: 128
        learning_rate: 0.004
        decay: cosine
        pgd_steps: 7
        pgd_step_size: null # 2.5 * epsilon / pgd_steps
        ramp_epochs: 3
      relu: *mnist
  cifar10:
    source: cifar10
    skip: 250
    train_limit: 10000
    training:
      standard: {learning_rate: 0.002, decay: cosine}
      adversarial: &cifar10
        epochs: 200
        learning_rate: 0.003
        decay: cosine
        pgd_steps: 3
        pgd_step_size: null
        ramp_epochs: 3
        intervals: plain
      relu: *cifar10

grid:
  datasets: [mnist, cifar10]
  architectures: [a, b, c]
  trainings: [standard, adversarial, relu]

samples: 10
pools: [fast]
exact: off
