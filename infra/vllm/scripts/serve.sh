#!/bin/bash
# Serves Gemma 4 with vLLM. docs/reference/models.md has the sizing, and the source of each figure.
set -euo pipefail

usage() {
    cat >&2 <<'END'
usage: serve.sh [COMMAND] [-- FLAG...]
  all       (default) the 31B, and E4B for the Auditor if a third GPU has room
  main      only the 31B, on two GPUs
  auditor   only E4B, on the GPU that the 31B leaves
  check     say what fits, and start nothing
  fetch     install vLLM and download the weights, and start nothing
  FLAG      goes to `vllm serve` for the main model, and wins over this script's own
Settings: SERVE_MODEL (nvfp4, qat, a name on the hub, or a folder), SERVE_REVISION, SERVE_DRAFTER (on),
  SERVE_FLAGS, SERVE_HOST, SERVE_PORT, SERVE_AUDITOR_PORT, SERVE_HOME, VLLM_API_KEY, HF_TOKEN, HF_HOME
END
    exit 2
}

VLLM_VERSION=0.35.0
CUDA_VERSION=13 # that its wheel is built for
NVFP4=nvidia/Gemma-4-31B-IT-NVFP4
QAT=google/gemma-4-31B-it-qat-w4a16-ct
DRAFTER=google/gemma-4-31B-it-assistant
AUDITOR_MODEL=google/gemma-4-E4B-it
# A revision pins a model's weights and its chat template.
declare -A REVISION=(
    [$NVFP4]=4135a98a9b728a548947683219633b25682223ac
    [$QAT]=52f3f65bc7a02d555763bc923bd1d9094898219d
    [$DRAFTER]=627c5ec1458b9086b841a91e0512fd31fd2fbbf1
    [$AUDITOR_MODEL]=ee0ef6023621cff504d758262d4e04895a5af4a2
)
DRAFTED_TOKENS=4
SMALLEST_MIB=22000 # an L4 reports 23034
PERCENT=90         # a GPU with less of its memory free counts as in use
OLDEST_GPU=80      # compute capability 8.0, for bfloat16
OLDEST_FP8=89      # below this, vLLM's Triton attention refuses an FP8 cache

HERE=$(dirname "$(readlink -f "$0")")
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

