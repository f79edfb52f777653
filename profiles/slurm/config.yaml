# How Snakemake talks to Slurm. Account, partitions and sizes are in cluster.yaml.
executor: slurm
jobs: 200 # the most that are queued or running at once
local-cores: 2
retries: 2
latency-wait: 60

# sacct hangs after scancel and wherever accounting is down. squeue must still list a job when it
# is next polled, up to 180 s after it ends: Slurm's MinJobAge, 300 s by default, allows that.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 2
seconds-between-status-checks: 2

# A job near its wall time requeues itself to go on.
slurm-requeue: true
