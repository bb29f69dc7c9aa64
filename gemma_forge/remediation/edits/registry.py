"""The list of all typed edits.

To add one, write a function in `of_text` or `of_system` and decorate it with `@typed_edit()`.
Nothing else names it: the Worker's tools, its briefings and `eval` all ask this module.
"""

from gemma_forge.remediation.edits import of_system, of_text
from gemma_forge.remediation.edits.edit import TypedEdit
from gemma_forge.scap.oval.conditions import Subject


def typed_edits() -> list[TypedEdit[...]]:
    """Return every typed edit, in the order in which they are written and offered to the model."""
    members = (member for module in (of_text, of_system) for member in vars(module).values())
    return [member for member in members if isinstance(member, TypedEdit)]


def edit_that_cures(subject: Subject) -> TypedEdit[...] | None:
    """Return the edit that is declared as the cure for this kind of unmet condition."""
    return next((edit for edit in typed_edits() if edit.cures is subject), None)
