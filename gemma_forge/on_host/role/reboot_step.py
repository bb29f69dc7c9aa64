"""A reboot of the plan, which puts all changes since the last boot on trial.

`prepare` arms the guard, Ansible reboots, and `judge` follows as soon as Ansible can log in. The
role then fetches the app's URL, and calls `keep` or restores. See `engine/reboot.py`.
"""

from __future__ import annotations

from gemma_forge.engine import reboot
from gemma_forge.engine.reboot import BootFault
from gemma_forge.engine.rollout_plan import RebootStep
from gemma_forge.on_host.role.request import Next, RoleAnswer, RolloutError
from gemma_forge.on_host.role.session import RoleSession


async def prepare(session: RoleSession) -> RoleAnswer:
    """Arm the checkpoint and the boot guard, if any change waits for a reboot."""
    untried = await reboot.kept_during(session.link, session.claim.boot, session.plan.setups)
    if not untried:
        return RoleAnswer("No reboot is needed.")
    if not session.request.allow_reboot:
        return RoleAnswer("Some fixes wait for a reboot. See gemma_forge_allow_reboot.")
    await session.prober.remember()
    session.save_progress(session.load_progress())
    if warning := await reboot.arm(session.link, untried, session.request.boot_seconds):
        return RoleAnswer(f"Warning: {warning} Rebooting under the watchdog alone.", Next.REBOOT)
    return RoleAnswer("Rebooting under the boot guard and the watchdog.", Next.REBOOT)


async def judge(session: RoleSession) -> RoleAnswer:
    """Wait for the app and the units after the reboot. The claim has lifted the boot's deadline.

    As in a run, every unit that ran at the start counts like the app. The exception is a unit that
    is down on the first host too, since the run has accepted that.
    """
    prober = session.prober
    ran = {unit for unit in prober.baselines.start.units if prober.ran_at_start(unit)}
    needed = ran.difference(session.plan.units_down)
    _stop_at(await reboot.judge(session.claim, prober, needed))
    broken = await prober.forgive_reboot()
    session.save_progress(session.load_progress())
    if broken:
        return RoleAnswer(f"The host is back. Warning: {reboot.describe_broken_units(broken)}")
    return RoleAnswer("The host is back.")


async def keep(session: RoleSession, step: RebootStep) -> RoleAnswer:
    """End the trial of the boot, now that the role's probes from outside have passed too."""
    _stop_at(reboot.fault_found_by_host(session.claim))
    await session.require_working_app("The app fails")
    await reboot.confirm(session.link, step.run_id, session.claim.boot)
    return RoleAnswer("It is kept.")


def prepare_good_boot(session: RoleSession) -> RoleAnswer:
    """Restore the fixes' files, and choose the last good boot entry for Ansible's next reboot."""
    session.checkpoints.prepare_good_boot()
    return RoleAnswer("It has fallen back to its last good boot entry.", Next.REBOOT)


def _stop_at(fault: BootFault | None) -> None:
    if fault:
        raise RolloutError(f"The host did not work after the reboot: {fault}.")
