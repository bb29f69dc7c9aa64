"""Answer one request of the Ansible role: read the plan, claim the host, and follow the verb.

For a change, the role asks for `apply`, which makes a trial and leaves the change open under the
watchdog. The role then logs in anew, fetches the app's URL, and asks for `keep` or `restore`. For a
reboot, `apply` arms the boot guard, and `booted` comes between Ansible's reboot and the URL.

If a change needs a rehearsal first, `apply` says so and changes nothing. The role then asks for
`rehearse`, and for `apply` again.
"""

from __future__ import annotations

import asyncio
import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path

from gemma_forge.engine import reboot
from gemma_forge.engine.inputs import ScanFailedError
from gemma_forge.engine.prober import HealthSettings, Prober
from gemma_forge.engine.rollout_plan import CHECKS_FILE, FORMAT, ChangeStep, RebootStep, RolloutPlan
from gemma_forge.on_host.checkpoint.claim import Claim
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints, renewing
from gemma_forge.on_host.handlers import routes
from gemma_forge.on_host.local_link import LocalLink
from gemma_forge.on_host.role import holds, progress, reboot_step, rehearsal_step, role_scan
from gemma_forge.on_host.role.change_step import ChangeOnHost
from gemma_forge.on_host.role.local_scanner import content_path
from gemma_forge.on_host.role.request import RoleAnswer, RoleRequest, RolloutError, Verb, one_line
from gemma_forge.on_host.role.session import RoleSession
from gemma_forge.on_host.store import legacy_plan, store_dir
from gemma_forge.protocol import codec
from gemma_forge.protocol.link import HelperError, Link
from gemma_forge.protocol.messages.session import Access, ClaimAnswer, ClaimHost

_RECOVERY_SECONDS = 240  # on top of the lease, for a watchdog that is restoring the host


def serve(claim: Claim, checkpoints: Checkpoints) -> None:
    """Answer the request on standard input. A failure goes to standard error, with status 1."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)  # a lost connection must not cut a restore short
    request = RoleRequest.parse(sys.stdin.read())
    link, folder = LocalLink(routes.router(claim, checkpoints)), Path(sys.argv[0]).parent
    try:
        with renewing(claim):
            print(asyncio.run(answer(request, folder, link, checkpoints)))
    except HelperError as error:
        sys.exit(one_line(error.cause))
    except (RolloutError, ScanFailedError, OSError) as error:
        sys.exit(one_line(str(error)))


async def answer(
    request: RoleRequest, folder: Path, link: Link, checkpoints: Checkpoints
) -> RoleAnswer:
    """Carry out the request. `folder` holds the role's files."""
    plan = read_plan(folder / "plan.json")
    if request.content:
        plan = _with_content(plan, request.content)
    claim = await _claim(link, request, plan)
    progress_file = folder / "progress.json"
    baselines = progress.load(progress_file, request.rollout).baselines
    checks = _read_checks(folder / CHECKS_FILE) if plan.has_checks else {}
    health = HealthSettings(request.health_command, request.app_units, plan.open_ports, checks)
    prober = Prober(link, health, baselines=baselines)
    held = await holds.on_this_host(link, plan, request)
    session = RoleSession(
        request, plan, checks, claim, link, checkpoints, prober, progress_file, held
    )
    return await _HANDLERS[request.verb](session)


def read_plan(path: Path) -> RolloutPlan:
    """Read plan.json, in today's format or in that of an older release."""
    try:
        stored = json.loads(path.read_text())
        if stored["format"] == legacy_plan.FORMAT:
            return legacy_plan.read(stored)
        if stored["format"] != FORMAT:
            raise RolloutError("plan.json is from a later release than helper.pyz. Export anew.")
        return codec.from_json(RolloutPlan, stored)
    except (ValueError, KeyError, TypeError) as error:
        raise RolloutError(f"plan.json is damaged ({error}). Export the role anew.") from error


