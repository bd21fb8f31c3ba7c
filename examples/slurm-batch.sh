#!/bin/sh
# Runs `ptx-reduce batch` on a Slurm cluster: a job array of shards, then one job that merges them.
#
#   slurm-batch.sh SHARDS DIR... -o DIR [OPTION...]
#
# Every node must see the findings, the output folder and ptx-reduce. Ask for resources through sbatch's own variables,
# such as SBATCH_PARTITION, SBATCH_GRES=gpu:1 and SBATCH_TIMELIMIT, and for each job's cores through CPUS.
# Submitting the same command again resumes.
set -eu

# Slurm runs a copy of this script for each job.
case ${1-} in
    --as-shard)
        shift
        exec ptx-reduce batch --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_MAX" --jobs "$SLURM_CPUS_PER_TASK" "$@"
        ;;
    --as-merge)
        shift
        exec ptx-reduce batch --merge "$@"
        ;;
    '' | 0* | *[!0-9]*)
        echo "usage: $0 SHARDS DIR... -o DIR [OPTION...]" >&2
        exit 2
        ;;
esac

shards=$1
shift
submit() {
    sbatch --parsable --job-name=ptx-reduce --cpus-per-task="${CPUS:-8}" "$@"
}
array=$(submit --array="1-$shards" "$0" --as-shard "$@")
# The merge runs however the shards end, and lists what they left undone as failed.
merge=$(submit --dependency="afterany:${array%%;*}" "$0" --as-merge "$@")
echo "shards: job $array; merge: job $merge"
