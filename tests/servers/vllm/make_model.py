"""Write a Gemma 4 31B model folder that has everything but weights.

usage: make_model.py VOCAB.gguf TEMPLATE.jinja FOLDER
The vocabulary is llama.cpp's models/ggml-vocab-gemma-4.gguf, which is inside the source archive
that gemma-forge pins already. The shape is the 31B's published one.
"""

import json
import sys
from pathlib import Path

import gguf
from transformers import GemmaTokenizer

vocabulary, template, folder = map(Path, sys.argv[1:])
fields = gguf.GGUFReader(vocabulary).fields
pieces, kinds, merges = (
    fields[f"tokenizer.ggml.{name}"].contents() for name in ("tokens", "token_type", "merges")
)
marks = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
tokenizer = GemmaTokenizer(
    vocab={piece: number for number, piece in enumerate(pieces)},
    merges=[tuple(merge.split(" ")) for merge in merges],
)
tokenizer.add_tokens(
    [p for p, k in zip(pieces, kinds, strict=True) if k in marks], special_tokens=True
)
tokenizer.chat_template = template.read_text()
tokenizer.save_pretrained(folder)

# llama.cpp keeps texts, and the ids that Google's tokenizer gives them, beside the vocabulary.
texts = Path(f"{vocabulary}.inp").read_text().split("\n__ggml_vocab_test__\n")
wanted = Path(f"{vocabulary}.out").read_text().splitlines()
for text, ids in zip(texts, wanted, strict=False):
    assert tokenizer.encode(text, add_special_tokens=False) == list(map(int, ids.split())), text
print(f"{len(wanted)} reference texts get the right ids")

ENDS = [1, 106, 50]  # <eos>, <turn|>, <|tool_response>
config = {
    "architectures": ["Gemma4ForCausalLM"],
    "model_type": "gemma4_text",
    "dtype": "bfloat16",
    "vocab_size": len(pieces),
    "hidden_size": 5376,
    "intermediate_size": 21504,
    "num_hidden_layers": 60,
    "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 10,
    "sliding_window": 1024,
    "num_attention_heads": 32,
    "num_key_value_heads": 16,
    "head_dim": 256,
    "num_global_key_value_heads": 4,
    "global_head_dim": 512,
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "max_position_embeddings": 262144,
}
generation = {
    "do_sample": True,
    "temperature": 1.0,
    "top_p": 0.95,
    "top_k": 64,
    "eos_token_id": ENDS,
}
(folder / "config.json").write_text(json.dumps(config, indent=1))
(folder / "generation_config.json").write_text(json.dumps(generation, indent=1))
