# Snakemake applies this profile to every run, over any other, so `cores` and `executor` do not belong here.

# What decides a result is in the name of a stamp that its rule takes as input. The other triggers would
# rerun finished waves when only the number of cores has changed.
rerun-triggers: [mtime]
# A killed run leaves Snakemake's lock behind. The workflow holds its own, which ends with the process.
nolock: true
rerun-incomplete: true
show-failed-logs: true
# The stages form a chain, so there is nothing for the default solver to optimise.
scheduler: greedy
# All but source-cache, which Snakemake would keep in the home folder, and that may be read-only.
shared-fs-usage: [persistence, input-output, software-deployment, sources, storage-local-copies]
