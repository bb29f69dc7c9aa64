"""How the Worker is shown what a check still wants."""

from gemma_forge.harness.briefing import cues, worker
from gemma_forge.remediation.change.diagnosis import Diagnosis
from gemma_forge.scap.oval.conditions import Condition, Offender, Subject, Unmet
from tests.support.wording import WORKER

DROP_IN = "/etc/ssh/sshd_config.d/10 site.conf"


def forbidding(words, *offenders):
    need = Condition(Subject.FORBIDDEN_LINE, "no such line may stay", DROP_IN, words, offenders)
    return Diagnosis(Unmet(((need,),)))


def test_offending_lines_stand_under_their_file_whatever_its_name():
    found = forbidding("", Offender("a: 1", DROP_IN), Offender("b", DROP_IN), Offender("/x: odd"))
    assert worker.findings(found).splitlines()[1:5] == [
        f"> {DROP_IN} has this, which is wrong:",
        "> a: 1",
        "> b",
        "> Wrong: /x: odd",
    ]


def test_forbidden_words_are_cut_out_of_a_line_that_they_do_not_begin():
    inside = cues.cures(forbidding("nullok", Offender("auth pam_unix.so nullok", DROP_IN)))
    at_the_start = cues.cures(forbidding("nullok", Offender("nullok yes", DROP_IN)))
    assert WORKER.cue(inside[0]).startswith("Call replace_line")
    assert WORKER.cue(at_the_start[0]) == "Call remove_line."
