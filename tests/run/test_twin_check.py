"""What `doctor` and `init` make of a twin that does not boot, and of odd names from the host."""

import pytest
import yaml

from gemma_forge.cli import commands
from gemma_forge.engine.rehearsal.twin import NoTwinError
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.messages.twin import NoTwin
from gemma_forge.protocol.workloads import Workload, WorkloadKind
from gemma_forge.run import init
from gemma_forge.run.connection import Connection
from gemma_forge.run.doctor import Doctor
from gemma_forge.run.survey import workloads
from gemma_forge.settings import load_settings
from gemma_forge.site.site_file import Site


def test_doctor_prints_the_log_of_a_twin_that_does_not_boot_line_by_line(monkeypatch, capsys):
    async def does_not_boot(*_):
        raise NoTwinError(NoTwin("it does not boot", "Read its log", "first\x1b[2J\nsecond"))

    async def only_the_twin(self, **_):
        await self._examine_twin(None, load_settings())

    monkeypatch.setattr(workloads, "on_a_twin", does_not_boot)
    monkeypatch.setattr(Doctor, "examine", only_the_twin)
    assert not commands.doctor(with_models=False, with_twin=True)
    assert [line.strip() for line in capsys.readouterr().out.splitlines()] == [
        "failed   twin: No twin of the host can be made: it does not boot.",
        *("The end of its log:", r"first\x1b[2J", "second"),
        "Cure: Read its log. Or give `remediate` --no-rehearsal, to work on the host directly.",
    ]


@pytest.mark.parametrize("line_break", ["\n", "\r", "\x85", "\u2028"])
async def test_a_workloads_name_stays_a_comment_and_its_output_stays_out_of_the_file(
    monkeypatch, line_break
):
    async def found(*_):
        name = f"the job a{line_break}fix_anyway: [b]"
        return (Workload(0, name, WorkloadKind.JOB, Fault("fails", "its own words")),)

    monkeypatch.setattr(workloads, "on_a_twin", found)
    said = []
    paragraphs = await init._try_workloads(
        Connection(None, load_settings(), Site()), said.append, print
    )
    written = init._comment(*paragraphs)
    assert (yaml.safe_load(written), "fix_anyway: [b] fails" in written) == (None, True)
    assert "its own words" not in written
    assert said[-1].endswith("fails: its own words")
