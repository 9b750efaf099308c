# Everything about your cluster is set in this file. None of it changes a result.

default-resources:
  # slurm_account: my_project     # Without these, Slurm's defaults for you apply.
  # slurm_partition: compute
  # constraint: icelake           # One kind of CPU, for results that repeat to the last digit.
  job_seconds: 600        # Runs are batched into jobs of about this length. A slower run gets its own job.
  first_minutes: 120      # Time for a job that has not been measured yet, such as the first run.
  min_minutes: 10         # Requests come from measurements, double on each retry, and stay within these.
  max_minutes: 2880
  min_memory_mb: 2000     # For each MPI rank, if there are several.
  max_memory_mb: 64000

jobs: 100                 # The most jobs queued or running at once.
retries: 3
local-cores: 2            # For the short steps that run beside the driver, on the login node.
latency-wait: 60          # Seconds for a file written on a node to show on the login node.

executor: slurm
keep-going: true          # A batch that fails for good does not stop the others.
slurm-init-seconds-before-status-checks: 10
slurm-pass-command-as-script: true

# Jobs are followed with squeue, unless this cluster forgets finished jobs between two checks, and has accounting.
# With sacct, the plugin would both resubmit a lost node's job and leave Slurm to requeue it.
__use_yte__: true
__definitions__:
  - from subprocess import getstatusoutput
  - from snakemake_executor_plugin_slurm.job_status_query import get_min_job_age
?if 0 < (get_min_job_age() or 0) < 240 and getstatusoutput("sacct -n -j 1")[0] == 0:
  slurm-status-command: sacct
  slurm-no-requeue: true
?else:
  slurm-status-command: squeue
