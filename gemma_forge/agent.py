"""The agent that `adk web gemma_forge` and `adk run gemma_forge` load."""

from gemma_forge.cli.adk_app import TwinRehearsal
from gemma_forge.harness import ralph

root_agent = TwinRehearsal(
    name="gemma_forge",
    description="Hardens a twin of the host to the DISA STIG. The host itself is never changed.",
    sub_agents=[ralph.outline()],
)
