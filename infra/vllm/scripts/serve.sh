#!/bin/bash
# Serves Gemma 4 with vLLM. docs/serving.md has the sizing, and the source of each figure.
set -euo pipefail

usage() {
    cat >&2 <<'END'
usage: serve.sh [COMMAND]
  all       (default) the 31B, and E4B for the Auditor if a third GPU has room
  main      only the 31B, on two GPUs
  auditor   only E4B, on the GPU that the 31B leaves
  check     say what fits, and start nothing
  fetch     install vLLM and download the weights, and start nothing
Settings: SERVE_HOST, SERVE_PORT, SERVE_AUDITOR_PORT, SERVE_HOME, VLLM_API_KEY, HF_TOKEN, HF_HOME
END
    exit 2
}

VLLM_VERSION=0.35.0
MAIN_MODEL=nvidia/Gemma-4-31B-IT-NVFP4
AUDITOR_MODEL=google/gemma-4-E4B-it
SMALLEST_MIB=22000 # an L4 reports 23034
PERCENT=90         # vLLM takes this share of a GPU, and fails unless it is free
OLDEST_GPU=80      # compute capability 8.0, for bfloat16
OLDEST_FP8=89      # below this, vLLM's Triton attention refuses an FP8 cache
ROOMY_MIB=30000    # with less, the 31B leaves room for only half a context in bfloat16

HOST=${SERVE_HOST:-127.0.0.1}
PORT=${SERVE_PORT:-8000}
AUDITOR_PORT=${SERVE_AUDITOR_PORT:-8001}
VENV=${SERVE_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/gemma-forge}/vllm-$VLLM_VERSION
HUB=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}
PATH=$VENV/bin:$PATH

export VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1
# Without this, vLLM's workers would talk to each other over the machine's public address.
export VLLM_HOST_IP=127.0.0.1
export CUDA_DEVICE_ORDER=PCI_BUS_ID # the numbering of nvidia-smi

say() { echo "serve: $*" >&2; }
die() { say "$*"; exit 1; }

