"""Follow a guide of docs/guides as its reader would, with the commands taken from its Markdown.

A `sh` block holds commands. A `text` block after it shows a part of what they print, and `…`
stands for what is left out. Any other block is what the reader types into the last `$EDITOR`.
"""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
GUIDES = ROOT / "docs/guides"
# Any other program needs a stand-in, so that no edit of a guide runs it here unnoticed.
PROGRAMS = ("gemma-forge", "ansible-playbook", "ssh-keygen", "mkdir", "ln", "cp")


@dataclass
class Step:
    """One `sh` block, with the blocks that follow it."""

    heading: str
    commands: list[str]
    shown: list[str] = field(default_factory=list)
    typed: str = ""


def steps_of(page):
    steps, heading = [], ""
    tokens = MarkdownIt().parse(page.read_text())
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type == "heading_open":
            heading = following.content
        elif token.type == "fence" and token.info == "sh":
            steps.append(Step(heading, re.sub(r"\\\n\s*", "", token.content).splitlines()))
        elif token.type == "fence" and token.info == "text":
            steps[-1].shown += token.content.splitlines()
        elif token.type in ("fence", "code_block"):
            assert steps[-1].commands[0].startswith("$EDITOR"), f"No file gets {token.content}"
            steps[-1].typed += token.content
    return steps


def wording(printed):
    """Reduce output to what is the same on every run: no figures, ids, plurals or layout."""
    printed = re.sub(r"\d{8}-\d{6}-\w{4}|\b[0-9a-f]{16}\b|SHA256:\S+", "0", printed)
    printed = re.sub(r"admin@(web1|[\d.:]*\d)|forgelab\d?|web1(?!\.)", "host", printed)
    printed = re.sub(r"\d+([,.:]\d+)*", "0", printed)
    words = re.findall(r"[\w/=+%-]+", printed)
    return " ".join(re.sub(r"(?<=x)es$|s$", "", word) for word in words)


def stale_lines(shown, printed):
    """Return the lines that a guide shows, and that the commands no longer print."""
    printed = wording(printed)
    return [line for line in shown if any(wording(p) not in printed for p in line.split("…"))]


class Reader:
    """Runs a guide's commands in bash, in the current folder, and checks what they print.

    `stand_ins` maps the start of a command to a function that is called with the command in its
    place, and returns what was printed. `words` maps a word of the guide, such as the name of its
    host, to the test's.
    """

    def __init__(self, stand_ins, words):
        self.stand_ins, self.words = stand_ins, words
        self.environment = {"COLUMNS": "100"}
        self._sourced = []

    def follow(self, page, before=None, unchecked=()):
        """Do all that the page says, and fail if it shows a line that was not printed.

        `before` maps a heading to a function that brings that section's situation about. A shown
        line that holds one of the words of `unchecked` need not be printed.
        """
        before, stale = dict(before or {}), []
        for step in steps_of(page):
            if prepare := before.pop(step.heading, None):
                prepare()
            printed = "\n".join(self._do(command, step.typed) for command in step.commands)
            shown = [line for line in step.shown if not any(word in line for word in unchecked)]
            stale += stale_lines(shown, printed)
        assert not before, f"{page.name} has no commands under {list(before)}"
        assert not stale, "\n".join([f"{page.name} shows output that is stale:", *stale])

    def _do(self, command, typed):
        for start, stand_in in self.stand_ins.items():
            if command.startswith(start):
                return stand_in(command) or ""
        if command.startswith("$EDITOR "):
            with open(command.split()[1], "a") as file:
                file.write(typed)
            return ""
        program = next(word for word in command.split() if "=" not in word)
        assert program in PROGRAMS, f"The test neither runs nor accounts for: {command}"
        return self.run(command)

    def source(self, command):
        """Run a command such as `. FILE` in the shell of each later command."""
        self._sourced.append(command)

    def run(self, command):
        """Run a command, which must succeed, or end as its comment `# exit status N` says."""
        for theirs, ours in self.words.items():
            command = command.replace(theirs, str(ours))
        ended = subprocess.run(
            ["bash", "-ec", "\n".join([*self._sourced, command])],
            env=os.environ | self.environment | {"PWD": os.getcwd()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,  # so that ssh-keygen finds no terminal to ask on
            timeout=900,
            check=False,
        )
        print(f"$ {command}\n{ended.stdout}")
        expected = re.search(r"# exit status (\d+)", command)
        assert ended.returncode == (int(expected[1]) if expected else 0), ended.stdout
        return ended.stdout
