"""How the Worker is shown what a check still wants."""

from gemma_forge.harness.briefing import cues, worker
from gemma_forge.harness.briefing.templates import Wording
from gemma_forge.remediation.change.diagnosis import Diagnosis
from gemma_forge.scap.oval.conditions import Condition, Offender, Subject, Unmet
from gemma_forge.settings import Role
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


def test_an_installed_package_is_a_step_although_its_file_brings_more_offenders():
    offenders = (Offender("a"), Offender("b"), Offender("c"))
    wrong = Diagnosis(Unmet(((Condition(Subject.WRONG_LINE, "", offenders=offenders),),)))
    lacking = Diagnosis(Unmet(((Condition(Subject.PACKAGE, ""),),)))
    missing = Diagnosis(Unmet(((Condition(Subject.MISSING_LINE, ""),),)))
    assert (wrong.is_nearer_than(lacking), wrong.is_nearer_than(missing)) == (True, False)


def test_the_cue_for_a_forbidden_word_names_that_word_and_not_its_line():
    line = Offender("auth sufficient pam_unix.so nullok", "/etc/pam.d/login")
    need = Condition(Subject.FORBIDDEN_LINE, "", line.path, "nullok", (line,))
    cue = cues.cures(Diagnosis(Unmet(((need,),))))[0]
    assert "with only `nullok` as old" in Wording(Role.WORKER).cue(cue)
