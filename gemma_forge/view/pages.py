"""Answer the view's addresses from the record. Each method of `Pages` serves one of them."""

import functools
import json
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from gemma_forge import text
from gemma_forge.assessment import marks
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.record import reading
from gemma_forge.record.enums import RunStatus
from gemma_forge.record.reading import StoredRun
from gemma_forge.record.storage.database import DamagedRecordError
from gemma_forge.reports import fleet, report_page
from gemma_forge.reports.conversation import AGENTS
from gemma_forge.reports.templating import Templates
from gemma_forge.run import today
from gemma_forge.settings import Settings
from gemma_forge.view import comparison, hosts
from gemma_forge.view.comparison import Side
from gemma_forge.view.guard import Guard
from gemma_forge.view.playback import Playback
from gemma_forge.view.stage import Stage

RUNS_OF_A_HOST = 5  # on the first page
_RUNS_IN_MEMORY = 4
_PARTS = ("frame", "conversation", "view")
_BACK = "The list of hosts has every run."


def app(settings: Settings, token: str, warn: Callable[[str], None]) -> Starlette:
    """Build the web application. It answers only GET and HEAD, one request at a time."""
    pages = Pages(settings, token, warn)
    addresses = {
        "/": pages.hosts,
        "/hosts": pages.host_list,
        "/runs/{run}": pages.run,
        "/runs/{run}/stage": pages.stage,
        "/runs/{run}/iterations": pages.iterations,
        "/runs/{run}/iterations/{number:int}": pages.iteration,
        "/runs/{run}/turns/{number:int}": pages.model_request,
        "/runs/{run}/report": pages.report,
        "/compare": pages.compare,
        "/compare/rule": pages.compare_rule,
    }
    return Starlette(
        routes=[Route(address, answer) for address, answer in addresses.items()],
        middleware=[Middleware(Guard, token=token)],
        exception_handlers={ForgeError: pages.failure, 404: pages.failure},
    )


