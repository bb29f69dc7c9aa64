"""What every step of the role works with, once it has claimed the host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gemma_forge.engine.prober import Prober, once_warm
from gemma_forge.engine.rollout_plan import RolloutPlan
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints
from gemma_forge.on_host.role import progress
from gemma_forge.on_host.role.holds import Holds
from gemma_forge.on_host.role.progress import Progress
from gemma_forge.on_host.role.request import RoleRequest, RolloutError
from gemma_forge.on_host.store import copies
from gemma_forge.protocol.link import Link
from gemma_forge.protocol.messages.changes import ForgetNotices, ListNotices, RestoreCheckpoint
from gemma_forge.protocol.messages.session import ClaimAnswer


@dataclass(frozen=True)
class RoleSession:
    """One process of the role, which holds the claim on its host."""

    request: RoleRequest
    plan: RolloutPlan
    checks: Mapping[str, str] = field(repr=False)  # the site's, by name; they may hold secrets
    claim: ClaimAnswer
    link: Link
    checkpoints: Checkpoints  # for the two things that only the role asks of a checkpoint
    prober: Prober
    progress_file: Path
    holds: Holds

    def load_progress(self) -> Progress:
        return progress.load(self.progress_file, self.request.rollout)

    def save_progress(self, now: Progress) -> None:
        """Leave this for the next process, together with what the prober has learned."""
        progress.save(self.progress_file, replace(now, baselines=self.prober.baselines))

    async def require_working_app(self, complaint: str) -> None:
        """Stop the rollout with this complaint if the app's command or its units fail."""
        if harm := (await self.prober.check_essentials()).harm:
            raise RolloutError(f"{complaint}: {harm}.")

    async def restore_checkpoint(self) -> None:
        """Go back to the open checkpoint, or stop the rollout if anything stays different."""
        if left := await self.link.ask(RestoreCheckpoint()):
            raise RolloutError(
                f"It could not be restored whole. Still different: {', '.join(left[:20])}."
            )

    async def restore(self) -> str:
        """Go back to the open checkpoint and wait for the app. Return what to tell the user."""
        await self.restore_checkpoint()
        if harm := (await once_warm(self.prober.check_essentials)).harm:
            raise RolloutError(f"The change was restored, but the app still fails: {harm}.")
        notices = await self.link.ask(ListNotices())
        await self.link.ask(ForgetNotices())
        return " ".join(["It is restored.", *map(copies.sentence, notices)])
