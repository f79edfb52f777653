# The study of Marro and Lombardi (ICML 2023): 18 models, about 2,250 inputs each.
#
#   snakemake --profile slurm --configfile configs/paper.yaml
#
# Three keys bring it closer to the published run. Set them here or after --config:
#
#   exact: paper     MIPVerify with Gurobi on the paper's schedule, in place of the section below
#   ug100: FOLDER    the test indices of the released data
#   weights: FOLDER  the authors' weights, in place of training
#
# With the last two, a table sets these brackets beside theirs.
title: Attacks as certification tools, on MNIST and CIFAR-10

# Downloaded from their official sources, unless `source` names a folder.
# The first 250 test images are kept for tuning.
datasets:
  mnist: {source: mnist, skip: 250}
  cifar10: {source: cifar10, skip: 250}

# Training follows the paper wherever a `training` section does not say otherwise.
grid:
  datasets: [mnist, cifar10]
  architectures: [a, b, c]
  trainings: [standard, adversarial, relu]

samples: 2250

pools: [strong, balanced, fast, fast-100, fast-1k, fast-10k]

exact:
  solver: native
  time_limits: [10, 120, 7200]
