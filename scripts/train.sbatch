#!/bin/bash
# Trains until the run is complete: before each time limit it saves, and the job is requeued and resumes.
#
#   source .venv/bin/activate
#   sbatch --gpus-per-node=4 --time=12:00:00 scripts/train.sbatch -opt options/train/Deblur_GoPro.yml
#
# The arguments go to `basicsr train`. NPROC_PER_NODE sets the ranks on each node (default: one per GPU).
#SBATCH --job-name=eaformer
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# torchrun forwards these signals to its ranks, and kills the ranks if they outlast this timeout.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=540
torchrun=(
    python -m torch.distributed.run --nproc-per-node="${NPROC_PER_NODE:-gpu}"
    --signals-to-handle=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1
)
node_count=${SLURM_JOB_NUM_NODES:-1}
port=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
if ((node_count > 1)); then
    address=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
    torchrun=(
        srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "${torchrun[@]}" --nnodes="$node_count"
        --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$address:$port"
    )
else
    torchrun+=(--master-addr=127.0.0.1 --master-port="$port")
fi

"${torchrun[@]}" -m eaformer_arch train --auto_resume "$@" &
pid=$!
is_time_limit_near=false
trap 'is_time_limit_near=true; kill -USR1 "$pid"' USR1

# A trapped signal interrupts `wait`.
until wait "$pid"; status=$?; ! kill -0 "$pid" 2> /dev/null; do :; done

if $is_time_limit_near && ((status != 0)); then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
