"""Which fixes `blame` tries without, and what it prints for a person to use."""

from pathlib import Path

from gemma_forge.protocol.messages.changes import ChangeMetadata, KeptFix
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.remediation.blame import suspects
from gemma_forge.remediation.blame.suspects import Suspect
from gemma_forge.run.blame import waivers_for
from gemma_forge.site import waivers


def kept(run_id, *scripts):
    fixes = tuple(KeptFix(1, tuple(rules.split()), rules) for rules in scripts)
    return Kept("name", ChangeMetadata(run_id, "boot", fixes))


def test_rules_that_share_a_script_are_one_suspect_and_a_reboot_is_none():
    on_host = [kept("one", "a b", "c"), kept("one"), kept("one", "b d"), kept("two", "a")]
    assert suspects.newest_first(on_host) == [
        Suspect("two", ("a",)),
        Suspect("one", ("a", "b", "d")),
        Suspect("one", ("c",)),
    ]


def test_the_undo_names_runs_only_to_reach_a_rules_earlier_fix():
    every = suspects.newest_first([kept("one", "a", "b"), kept("two", "a")])
    later_a, b, earlier_a = every

    def commands(*chosen):
        return [str(undo) for undo in suspects.undo_commands(chosen, every)]

    assert commands() == []
    assert commands(b, later_a) == ["gemma-forge undo --rule a --rule b"]
    assert commands(earlier_a) == ["gemma-forge undo one --rule a"]
    assert commands(earlier_a, b, later_a) == [
        "gemma-forge undo two --rule a",
        "gemma-forge undo one --rule a --rule b",
    ]


def test_the_waivers_are_a_waiver_file_that_holds():
    Path("waivers.yaml").write_text(waivers_for(["accounts_tmout", "odd: #name"]))
    read = waivers.read(Path("waivers.yaml"))
    assert [waiver.name for waiver in read] == ["accounts_tmout", "odd: #name"]
    assert not any(waiver.has_expired for waiver in read)
