# The study that docs/study.md reports, on the networks that training.yaml gave.
#
#   snakemake --profile slurm --configfile studies/full/config.yaml
#   standoff export results/full --slim -o studies/full/benchmark
title: The full study
results: results/full

# The first 250 test images were used to tune the attacks and the search.
datasets:
  mnist: {source: mnist, skip: 250}
  cifar10: {source: cifar10, skip: 250}

grid:
  datasets: [mnist, cifar10]
  architectures: [a, b, c]
  trainings: [standard, adversarial, relu]
weights: studies/full/networks

samples: 2255
pools: [fast]

exact:
  solver: native
  time_limits: [5, 60, 600]
certificates: true