class Pages:
    """The pages, and the parts of them that their scripts fetch.

    The methods are `async` so that Starlette runs them in turn, and not in threads that would share
    a `Playback`.
    """

    def __init__(self, settings: Settings, token: str, warn: Callable[[str], None]) -> None:
        self._settings = settings
        self._state_dir = settings.state_dir
        self._token = token
        self._warn = functools.cache(warn)  # a page that asks every second warns once
        self._templates = Templates(__package__)
        self._playback_of = functools.lru_cache(_RUNS_IN_MEMORY)(self._new_playback)

    # The hosts

    async def hosts(self, request: Request) -> Response:
        values = self._host_list(request)
        return self._page("hosts", str(values["markings"]), **values)

    async def host_list(self, request: Request) -> Response:
        return self._fragment("host_list", **self._host_list(request))

    def _host_list(self, request: Request) -> dict[str, object]:
        """Gather all hosts, or with `?host=RUN` the host of that run with all its runs."""
        only, settings = request.query_params.get("host"), self._settings
        waivers = today.sound_waivers(settings, self._warn)
        site = today.sound_site(settings, self._warn)
        listed = hosts.listed(self._state_dir, waivers, site, only)
        if only and not listed:
            raise _no_such_run(only)
        return {
            "hosts": listed,
            "only": only,
            "most_runs": None if only else RUNS_OF_A_HOST,
            "markings": fleet.marking_of([one.row for one in listed]),
            "state_dir": self._state_dir,
        }

    # One run

    async def run(self, request: Request) -> Response:
        playback = self._playback(request.path_params["run"])
        run = playback.run
        on_host = reading.runs_on_host_of(run)
        place = [one.id for one in on_host].index(run.id)
        earlier = [one for one in on_host[:place] if one.mode.remediates]
        return self._page(
            "run",
            self._marking(run),
            earlier=earlier[-1] if earlier and run.mode.remediates else None,
            later=on_host[place + 1 :],
            **self._stage(playback, request),
        )

    async def stage(self, request: Request) -> Response:
        playback = self._playback(request.path_params["run"])
        return self._fragment("stage", **self._stage(playback, request))

    def _stage(self, playback: Playback, request: Request) -> dict[str, object]:
        """Gather the moment that `?step=N` or `?iteration=N` names, or else the latest."""
        step, wanted = _number(request, "step"), _number(request, "iteration")
        if wanted is not None:
            step = playback.last_step_of(wanted)
        moment = playback.moment(step)
        is_live = moment.run.status is RunStatus.RUNNING and moment.step == playback.last_step
        stage = Stage(moment, datetime.now(UTC) if is_live else moment.run.latest)
        # The advice to resume a run holds only until another one has worked on its host.
        has_advice = bool(stage.health and stage.health.command)
        return {
            "may_advise": has_advice and not self._was_superseded(playback.run),
            "playback": playback,
            "run": playback.run,
            "stage": stage,
            "is_live": is_live,
        }

    async def iterations(self, request: Request) -> Response:
        playback = self._playback(request.path_params["run"])
        return self._fragment("iterations", playback=playback, run=playback.run)

    async def iteration(self, request: Request) -> Response:
        playback, number = self._playback(request.path_params["run"]), request.path_params["number"]
        for one in playback.iterations:
            if one.number == number:
                return self._fragment("iteration", one=one, run=playback.run)
        raise UsageError(f"Run {playback.run.id} has no iteration {number}.", _BACK)

    async def model_request(self, request: Request) -> Response:
        run = self._stored(request.path_params["run"])
        _, body = run.request(request.path_params["number"])
        return Response(json.dumps(body), media_type="application/json")

    async def report(self, request: Request) -> Response:
        run = self._playback(request.path_params["run"]).run
        state = today.state_of_host(run, self._settings, self._warn)
        return HTMLResponse(report_page.render(state, run, None))

    # Two runs

    async def compare(self, request: Request) -> Response:
        sides = self._sides(request)
        markings = {self._marking(self._stored(side.moment.run.id)) for side in sides}
        return self._page(
            "compare",
            marks.joined_markings(markings),
            sides=sides,
            requirements=comparison.requirements(sides),
            rules=comparison.rules(sides),
            instructions=list(comparison.instructions(sides)),
        )

    async def compare_rule(self, request: Request) -> Response:
        rule_id = request.query_params.get("rule", "")
        return self._fragment("compare_rule", sides=self._sides(request), rule_id=rule_id)

    def _sides(self, request: Request) -> list[Side]:
        """Return the two runs that `?run=A&run=B` names, the earlier one first."""
        named = set(request.query_params.getlist("run"))
        if len(named) != 2:
            raise UsageError(
                f"A comparison takes two runs, and this address names {len(named)}.",
                "Tick two in the list of hosts.",
            )
        playbacks = sorted(map(self._playback, named), key=lambda one: one.run.started)
        return [Side(playback.moment(), playback.iterations) for playback in playbacks]

    # What all pages share

    async def failure(self, request: Request, error: Exception) -> Response:
        """Show an expected failure with its cause and cure."""
        if isinstance(error, HTTPException):
            error = UsageError("The view has no such page.", _BACK)
        page = self._page("failure", "", error=error)
        page.status_code = 500 if isinstance(error, DamagedRecordError) else 404
        return page

    def _stored(self, run_id: str) -> StoredRun:
        if run := reading.run_with_id(self._state_dir, run_id):
            return run
        raise _no_such_run(run_id)

    def _new_playback(self, run_id: str) -> Playback:
        return Playback(self._stored(run_id))

    def _playback(self, run_id: str) -> Playback:
        """Return the run's playback, with all that the record has of it by now."""
        playback = self._playback_of(run_id)
        playback.refresh(self._stored(run_id))
        if playback.last_step < 0:
            raise UsageError(f"Run {run_id} has recorded nothing.", "If it has just begun, reload.")
        return playback

    def _was_superseded(self, run: StoredRun) -> bool:
        on_host = reading.runs_on_host_of(run)
        return any(one.started > run.started and not one.mode.only_scans for one in on_host)

    def _marking(self, run: StoredRun) -> str:
        return today.sound_site(self._settings, self._warn).marking or run.marking()

    def _link(self, *path: str, **query: object) -> str:
        """Write one of the view's addresses, with the token."""
        steps = "/".join(quote(step, safe="") for step in path)
        return f"/{steps}?{urlencode({**query, 'token': self._token}, doseq=True)}"

    def _page(self, name: str, marking: str, /, **values: object) -> Response:
        values |= {"link": self._link, "token": self._token, "agents": AGENTS}
        return HTMLResponse(self._templates.page(name, marking, _PARTS, **values))

    def _fragment(self, name: str, /, **values: object) -> Response:
        return HTMLResponse(
            self._templates.fragment(name, link=self._link, agents=AGENTS, **values)
        )


def _number(request: Request, name: str) -> int | None:
    given = request.query_params.get(name)
    if given is None:
        return None
    if not given.isdecimal() or len(given) > 9:
        raise UsageError(f"`{name}` in the address must be a whole number.", "Leave it out.")
    return int(given)


def _no_such_run(run_id: str) -> UsageError:
    return UsageError(f"The record has no run {text.shorten(run_id, 40)!r}.", _BACK)
