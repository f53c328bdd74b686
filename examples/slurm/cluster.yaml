# For `featcache extract ... --cluster cluster.yaml`. Each job is one worker with one GPU.
kind: slurm             # or pbs, sge, lsf, oar, moab, htcondor
max_workers: 16         # jobs are submitted while there is work for them, and cancelled when idle
wait_minutes: 1440      # give up after this long with no worker at all

# The rest goes to dask-jobqueue as it is.
queue: gpu
# account: my-project
cores: 8                # these decode for the GPU; 720p and above wants 16
memory: 48GB
walltime: "04:00:00"    # a worker commits and leaves two minutes earlier, and is replaced
job_extra_directives:
  - --gres=gpu:1
log_directory: featcache-logs
# interface: ib0        # the network that the compute nodes reach this host on

# Jobs run the Python that runs featcache, at the same path.
# job_script_prologue:
#   - module load cuda
#   - export HF_HOME=/shared/huggingface HF_HUB_OFFLINE=1

# The run's TLS key is put here, readable by you alone. Every node must see the folder.
# shared_temp_directory: ~/.cache/featcache
