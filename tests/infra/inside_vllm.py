"""Runs with vLLM and no GPU: its own parser and models judge what is on standard input."""
# ruff: noqa: E402

import json
import os
import sys

os.environ |= {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

vllm.platforms.current_platform = CpuPlatform()  # the parser's defaults need some device

from vllm import envs
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.tokenize.protocol import TokenizeChatRequest, TokenizeCompletionRequest
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

ours = json.load(sys.stdin)
assert all(ours.values())
for _, *command in ours["commands"]:
    arguments = make_arg_parser(FlexibleArgumentParser(allow_abbrev=False)).parse_args(command)
    validate_parsed_serve_args(arguments)
    assert ToolParserManager.get_tool_parser(arguments.tool_call_parser)
    assert ReasoningParserManager.get_reasoning_parser(arguments.reasoning_parser)
assert set(ours["variables"]) <= envs.environment_variables.keys()

judged = [(ChatCompletionRequest, body) for body in ours["chat"]]
for body in ours["tokenize"]:
    judged.append((TokenizeChatRequest if "messages" in body else TokenizeCompletionRequest, body))
for model, body in judged:
    assert body.keys() <= model.model_fields.keys(), body.keys()  # it would ignore the others
    model.model_validate(body)
print(f"vLLM {vllm.__version__}: {len(ours['commands'])} commands, {len(judged)} requests accepted")
