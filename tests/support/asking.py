"""Ask the adapter once, with a tool like the Worker's."""

from google.adk.models.llm_request import LlmRequest
from google.adk.tools.function_tool import FunctionTool
from google.genai import types

from gemma_forge.models.vllm_llm import VllmLlm


def write(title: str, lines: int = 1) -> str:
    """Write something."""
    return title * lines


def look() -> str:
    """Look."""
    return ""


async def ask(server, *contents, **options):
    request = LlmRequest(
        contents=list(contents) or [types.Content(role="user", parts=[types.Part(text="go")])],
        config=types.GenerateContentConfig(system_instruction="be brief"),
    )
    request.append_tools([FunctionTool(write), FunctionTool(look)])
    llm = VllmLlm(**{"model": "m", "base_url": server.url, "max_tokens": 50} | options)
    [response] = [response async for response in llm.generate_content_async(request)]
    return response


def calls_in(response):
    return [(c.name, c.args) for part in response.content.parts if (c := part.function_call)]


def text_in(response, thought=False):
    return "".join(p.text or "" for p in response.content.parts if bool(p.thought) is thought)