# Sets MAIN_MODEL, its REVISION, MAIN_FLAGS, and MAIN_NEEDS: the models that its server loads.
choose_model() {
    local flag own_flags
    case ${SERVE_MODEL:-nvfp4} in
        [nN][vV][fF][pP]4) MAIN_MODEL=$NVFP4 ;;
        [qQ][aA][tT]) MAIN_MODEL=$QAT ;;
        */*) MAIN_MODEL=$SERVE_MODEL ;;
        *) die "SERVE_MODEL is $SERVE_MODEL. Give nvfp4, qat, OWNER/NAME on the hub, or a folder's path." ;;
    esac
    REVISION[$MAIN_MODEL]=${SERVE_REVISION:-${REVISION[$MAIN_MODEL]:-main}}
    MAIN_NEEDS=("$MAIN_MODEL") MAIN_FLAGS=(--tensor-parallel-size 2)
    case ${SERVE_DRAFTER:-off} in
        [oO][fF][fF]) ;;
        [oO][nN])
            MAIN_NEEDS+=("$DRAFTER")
            MAIN_FLAGS+=(--speculative-config "$(printf \
                '{"method": "mtp", "model": "%s", "revision": "%s", "num_speculative_tokens": %d}' \
                "$DRAFTER" "${REVISION[$DRAFTER]}" $DRAFTED_TOKENS)")
            ;;
        *) die "SERVE_DRAFTER is $SERVE_DRAFTER. Give on or off." ;;
    esac
    read -ra own_flags <<<"${SERVE_FLAGS:-}"
    for flag in "${own_flags[@]}" "$@"; do
        [[ ! $flag =~ ^--(host|port|api[-_]key)(=|$) ]] ||
            die "${flag%%=*} cannot be a flag. Set SERVE_HOST, SERVE_PORT or VLLM_API_KEY."
        MAIN_FLAGS+=("$flag")
    done
}

# Sets GUARD to the flags that ask for the key on every path. Only loopback may go without a key.
choose_guard() {
    GUARD=()
    if [[ ${VLLM_API_KEY:-} ]]; then
        [[ -r $HERE/require_key.py ]] ||
            die "require_key.py is missing from $HERE. Install it there, as docs/reference/models.md says."
        export PYTHONPATH=$HERE${PYTHONPATH:+:$PYTHONPATH}
        GUARD=(--middleware require_key.RequireKey)
    elif ! [[ $HOST =~ ^(127(\.[0-9]+){3}|::1|localhost)$ ]]; then
        die "others can reach $HOST, and could use the model. Set VLLM_API_KEY, or leave SERVE_HOST unset."
    fi
}

# Fills GPUS with the GPUs that are large enough, and BUSY with a message for each that is in use.
survey() {
    local listing index name total free capability
    GPUS=() BUSY=() CAPABILITY=()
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
            CAPABILITY[index]=$capability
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
    local host=$HOST
    [[ $host != *:* ]] || host=[$host]
    say "$MAIN_MODEL on GPUs $MAIN_GPUS. Settings for gemma-forge:"
    echo "FORGE_LLM_BASE_URL=http://$host:$PORT/v1"
    if [[ $AUDITOR_GPU ]]; then
        echo "FORGE_AUDITOR_BASE_URL=http://$host:$AUDITOR_PORT/v1"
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

# Fails early if the driver is too old for vLLM's wheel. A vLLM of your own may suit that driver.
check_driver() {
    local vllm old
    [[ $(nvidia-smi) =~ CUDA\ Version:\ *([0-9]+) ]] && ((BASH_REMATCH[1] < CUDA_VERSION)) || return 0
    old="the driver supports CUDA ${BASH_REMATCH[1]}, and vLLM's wheel needs $CUDA_VERSION."
    if vllm=$(command -v vllm) && [[ $vllm != "$VENV"/* ]]; then
        say "warning: $old $vllm starts only if it was built for the older one."
    else
        die "$old Install driver 580 or later, or put a vLLM on PATH that was built for this one."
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
    local folder=$HUB/models--${1/\//--} commit=${REVISION[$1]} snapshot part
    [[ ! -d $1 ]] || return 0
    [[ ! -s $folder/refs/$commit ]] || commit=$(<"$folder/refs/$commit")
    snapshot=$folder/snapshots/$commit
    [[ -e $snapshot/config.json ]] || return 1
    [[ -e $snapshot/tokenizer.json || $1 == "$DRAFTER" ]] || return 1 # it uses the 31B's
    [[ -e $snapshot/model.safetensors.index.json ]] || { [[ -e $snapshot/model.safetensors ]]; return; }
    while read -r part; do
        [[ -e $snapshot/$part ]] || return 1
    done < <(grep -o '[^"]*\.safetensors' "$snapshot/model.safetensors.index.json" | sort -u)
}

fetch() {
    local model
    for model in "$@"; do
        has_weights "$model" || hf download "$model" --revision "${REVISION[$model]}" >&2 ||
            die "$model could not be downloaded. Set HF_TOKEN, or copy its folder into $HUB."
    done
}

# Keeps vLLM from the hub if all these models are here.
go_offline_with() {
    local model
    for model in "$@"; do
        has_weights "$model" || { say "the first start downloads $model at revision ${REVISION[$model]}"; return; }
    done
    export HF_HUB_OFFLINE=1
}

# serve MODEL GPUS PORT [FLAG...]
serve() {
    local gpu cache=fp8
    for gpu in ${2//,/ }; do ((CAPABILITY[gpu] >= OLDEST_FP8)) || cache=bfloat16; done
    [[ $cache == fp8 ]] || say "GPUs $2 cannot have an FP8 cache, so it is $cache."
    # The agents ask one at a time, and use no more context than this. vLLM sizes the cache itself.
    CUDA_VISIBLE_DEVICES=$2 exec vllm serve "$1" --max-model-len 8192 --max-num-seqs 1 \
        --revision "${REVISION[$1]}" --kv-cache-dtype $cache --language-model-only \
        --enable-auto-tool-choice --tool-call-parser gemma4 --reasoning-parser gemma4 \
        --enable-prompt-tokens-details --enable-tokenizer-info-endpoint \
        "${@:4}" --host "$HOST" --port "$3" "${GUARD[@]}"
}
serve_main() {
    go_offline_with "${MAIN_NEEDS[@]}"
    serve "$MAIN_MODEL" "$MAIN_GPUS" "$PORT" "${MAIN_FLAGS[@]}"
}
serve_auditor() {
    go_offline_with "$AUDITOR_MODEL"
    serve "$AUDITOR_MODEL" "$AUDITOR_GPU" "$AUDITOR_PORT" --tensor-parallel-size 1
}

# Runs both servers, and stops the other when one of them ends.
serve_both() {
    serve_main &
    SERVERS=($!)
    serve_auditor &
    SERVERS+=($!)
    trap 'kill "${SERVERS[@]}" 2>/dev/null || true; wait' EXIT
    wait -n
}

command=all
if [[ ${1:---} != -- ]]; then command=$1; shift; fi
if (($#)); then [[ $1 == -- ]] || usage; shift; fi
check_machine() { choose_guard; survey; assign "$1"; check_driver; check_compiler; }
choose_model "$@"
case $command in
    check) check_machine all; plan ;;
    fetch) install; fetch "${MAIN_NEEDS[@]}" "$AUDITOR_MODEL" ;;
    main) check_machine main; install; serve_main ;;
    auditor) check_machine auditor; install; serve_auditor ;;
    all)
        check_machine all; plan; install
        if [[ $AUDITOR_GPU ]]; then serve_both; else serve_main; fi
        ;;
    *) usage ;;
esac