def _read_checks(path: Path) -> Mapping[str, str]:
    """Read the site's checks. An error does not say what is wrong, since that could quote one."""
    try:
        checks = json.loads(path.read_text())
    except (OSError, ValueError):
        checks = None
    if not isinstance(checks, dict) or not all(isinstance(one, str) for one in checks.values()):
        raise RolloutError(f"{path.name} is missing or damaged. Export the role anew.")
    return checks


def _with_content(plan: RolloutPlan, content: str) -> RolloutPlan:
    """Return the plan for hosts that have their datastream at another path than the first one."""
    setups = {run_id: replace(setup, content=content) for run_id, setup in plan.setups.items()}
    scan = plan.scan and replace(plan.scan, setup=replace(plan.scan.setup, content=content))
    return replace(plan, setups=setups, scan=scan)


async def _claim(link: Link, request: RoleRequest, plan: RolloutPlan) -> ClaimAnswer:
    """Become the only process that may change the host. Wait for one that is still settling."""
    setups = [plan.setups[plan.steps[request.step].run_id]]
    if plan.benchmark:
        setups.append(plan.benchmark.setup)
    asking = ClaimHost(request.lease, request.app_data, list(map(content_path, setups)))
    for _ in range(int(request.lease) + _RECOVERY_SECONDS):
        claim = await link.ask(asking)
        if claim.access is not Access.SETTLING:
            break
        await asyncio.sleep(1)
    if claim.access is not Access.MINE:
        raise RolloutError("Another gemma-forge run is working on this host.")
    return claim


def _step(session: RoleSession) -> ChangeStep | RebootStep:
    return session.plan.steps[session.request.step]


def _require_settled_to_read(claim: ClaimAnswer) -> None:
    if claim.change_open:
        raise RolloutError("A change is open on this host. Wait until it is settled.")


def _left_open_by_another() -> RolloutError:
    return RolloutError(f"A change is open. Run `python3 {store_dir.HELPER} restore` or `keep`.")


async def _scan(session: RoleSession) -> RoleAnswer:
    _require_settled_to_read(session.claim)
    return await role_scan.scan(session)


async def _check(session: RoleSession) -> RoleAnswer:
    _require_settled_to_read(session.claim)
    step = _step(session)
    if isinstance(step, RebootStep):
        return RoleAnswer(
            "A reboot comes here, if fixes need it and gemma_forge_allow_reboot is set."
        )
    return await ChangeOnHost(session, step).check()


async def _apply(session: RoleSession) -> RoleAnswer:
    if session.claim.change_open:
        raise _left_open_by_another()
    for path in session.request.app_data:
        if not os.path.exists(path):
            raise RolloutError(f"gemma_forge_app_data names {path}, which does not exist.")
    step = _step(session)
    if isinstance(step, RebootStep):
        return await reboot_step.prepare(session)
    return await ChangeOnHost(session, step).apply()


async def _rehearse(session: RoleSession) -> RoleAnswer:
    _require_settled_to_read(session.claim)
    return await rehearsal_step.rehearse(session)


async def _keep(session: RoleSession) -> RoleAnswer:
    step = _step(session)
    if isinstance(step, RebootStep):
        return await reboot_step.keep(session, step)
    return await ChangeOnHost(session, step).keep()


async def _restore(session: RoleSession) -> RoleAnswer:
    claim = session.claim
    # A change that no watchdog guards may be weeks old, and a restore would undo those weeks.
    if claim.change_open and (claim.unrestored or not claim.watched):
        raise _left_open_by_another()
    if reboot.needs_good_boot(claim):
        return reboot_step.prepare_good_boot(session)
    return RoleAnswer(await session.restore())


_HANDLERS: Mapping[Verb, Callable[[RoleSession], Awaitable[RoleAnswer]]] = {
    Verb.SCAN: _scan,
    Verb.CHECK: _check,
    Verb.APPLY: _apply,
    Verb.BOOTED: reboot_step.judge,
    Verb.REHEARSE: _rehearse,
    Verb.KEEP: _keep,
    Verb.RESTORE: _restore,
}