# Fills GPUS with the GPUs that are large enough, and BUSY with a message for each that is in use.
survey() {
    local listing index name total free capability
    GPUS=() BUSY=() CAPABILITY=() MEMORY=()
    command -v nvidia-smi >/dev/null ||
        die "no NVIDIA driver: nvidia-smi is missing. Without GPUs, leave FORGE_LLM_BASE_URL unset."
    listing=$(nvidia-smi --query-gpu=index,name,memory.total,memory.free,compute_cap \
        --format=csv,noheader,nounits) || die "nvidia-smi failed: $listing"
    while IFS=, read -r index name total free capability; do
        [[ $index ]] || continue
        [[ ,${CUDA_VISIBLE_DEVICES:-$index}, == *,$index,* ]] || continue
        name=${name# } total=${total// /} free=${free// /} capability=${capability//[ .]/}
        if ! [[ $total$free$capability =~ ^[0-9]+$ ]]; then
            say "GPU $index ($name) does not state its memory, and is left out."
        elif ((total < SMALLEST_MIB)); then
            say "GPU $index ($name) does not fit: it has $total MiB, and $SMALLEST_MIB are needed."
        elif ((capability < OLDEST_GPU)); then
            say "GPU $index ($name) does not fit: its compute capability is below 8.0."
        else
            GPUS+=("$index")
            CAPABILITY[index]=$capability MEMORY[index]=$total
            ((free * 100 >= total * PERCENT)) ||
                BUSY[index]="GPU $index ($name) is in use: $free of $total MiB are free, and $PERCENT% must be."
        fi
    done <<<"$listing"
}

# Sets MAIN_GPUS and AUDITOR_GPU. The Auditor's model may start while the 31B is already running.
assign() {
    local gpu free=()
    for gpu in "${GPUS[@]}"; do
        if [[ ${BUSY[gpu]:-} ]]; then say "${BUSY[gpu]}"; else free+=("$gpu"); fi
    done
    MAIN_GPUS=${free[0]:-},${free[1]:-} AUDITOR_GPU=${free[2]:-}
    if [[ $1 == auditor ]]; then
        ((${#GPUS[@]} > 2 && ${#free[@]})) ||
            die "E4B does not fit: it needs a third GPU. Leave FORGE_AUDITOR_BASE_URL unset, and the Auditor shares the 31B."
        AUDITOR_GPU=${free[-1]}
    elif ((${#free[@]} < 2)); then
        die "the 31B does not fit: it needs two free GPUs of $SMALLEST_MIB MiB, and there are ${#free[@]}. Free them, or leave FORGE_LLM_BASE_URL unset for llama.cpp."
    fi
}

plan() {
    say "$MAIN_MODEL on GPUs $MAIN_GPUS. Settings for gemma-forge:"
    echo "FORGE_LLM_BASE_URL=http://$HOST:$PORT/v1"
    if [[ $AUDITOR_GPU ]]; then
        echo "FORGE_AUDITOR_BASE_URL=http://$HOST:$AUDITOR_PORT/v1"
        say "$AUDITOR_MODEL on GPU $AUDITOR_GPU, for the Auditor."
    else
        say "E4B does not fit beside it, so the Auditor shares the 31B."
    fi
}

install() {
    if ! command -v vllm >/dev/null; then
        say "installing vLLM $VLLM_VERSION in $VENV"
        { python3 -m venv "$VENV" && "$VENV/bin/pip" install --quiet "vllm==$VLLM_VERSION"; } ||
            die "vLLM could not be installed. It needs Python 3.11 to 3.14 as python3, and PyPI."
    elif [[ $(command -v vllm) != "$VENV"/* ]]; then
        say "using $(command -v vllm). The flags are those of vLLM $VLLM_VERSION."
    fi
}

# Fails early if there is no C compiler or no Python.h. Triton needs both to compile a module, but
# only minutes after the server has begun to load the weights.
check_compiler() {
    local python=python3 vllm headers
    if vllm=$(command -v vllm) && [[ -x ${vllm%/*}/python ]]; then python=${vllm%/*}/python; fi
    command -v "${CC:-gcc}" >/dev/null || { [[ -z ${CC:-} ]] && command -v clang >/dev/null; } ||
        die "vLLM needs a C compiler, and ${CC:-gcc} is missing. Install gcc, or name one in CC."
    headers=$("$python" -c 'import sysconfig; print(sysconfig.get_config_var("INCLUDEPY"))')
    [[ -e $headers/Python.h ]] ||
        die "vLLM needs $headers/Python.h. Install python3-dev, or on Rocky python3-devel."
}

# Succeeds if every part of the model is downloaded, so that an interrupted download is resumed.
has_weights() {
    local folder=$HUB/models--${1/\//--} snapshot part
    [[ -s $folder/refs/main ]] || return 1
    snapshot=$folder/snapshots/$(<"$folder/refs/main")
    [[ -e $snapshot/config.json && -e $snapshot/tokenizer.json ]] || return 1
    [[ -e $snapshot/model.safetensors.index.json ]] || { [[ -e $snapshot/model.safetensors ]]; return; }
    while read -r part; do
        [[ -e $snapshot/$part ]] || return 1
    done < <(grep -o '[^"]*\.safetensors' "$snapshot/model.safetensors.index.json" | sort -u)
}

fetch() {
    has_weights "$1" || hf download "$1" >&2 ||
        die "$1 could not be downloaded. Set HF_TOKEN, or copy its folder into $HUB."
}

# serve MODEL GPUS PORT [FLAG...]
serve() {
    local gpu cache=fp8 context=8192
    for gpu in ${2//,/ }; do ((CAPABILITY[gpu] >= OLDEST_FP8)) || cache=bfloat16; done
    for gpu in ${2//,/ }; do
        if [[ $cache != fp8 && $1 == "$MAIN_MODEL" ]] && ((MEMORY[gpu] < ROOMY_MIB)); then context=4096; fi
    done
    [[ $cache == fp8 ]] || say "GPUs $2 cannot have an FP8 cache, so it is $cache, with a context of $context."
    if has_weights "$1"; then export HF_HUB_OFFLINE=1; else say "the first start downloads $1"; fi
    [[ $HOST == 127.* || $HOST == ::1 || ${VLLM_API_KEY:-} ]] ||
        say "warning: $HOST is reachable by others, and VLLM_API_KEY is not set."
    # The cache of two L4s holds one full context, so requests wait their turn.
    CUDA_VISIBLE_DEVICES=$2 exec vllm serve "$1" --host "$HOST" --port "$3" "${@:4}" \
        --max-model-len $context --max-num-seqs 1 --gpu-memory-utilization "0.$PERCENT" \
        --kv-cache-dtype $cache --language-model-only \
        --enable-auto-tool-choice --tool-call-parser gemma4 --reasoning-parser gemma4 \
        --enable-prompt-tokens-details --enable-tokenizer-info-endpoint
}
serve_main() { serve "$MAIN_MODEL" "$MAIN_GPUS" "$PORT" --tensor-parallel-size 2; }
serve_auditor() { serve "$AUDITOR_MODEL" "$AUDITOR_GPU" "$AUDITOR_PORT" --tensor-parallel-size 1; }

# Runs both servers, and stops the other when one of them ends.
serve_both() {
    serve_main &
    SERVERS=($!)
    serve_auditor &
    SERVERS+=($!)
    trap 'kill "${SERVERS[@]}" 2>/dev/null || true; wait' EXIT
    wait -n
}

command=${1:-all}
(($# < 2)) || usage
case $command in
    check) survey; assign all; plan; check_compiler ;;
    fetch) install; fetch "$MAIN_MODEL"; fetch "$AUDITOR_MODEL" ;;
    main) survey; assign main; check_compiler; install; serve_main ;;
    auditor) survey; assign auditor; check_compiler; install; serve_auditor ;;
    all)
        survey; assign all; plan; check_compiler; install
        if [[ $AUDITOR_GPU ]]; then serve_both; else serve_main; fi
        ;;
    *) usage ;;
esac
