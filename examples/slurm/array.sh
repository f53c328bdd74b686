#!/bin/bash
# A job array with no scheduler of ours:
#   sbatch --array=0-15 --gres=gpu:1 array.sh clips/ --store store/ --features clip,whisper
# The last task to finish completes the dataset. After a failure, submit the same again.
#SBATCH --job-name=featcache
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@60
exec featcache extract "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
