"""Turn the publisher's SmolLM3 checkpoint into a 4-bit GGUF file, without torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

ARCHITECTURE = gguf.MODEL_ARCH.SMOLLM3
SOURCE_FILES = ["config.json", "tokenizer.json", "*.safetensors"]
ROWS_AT_ONCE = 64  # small enough to stay in the CPU's cache


def convert(checkpoint: Path, output: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, gguf.MODEL_ARCH_NAMES[ARCHITECTURE])
    writer.add_name("SmolLM3-3B")
    _add_shape(writer, config)
    _add_tokenizer(writer, config, json.loads((checkpoint / "tokenizer.json").read_bytes()))
    for path in sorted(checkpoint.glob("*.safetensors")):
        _add_weights(writer, config, path)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], spec: dict[str, Any]) -> None:
    added = spec["added_tokens"]
    vocabulary = spec["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens = sorted(vocabulary, key=vocabulary.get)
    # The server drops control tokens from its output, so only special ones get that type.
    types = {
        t["content"]: gguf.TokenType.CONTROL if t["special"] else gguf.TokenType.USER_DEFINED
        for t in added
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(tokens)
    writer.add_token_types([types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    merges = spec["model"]["merges"]
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)  # the chat template opens the prompt itself


def _add_weights(writer: gguf.GGUFWriter, config: dict[str, Any], path: Path) -> None:
    names = gguf.get_tensor_name_map(ARCHITECTURE, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, bits in _tensors(path):
        target = str(names.get_name(name, try_suffixes=(".weight",)))
        layer = name.split(".")[-2]
        if bits.ndim == 1:
            writer.add_tensor(target, _as_float(bits))
            continue
        rows = _interleave(bits, heads[layer]) if layer in heads else bits
        # The embedding is also the output layer, where four bits cost the most accuracy.
        kind = gguf.GGMLQuantizationType["Q8_0" if layer == "embed_tokens" else "Q4_0"]
        blocks = [
            gguf.quants.quantize(_as_float(rows[start : start + ROWS_AT_ONCE]), kind)
            for start in range(0, len(rows), ROWS_AT_ONCE)
        ]
        writer.add_tensor(target, np.concatenate(blocks), raw_dtype=kind)


def _tensors(path: Path) -> Iterator[tuple[str, NDArray[np.uint16]]]:
    """Yield each tensor of a safetensors file by name, as raw 16-bit numbers.

    numpy has no bfloat16, so the safetensors package cannot load them.
    """
    data = np.memmap(path, dtype=np.uint8, mode="r")
    body = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:body].tobytes())
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        start, end = tensor["data_offsets"]
        yield name, np.asarray(data[body + start : body + end]).view("<u2").reshape(tensor["shape"])


def _as_float(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    """Convert bfloat16 to float32, of which it is the top half."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _interleave(weight: NDArray[np.uint16], heads: int) -> NDArray[np.uint16]:
    """Reorder each attention head's rows for llama.cpp's rotary embedding.

    The publisher rotates row i together with row i + half, and llama.cpp rotates neighbours.
    """
    rows = np.arange(len(weight)).reshape(heads, 2, -1)
    return weight[rows.transpose(0, 2, 1).ravel()]
