# configs/floor.yaml at the size of a laptop: MNIST alone, with small networks and short training.
#   standoff run --configfile configs/floor-small.yaml
title: Loss floor of MNIST, 3 against 7

floor:
  gaussian: true
  curves:
    mnist-l2:
      dataset: mnist
      classes: [3, 7]
      per_class: 2000
      norm: l2
      budgets: [0, 1, 2, 2.5, 3, 3.5, 4, 5]
      networks:
        architectures: [a]
        train_on: points
        training: {epochs: 10, ramp_epochs: 3}
        attack_steps: 20
    mnist-linf:
      dataset: mnist
      classes: [3, 7]
      per_class: 500
      norm: linf
      budgets: [0.1, 0.2, 0.3, 0.4, 0.5]
      networks:
        architectures: [b]
        train_on: points
        training: {epochs: 20, ramp_epochs: 5, batch_size: 50, learning_rate: 0.005}
        attack_steps: 20
        exact_seconds: 0.5
