"""What a chat template says about the model behind it."""

import re
from dataclasses import dataclass

DEFAULT_SWITCH = "enable_thinking"
_SWITCHES = (DEFAULT_SWITCH, "thinking")


@dataclass(frozen=True)
class Template:
    source: str

    @property
    def thinking_switch(self) -> str | None:
        """The variable that turns thinking on. A message's field of that name is not it."""
        code = " ".join(re.findall(r"\{%.*?%\}|\{\{.*?\}\}", self.source, re.DOTALL))
        code = re.sub(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", "", code)  # prose
        local = set(re.findall(r"\bset\s+(\w+)\s*=\s*message", code))
        used = (name for name in _SWITCHES if re.search(rf"(?<![\w.]){name}\b", code))
        return next((name for name in used if name not in local), None)

    @property
    def is_gemma4(self) -> bool:
        return "<|tool_call>call:" in self.source

    @property
    def is_outdated(self) -> bool:
        """The early ones drop the results of tools. llama.cpp tells them by the same comment."""
        return self.is_gemma4 and "OpenAI Chat Completions:" not in self.source

    @property
    def has_tools(self) -> bool:
        return bool(re.search(r"\btools\b", self.source))

    @property
    def has_one_line_calls(self) -> bool:
        """True of `infra/llama/smollm3.jinja`, whose model repeats that line for ever."""
        return 'Call: {"name": ' in self.source

    def __str__(self) -> str:
        family = "Gemma 4" if self.is_gemma4 else "not Gemma 4"
        age = ", outdated" if self.is_outdated else ", current" if self.is_gemma4 else ""
        tools = "" if self.has_tools else ", no tools"
        return f"{family}{age}{tools}; thinking switch: {self.thinking_switch or 'none'}"
