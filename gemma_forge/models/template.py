"""What a chat template says about the model behind it."""

import re
from dataclasses import dataclass

DEFAULT_SWITCH = "enable_thinking"
_SWITCHES = (DEFAULT_SWITCH, "thinking")


@dataclass(frozen=True)
class Template:
    """The Jinja source of a model's chat template."""

    source: str

    @property
    def thinking_switch(self) -> str | None:
        """Return the template's variable that turns thinking on, if it has one.

        A field of a message that has the same name does not count.
        """
        code = " ".join(re.findall(r"\{%.*?%\}|\{\{.*?\}\}", self.source, re.DOTALL))
        code = re.sub(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", "", code)  # drop the strings
        local = set(re.findall(r"\bset\s+(\w+)\s*=\s*message", code))
        used = (name for name in _SWITCHES if re.search(rf"(?<![\w.]){name}\b", code))
        return next((name for name in used if name not in local), None)

    @property
    def is_gemma4(self) -> bool:
        return "<|tool_call>call:" in self.source

    @property
    def is_outdated(self) -> bool:
        """Tell whether this is an early Gemma 4 template, which drops tools' results.

        Later ones have a certain comment, by which llama.cpp tells them too.
        """
        return self.is_gemma4 and "OpenAI Chat Completions:" not in self.source

    @property
    def has_tools(self) -> bool:
        return bool(re.search(r"\btools\b", self.source))

    @property
    def has_one_line_calls(self) -> bool:
        """Tell whether a call is one line of text, as in `infra/llama/smollm3.jinja`.

        That template's model repeats the line for ever, unless the request stops it at the newline.
        """
        return 'Call: {"name": ' in self.source

    def __str__(self) -> str:
        family = "not Gemma 4"
        if self.is_gemma4:
            family = "Gemma 4, outdated" if self.is_outdated else "Gemma 4, current"
        tools = "" if self.has_tools else ", no tools"
        return f"{family}{tools}; thinking switch: {self.thinking_switch or 'none'}"
