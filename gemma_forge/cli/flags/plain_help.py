"""Show a flag in the help as `--json`. Typer would write `--json <bool>`, as if it took a value."""

from typing import Any

from typer.core import TyperGroup


class PlainFlagsGroup(TyperGroup):
    """A group of commands whose help shows no type after a flag that takes no value."""

    def make_context(self, *arguments: Any, **options: Any) -> Any:
        _hide_types(self, self.context_class(self))
        return super().make_context(*arguments, **options)


def _hide_types(command: Any, context: Any) -> None:
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _hide_types(subcommand, context)
