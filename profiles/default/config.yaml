# Snakemake reads this on every run of the workflow, with or without --profile.
keep-going: true
rerun-incomplete: true
rerun-triggers: [mtime, params, input]
scheduler: greedy
# The workflow takes a lock of its own, which a killed run does not leave behind.
nolock: true
