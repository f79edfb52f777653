# The paper's grid, sized for a night on one machine with 8 cores and no GPU.
#
#   snakemake --cores all --configfile configs/workstation.yaml
title: The paper's grid on one machine

# Downloaded from their official sources, unless `source` names a folder.
datasets:
  mnist: {source: mnist, skip: 250}
  cifar10: {source: cifar10, skip: 250}

grid:
  datasets: [mnist, cifar10]
  architectures: [a, b, c]
  trainings: [standard, adversarial, relu]

# Fewer epochs at a higher rate than the paper's, against a shorter attack.
training:
  epochs: 30
  batch_size: 128
  learning_rate: 0.003
  decay: cosine
  pgd_steps: 10
  pgd_step_size: null # 2.5 * epsilon / pgd_steps
  ramp_epochs: 3
  intervals: plain # looser bounds for the stability loss, and far cheaper on a CPU

samples: 250

pools: [balanced, fast, fast-100, fast-1k]

exact:
  solver: native
  time_limits: [5, 60]
