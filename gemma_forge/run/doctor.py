"""`doctor`: check that everything is ready for a run. Nothing is changed or installed."""

import contextlib
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from gemma_forge import lab
from gemma_forge.engine.rehearsal.twin import NoTwinError
from gemma_forge.errors import ForgeError
from gemma_forge.harness import role_models
from gemma_forge.harness.context import fitting_instructions
from gemma_forge.harness.role_models import RoleModel
from gemma_forge.models.embedded import server as embedded
from gemma_forge.models.probing import probe
from gemma_forge.protocol.messages.session import HasUnrestoredChange
from gemma_forge.record import coverage
from gemma_forge.record.storage import database
from gemma_forge.remediation.planning import site_needs
from gemma_forge.remediation.rehearsing import wording
from gemma_forge.remote.claiming import HostBusyError
from gemma_forge.remote.host import Host
from gemma_forge.remote.probes import prober_for
from gemma_forge.remote.reconnecting import BY_HAND
from gemma_forge.run import connection
from gemma_forge.run.survey import preflight, workloads
from gemma_forge.run.twin_settings import twin_settings
from gemma_forge.scap.content.tailoring import Tailoring
from gemma_forge.scap.scanning.scan_setup import choose_datastream, scanner_version
from gemma_forge.settings import ModelChoice, Role, Settings, check_state_dir
from gemma_forge.site import rules as site_rules
from gemma_forge.site import site_file, waivers

HOST_CHECKS = ("SSH", "sudo", "oscap", "content", "health", "checkpoint", "twin")
_WITHOUT_A_TWIN = "Or give `remediate` --no-rehearsal, to work on the host directly."


