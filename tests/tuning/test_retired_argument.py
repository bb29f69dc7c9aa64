"""Recorded turns and stored cases may show `try_fix`, and `revert_script` of `apply_fix`."""

from gemma_forge.harness.tools.declarations import tools_of
from gemma_forge.models import arguments, chat_format
from gemma_forge.models.recovery import RawCall
from gemma_forge.settings import Role
from gemma_forge.tuning.cases import Case

GIVEN = {"fix_script": "true", "revert_script": "false", "summary": "mine"}
CALL = RawCall(name="apply_fix", arguments=GIVEN)


def test_a_case_is_asked_with_todays_tools_which_drop_it():
    schemas = chat_format.schemas(tools_of(Role.WORKER))
    assert arguments.checked(CALL, schemas) == {"fix_script": "true", "summary": "mine"}


def test_a_turn_is_replayed_with_its_recorded_tools_which_require_it():
    properties = {name: {"type": "string"} for name in GIVEN}
    recorded = {"type": "object", "properties": properties, "required": list(GIVEN)}
    assert arguments.checked(CALL, {"apply_fix": recorded}) == GIVEN


def test_a_stored_case_that_wants_try_fix_now_wants_apply_fix():
    stored = {"role": "worker", "right": ["Try_Fix"], "messages": [{"role": "user", "content": ""}]}
    assert Case.model_validate(stored).right == ("apply_fix",)
