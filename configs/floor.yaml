# The experiments of Bhagoji, Cullina and Mittal (2019): the loss floor of classes 3 and 7, beside
# networks trained adversarially at each budget. It trains 111 networks, so give it GPUs.
#   standoff run --configfile configs/floor.yaml
title: Loss floors

floor:
  gaussian: true
  curves:
    mnist-l2: &l2
      dataset: mnist
      classes: [3, 7]
      per_class: 2000
      norm: l2
      budgets: [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.25, 2.5,
                2.75, 3, 3.25, 3.5, 3.75, 4, 4.25, 4.5, 4.75, 5]
      networks:
        architectures: [cnn, cnn-wide]
        training: {epochs: 12, pgd_steps: 10}
    mnist-linf: &linf
      <<: *l2
      norm: linf
      budgets: [0.1, 0.2, 0.3, 0.4, 0.5]

    fashion-mnist-l2:
      <<: *l2
      dataset: fashion-mnist
    fashion-mnist-linf:
      <<: *linf
      dataset: fashion-mnist

    # Training fails long before the floor leaves 0, so the networks have budgets of their own.
    cifar10-l2:
      <<: *l2
      dataset: cifar10
      budgets: [4, 4.5, 5, 5.5, 6, 6.5, 7, 7.5, 8, 8.5, 9, 9.5, 10]
      networks:
        architectures: [resnet18]
        budgets: [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5]
        training: {epochs: 200, pgd_steps: 10}
    cifar10-linf:
      <<: *linf
      dataset: cifar10
      networks: null
