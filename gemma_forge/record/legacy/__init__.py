"""Open what older releases have stored. No other part of the controller knows their formats.

Other code calls only the names below. `changes` and `older_runs` convert old rows to today's types,
and `hosts` finds the host of a run that did not identify it. `host_output` and `diffs` hide the
secrets that an older release recorded. `kept_fixes` fills in what an older release left out of the
store on the host, whose files are read by `on_host/store/legacy.py`.
"""

from gemma_forge.record.legacy.changes import upgraded_change
from gemma_forge.record.legacy.diffs import screened_files
from gemma_forge.record.legacy.host_output import (
    screened_change,
    screened_prose,
    screened_request,
    screened_tool_result,
)
from gemma_forge.record.legacy.hosts import HOST_NAME_SQL, host_of_each
from gemma_forge.record.legacy.kept_fixes import (
    inseparable_from,
    selection_in_old_change,
    with_source,
)
from gemma_forge.record.legacy.older_runs import completed_run, older_event_type

__all__ = [
    "HOST_NAME_SQL",
    "completed_run",
    "host_of_each",
    "inseparable_from",
    "older_event_type",
    "screened_change",
    "screened_files",
    "screened_prose",
    "screened_request",
    "screened_tool_result",
    "selection_in_old_change",
    "upgraded_change",
    "with_source",
]
