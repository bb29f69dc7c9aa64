from gemma_forge.cli.views import plan_view
from gemma_forge.remediation.planning.plan import PlannedRule, Risk


def step(rule, change, risk=Risk.LOW, needs_reboot=False):
    script = change and f"fix {rule} [bold]"
    return PlannedRule(
        rule, "Title", "low", (), risk, "it hurts", needs_reboot, script, None, change
    )


def test_a_dry_run_lists_every_change_before_any_script(capsys):
    plan_view.show(
        [
            step("motd", 1),
            step("ssh", 1, Risk.HIGH, needs_reboot=True),
            step("disk", None, Risk.HIGH),
            step("sudo", 2, Risk.HIGH),
        ],
        on_host=4,
        errors={},
        count="Requirements: 4 open",
    )
    totals, overview, first, *_ = capsys.readouterr().out.split("\n\n")
    assert "4 findings on the host: 3 with a fix, in 2 changes" in " ".join(totals.split())
    assert overview.splitlines() == [
        "Change 1        motd and 1 more, 1 of high risk, needs a reboot",
        "No fix is ready disk",
        "Change 2        sudo, high risk",
    ]
    assert "    | fix motd [bold]" in first
