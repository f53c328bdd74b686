#!/bin/bash
# Runs featcache on a throwaway SLURM of one node, through dask-jobqueue and as a job array.
#
#   apt-get install slurmctld slurmd slurm-client munge iproute2
#   sudo env "PATH=$PATH" examples/slurm/single-node.sh
#
# It runs in namespaces of its own, whose only network is loopback and whose processes end with it.
set -euo pipefail
if [ "${1:-}" != inside ]; then
  exec unshare --net --uts --pid --fork --kill-child --mount-proc "$0" inside
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with only 127.0.0.1, glibc resolves no address for SLURM
hostname localhost
examples=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
chmod 755 .
mkdir state spool
export SLURM_CONF=$work/slurm.conf PREFECT_API_URL=

cat >slurm.conf <<END
ClusterName=featcache
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
JobCompType=jobcomp/filetxt
JobCompLoc=$work/jobs.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000 State=UNKNOWN
PartitionName=main Nodes=localhost Default=YES State=UP
END
mungekey --create --keyfile munge.key
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
  --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" --log-file "$work/munge.log"
slurmctld -L "$work/slurmctld.log"
slurmd -L "$work/slurmd.log"
timeout 30 sh -c 'until [ "$(sinfo -h -o %t)" = idle ]; do sleep 1; done'
sinfo -V

cat >slow.py <<'END'
import time

import featcache


@featcache.feature(frames=2, batch_size=1)
def colour(samples, seconds=1.0):
    time.sleep(seconds)
    return [samples[0].frames.mean((0, 1, 2))]
END
python - <<'END'
from pathlib import Path

import featcache

clip = Path(featcache.__file__).with_name("demo_clips") / "nasa_13013.mp4"
Path("clips").mkdir()
for number in range(120):  # a trailing `free` box makes each a file of its own
    Path(f"clips/{number}.mp4").write_bytes(clip.read_bytes() + b"\0\0\0\x0cfree%04d" % number)
END
cat >cluster.yaml <<END
kind: slurm
max_workers: 2
wait_minutes: 3
cores: 1
memory: 3GB
walltime: 00:01:00
interface: lo
log_directory: logs
shared_temp_directory: $work/keys
END

echo "== dask-jobqueue: more work than two jobs can do in their minute"
featcache extract clips --store queued --features slow:colour --cluster cluster.yaml &
sleep 20
ss -ltnpH | awk '{print $4, $6}'
wait $!
for _ in $(seq 30); do [ -z "$(squeue -h)" ] || sleep 1; done
grep -oE 'JobId=[0-9]+|JobState=[A-Z_]+' jobs.log | paste - -

echo "== a job array of three"
sbatch --wait --array=1-3 --cpus-per-task=1 --mem=3G --output=array-%a.log "$examples/array.sh" \
  clips --store array --features slow:colour --set colour.seconds=0
cat array-*.log

python - <<'END'
import re
import subprocess
from pathlib import Path

import numpy as np

import featcache

queued, array = (data["colour"].take(data.ids) for data in map(featcache.open, ["queued", "array"]))
assert queued.shape == (120, 3) and np.array_equal(queued, array)
states = re.findall(r"Name=featcache JobState=(\w+)", Path("jobs.log").read_text())
assert "COMPLETED" in states[:2] and "TIMEOUT" not in states and len(states) > 2 + 3, states
assert not subprocess.check_output(["squeue", "-h"])
print("Both stores hold the same 120 rows, and no job ran into its wall time.")
END
