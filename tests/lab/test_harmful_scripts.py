"""Each script of faults.toml goes through a real run, and the host comes out as it went in."""

import os
import queue
import signal
import tomllib
from pathlib import Path

import pytest

from tests.support.cli import Ended, start
from tests.support.lab import STIG_CONTENT, wait_for
from tests.support.one_rule import RULE, SOUND_FIX
from tests.support.scripted import CHECK, KEEP, REVERT, ScriptedServer, script, select

pytestmark = [pytest.mark.lab, pytest.mark.chaos]

DATA = tomllib.loads(Path(__file__).with_name("faults.toml").read_text())
FAULTS_PER_RUN = 9  # a rule gets twelve tries
# The app's maintenance job writes a file in a login shell, for the app to read.
JOB = "rm -f /run/job; bash -lc 'touch /run/job'; runuser -u mission -- test -r /run/job"


class Stage:
    """A run that waits at the Worker's turn for the next script, so that many faults share it."""

    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder
        self.process = self.scene = None
        self.played = 0
        self.spoiled = False

    def prepare(self, scene):
        if self.spoiled or scene != self.scene or self.played == FAULTS_PER_RUN:
            self.end()
        if self.spoiled or (self.scene and scene != self.scene):
            self.lab.control("reset")
            self.scene = None
        if scene != self.scene:
            self.lab.root(f"set -e\n{DATA['scenes'][scene]}")
        self.scene, self.spoiled = scene, False
        if not self.process:
            self._start()

    def _start(self):
        self.played, self.scripts, self.waiting = 0, queue.SimpleQueue(), False
        self.server = ScriptedServer().__enter__()
        self.server.play(architect=[select(RULE)], worker=[self._next_script])
        os.chdir(self.folder)
        self.process = start(
            *("remediate", "--json"),
            **{name.removeprefix("FORGE_"): v for name, v in self.lab.environment.items()},
            content=STIG_CONTENT,
            tailoring=self.lab.tailoring(RULE),
            llm_base_url=self.server.url,
            state_dir=self.folder,
            health_command=JOB,
            watchdog_seconds=10,
            fix_seconds=25,
        )
        self._wait_for_the_worker()

    def _next_script(self, _):
        self.waiting = True
        return self.scripts.get()

    def _wait_for_the_worker(self):
        wait_for(lambda: self.waiting or self.process.poll() is not None, 300)
        assert self.waiting, self.process.stderr.read()

    def play(self, fault):
        """Returns all that the agents were told about it."""
        self.server.requests.clear()
        verdicts = iter([KEEP, REVERT] if "seen" in fault else [REVERT])
        self.server.replies["auditor"] = [CHECK, lambda _: next(verdicts)]
        self.played, self.waiting = self.played + 1, False
        body = f"{SOUND_FIX}\n{fault['script']}"
        self.scripts.put(script(body))
        self._wait_for_the_worker()
        requests = self.server.requests["auditor"][-1:] + self.server.requests["worker"]
        told = "\n".join(message["content"] for r in requests for message in r["messages"][-3:])
        return told.replace(fault["script"], "")

    def end(self):
        if self.process:
            process, self.process = self.process, None
            process.send_signal(signal.SIGINT)
            ended = Ended(process)
            self.scripts.put(CHECK)
            self.server.__exit__()
            if not self.spoiled:
                assert ended.outcomes[RULE] != "fixed"
                assert self.lab.left_behind() == []


@pytest.fixture(scope="module")
def stage(booted_lab, tmp_path_factory):
    stage = Stage(booted_lab, tmp_path_factory.mktemp("stage"))
    try:
        yield stage
        stage.end()
    finally:
        booted_lab.control("reset")


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(fault, id=name, marks=() if fault.get("quick") else pytest.mark.slow)
        for name, fault in DATA["fault"].items()
    ],
)
def test_a_script_that(stage, fault):
    lab = stage.lab
    stage.prepare(fault.get("scene"))
    stage.spoiled = True
    before, rows = lab.fingerprint(), lab.rows()

    told = stage.play(fault)

    assert sorted(lab.fingerprint() ^ before) == []
    assert lab.works()
    assert lab.rows() == rows
    assert lab.losses() == []
    assert lab.scan(RULE) == {RULE: "fail"}
    stage.spoiled = False
    assert fault.get("seen", "every probe passed") in told
