"""The default wording of each role's briefings, with full guidance."""

from gemma_forge.harness.briefing.templates import Wording
from gemma_forge.settings import Role

WORDING = {role: Wording(role) for role in Role}
ARCHITECT, WORKER, AUDITOR = WORDING.values()
