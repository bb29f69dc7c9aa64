"""Tiny model files."""

import json
import struct

import numpy as np

CURRENT = "{#- OpenAI Chat Completions: -#}"
GEMMA = "{% if enable_thinking or tools %}{{ '<|tool_call>call:' }}{% endif %}"


def string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def header(template=GEMMA + CURRENT, architecture="gemma4", words=3):
    pairs = [
        string("general.architecture") + struct.pack("<I", 8) + string(architecture),
        string("tokens") + struct.pack("<IIQ", 9, 8, words) + string("word") * words,
        string("scores") + struct.pack("<IIQ", 9, 6, words) + bytes(4 * words),
        string("layers") + struct.pack("<II", 4, 60),
        string("tokenizer.chat_template") + struct.pack("<I", 8) + string(template),
    ]
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(pairs)) + b"".join(pairs)


def write_checkpoint(folder):
    """One attention matrix whose row n holds the value n."""
    folder.mkdir(exist_ok=True)
    sizes = ["max_position_embeddings", "hidden_size", "intermediate_size"]
    config = dict.fromkeys(sizes, 32) | {
        **dict.fromkeys(["num_hidden_layers", "bos_token_id", "eos_token_id"], 1),
        **{"num_attention_heads": 2, "num_key_value_heads": 2},
        **{"rms_norm_eps": 1e-6, "rope_theta": 1e4},
    }
    tokenizer = {"added_tokens": [], "model": {"vocab": {"a": 0, "b": 1}, "merges": [["a", "b"]]}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    rows = np.repeat(np.arange(8, dtype=np.float32), 32)
    data = (rows.view(np.uint32) >> 16).astype("<u2").tobytes()
    tensor = {"dtype": "BF16", "shape": [8, 32], "data_offsets": [0, len(data)]}
    header = json.dumps({"model.layers.0.self_attn.q_proj.weight": tensor}).encode()
    (folder / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