class CheckOutcome(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Check:
    """The result of checking one part, with the cure if it failed."""

    name: str
    verdict: CheckOutcome
    detail: str
    cure: str = ""
    log: str = ""  # the end of the console of a twin that does not boot


class Doctor:
    """Checks the settings, the host and the models in turn, and shows each result at once."""

    def __init__(
        self, settings: Settings, show: Callable[[Check], None], *, with_twin: bool
    ) -> None:
        """`with_twin` is False under --no-rehearsal."""
        self._with_twin = with_twin
        self._settings = settings
        self._show = show
        self._site = site_file.Site()
        self._waivers: list[waivers.Waiver] = []
        self.checks: list[Check] = []

    async def examine(self, *, with_models: bool) -> None:
        is_site_read = await self._try("settings", lambda: self._check_settings(with_models))
        await self._examine_host(is_site_read=is_site_read)
        for name in HOST_CHECKS:
            if name not in {check.name for check in self.checks}:
                self._tell(
                    name, CheckOutcome.SKIPPED, "Not tried, because an earlier check did not pass."
                )
        roles: dict[ModelChoice, list[Role]] = {}
        for role in Role if with_models else ():
            roles.setdefault(self._settings.model_for(role), []).append(role)
        for choice, sharing in roles.items():
            await self._examine_model(choice, ", ".join(sharing))
        if with_models and (larger := self._settings.escalated()):
            await self._examine_model(larger.model_for(Role.WORKER), "escalation")

    def _tell(
        self, name: str, verdict: CheckOutcome, detail: str, cure: str = "", log: str = ""
    ) -> None:
        self.checks.append(Check(name, verdict, detail, cure, log))
        self._show(self.checks[-1])

    def _warner(self, name: str) -> Callable[[str], None]:
        """Return a function that reports a warning under the name of this check."""
        return lambda said: self._tell(name, CheckOutcome.WARNING, said)

    async def _try(self, name: str, step: Callable[[], Awaitable[str]]) -> bool:
        """Run a step, report its sentence or its error, and return whether it passed."""
        try:
            self._tell(name, CheckOutcome.OK, await step())
        except ForgeError as error:
            self._tell(name, CheckOutcome.FAILED, error.cause, error.cure)
            return False
        return True

    async def _check_settings(self, with_models: bool) -> str:
        self._settings.sudo_password()
        check_state_dir(self._settings.state_dir)
        database.check(self._settings.state_dir)
        folder, unasked = self._settings.instructions_dir, dict.fromkeys(Role)
        if with_models:
            await fitting_instructions(folder, self._settings, unasked, self._warner("settings"))
        said = [f"The target is {self._settings.target or 'the embedded lab'}."]
        if path := self._settings.tailoring:
            said.append(f"The tailoring {Tailoring.read(path, self._settings.profile).changes}.")
        if path := self._settings.site:
            self._site = site = site_file.read(path)
            counts = (f"{len(site.facts) + len(site.values)} values", f"{len(site.fixes)} fixes")
            said.append(f"The site file has {', '.join(counts)} and {len(site.answers)} answers.")
        if path := self._settings.waivers:
            self._waivers = waivers.unexpired(waivers.read(path), self._warner("settings"))
            said.append(f"Waivers that have not expired: {len(self._waivers)}.")
        return " ".join(said)

    async def _examine_host(self, *, is_site_read: bool) -> None:
        """Check the host step by step. `connect` would boot the lab, and stop at a fault."""
        try:
            if not self._settings.target and not lab.is_up():
                self._tell("SSH", CheckOutcome.SKIPPED, "The lab is down.", "gemma-forge lab up")
                return
            settings = self._settings if self._settings.target else lab.fill_in(self._settings)
            host = Host(settings)
        except ForgeError as error:
            self._tell("SSH", CheckOutcome.FAILED, error.cause, error.cure)
            return
        async with contextlib.AsyncExitStack() as stack:

            async def log_in() -> str:
                (await host.account.log_in()).close()
                return f"{settings.target} accepts the key, and its host key is known."

            async def become_root() -> str:
                await stack.enter_async_context(host)
                return await self._check_root(host)

            if await self._try("SSH", log_in):
                await self._try("sudo", become_root)
            if host.is_connected:
                if await self._try("oscap", lambda: scanner_version(host)):
                    await self._try("content", lambda: self._check_content(host, settings))
                else:
                    await self._tell_of_unknown_system(host, settings)
                await self._try("health", lambda: self._check_health(host, settings))
                await self._try("checkpoint", lambda: preflight.check_checkpoints(host))
                if is_site_read:  # or else the twin might run a job that is under `never_run`
                    await self._examine_twin(host, settings)

    async def _check_root(self, host: Host) -> str:
        account = host.account
        async with await account.log_in() as connection:
            await account.try_password(connection)
        if account.is_root or account.password_has_worked:
            return (
                "The account is root." if account.is_root else "It works, and so does the password."
            )
        self._tell(
            "sudo",
            CheckOutcome.WARNING,
            "No sudo password was shown to work, so the rule that removes NOPASSWD is refused.",
            "Give the account a sudoers line without NOPASSWD, and set FORGE_SUDO_PASSWORD_FILE.",
        )
        return "It works without a password."

    async def _tell_of_unknown_system(self, host: Host, settings: Settings) -> None:
        """Fail the content's check if the system is refused: installing oscap would not help."""
        try:
            await choose_datastream(host, settings, self._warner("content"))
        except ForgeError as error:
            self._tell("content", CheckOutcome.FAILED, error.cause, error.cure)

    async def _check_content(self, host: Host, settings: Settings) -> str:
        scanner = await connection.scanner_for(host, settings, self._warner("content"), self._site)
        rules = await scanner.applicable_content()
        site_needs.check_own_fixes(self._site, rules)
        site_rules.fixed_anyway(self._site, rules.values())
        waivers.all_by_rule(self._waivers, {rule.id: rule.other_names for rule in rules.values()})
        await preflight.check_key_types(host, scanner.fixes, self._warner("SSH"))
        also = f" The {scanner.benchmark.name} runs too." if scanner.benchmark else ""
        return f"{scanner.datastream} applies, and has the profile {scanner.profile}.{also}"

    async def _check_health(self, host: Host, settings: Settings) -> str:
        if await host.ask(HasUnrestoredChange()):
            raise ForgeError("An earlier run left a change that it could not restore.", BY_HAND)
        await preflight.check_app_data(host, settings)
        prober = prober_for(host, settings, self._site.checks)
        health = await preflight.first_probes(prober)
        preflight.refuse_unhealthy(health, prober, self._warner("health"))
        if not self._with_twin:
            preflight.warn_if_app_is_unguarded(prober, self._warner("health"))
        return f"Passed: {', '.join(one.name for one in health.probes)}."

    async def _examine_twin(self, host: Host, settings: Settings) -> None:
        """Check that a twin boots, count its workloads, and warn of each uncovered one."""
        if not self._with_twin:
            self._tell("twin", CheckOutcome.SKIPPED, "Not tried, because of --no-rehearsal.")
            return
        try:
            found = await workloads.on_a_twin(host, twin_settings(settings, self._site))
        except HostBusyError as error:
            self._tell("twin", CheckOutcome.SKIPPED, f"Not tried. {error.cause}", error.cure)
        except NoTwinError as error:
            cause = f"No twin of the host can be made: {error.no_twin.cause}."
            cure = f"{error.cure} {_WITHOUT_A_TWIN}"
            self._tell("twin", CheckOutcome.FAILED, cause, cure, error.no_twin.log)
        except ForgeError as error:
            self._tell("twin", CheckOutcome.FAILED, error.cause, f"{error.cure} {_WITHOUT_A_TWIN}")
        else:
            missed = coverage.uncovered(found)
            tally = coverage.tally(len(found) - len(missed), len(missed))
            self._tell("twin", CheckOutcome.OK, f"It boots. {tally}")
            for workload in missed:
                self._tell("twin", CheckOutcome.WARNING, f"Uncovered: {workload}")
            prober = prober_for(host, settings, self._site.checks)
            if not prober.guards_app and (said := wording.unguarded(found)):
                self._tell("health", CheckOutcome.WARNING, said)

    async def _examine_model(self, choice: ModelChoice, name: str) -> None:
        """Check that the model answers and calls a tool. `name` lists the roles that use it."""

        async def ask() -> str:
            warn = self._warner(name)
            async with contextlib.AsyncExitStack() as stack:
                if not (server := await role_models.check_server(choice, warn)):
                    if not (installed := embedded.installed(choice.model)):
                        return "Not tried: the first run downloads and builds the embedded model."
                    log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "server.log")
                    starting = role_models.start_embedded(installed, log, warn)
                    server = await stack.enter_async_context(starting)
                for warning in RoleModel.on(server, thinking=choice.thinking).warnings():
                    warn(warning)
                tried = await probe.calls_a_tool(server)
                if tried.error:
                    raise tried.error
            if not tried.called:
                raise ForgeError(
                    f"{server.model} answers, but did not call a tool.",
                    "`gemma-forge probe` tells which layer is at fault.",
                )
            if not tried.has_raw_text:
                return f"{server}. It calls a tool. {probe.NO_RAW_TEXT}"
            return f"{server}. It calls a tool."

        await self._try(name, ask)
