"""Take the place of vLLM's GPU workers, and of nothing else.

For each request it reads the reply from a file that the test wrote, and hands the scheduler its
tokens one at a time. It uses vLLM's internal classes, so it may need mending when the pin moves.
"""

import os
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec, get_kv_quant_mode
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput

REPLY = Path(os.environ["STAND_IN_REPLY"])
CACHE_BYTES = int(2.2 * 2**30)  # of each GPU
END_OF_TURN = 106
CRASH = "(crash)"  # as a reply, this kills the engine


def layers(config):
    """Say what each attention layer asks of one GPU's cache."""
    text, cache = config.model_config.hf_text_config, config.cache_config
    found = {}
    for number, kind in enumerate(text.layer_types):
        slides = kind == "sliding_attention"
        heads, size = (16, 256) if slides else (4, 512)
        spec = AttentionSpec(
            block_size=cache.block_size,
            num_kv_heads=heads // config.parallel_config.tensor_parallel_size,
            head_size=size,
            dtype=torch.uint8 if cache.cache_dtype == "fp8" else torch.bfloat16,
            kv_quant_mode=get_kv_quant_mode(cache.cache_dtype),
        )
        found[f"model.layers.{number}.self_attn.attn"] = (
            SlidingWindowManager.layer_config(spec, sliding_window=text.sliding_window)
            if slides
            else FullAttentionManager.layer_config(spec)
        )
    return found


def certain(said):
    """Give each request's token a probability of one."""
    ids = np.array([tokens or [0] for tokens in said], dtype=np.int32).reshape(-1, 1)
    return LogprobsLists(ids, np.zeros(ids.shape, np.float32), np.ones(len(said), np.int32))


def done(value):
    future = Future()
    future.set_result(value)
    return future


class Scripted(Executor):
    def _init_executor(self):
        self.tokenizer = Tokenizer.from_file(f"{self.model_config.tokenizer}/tokenizer.json")
        self.unread, self.unsaid, self.step = {}, {}, None

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        answers = {
            "get_kv_cache_layer_configs": lambda: [layers(self.vllm_config)],
            "get_supported_kv_cache_layouts": lambda: [["LBNHC"]],
            "determine_available_memory": lambda: [CACHE_BYTES],
            "get_supported_tasks": lambda: [("generate",)],
            "compile_or_warm_up_model": list,
        }
        answer = answers.get(method, lambda: [None])()
        return done(answer) if non_block else answer

    def execute_model(self, step, non_block=False):
        for name in step.finished_req_ids:
            self.unread.pop(name, None)
            self.unsaid.pop(name, None)
        for new in step.scheduled_new_reqs:
            self.unread[new.req_id] = len(new.prefill_token_ids) - new.num_computed_tokens
            if new.req_id not in self.unsaid:
                self.unsaid[new.req_id] = iter(self.reply())
        names, said = list(step.num_scheduled_tokens), []
        for name, count in step.num_scheduled_tokens.items():
            self.unread[name] -= count
            said.append([next(self.unsaid[name], END_OF_TURN)] if self.unread[name] <= 0 else [])
        self.step = ModelRunnerOutput(req_ids=names, sampled_token_ids=said, logprobs=certain(said))
        output = None if names else self.step
        return done(output) if non_block else output

    def sample_tokens(self, grammar_output, non_block=False):
        """Return the scripted tokens, whatever the grammar allows."""
        return done(self.step) if non_block else self.step

    def reply(self):
        words = REPLY.read_bytes().decode()
        if words == CRASH:
            raise RuntimeError("CUDA error, as the test has asked")
        return self.tokenizer.encode(words, add_special_tokens=False).ids

    def check_health(self):
        pass

    @classmethod
    def supports_async_scheduling(cls):
        return True  # as on a GPU; it doubles the tokens in flight, and so the cache needed
