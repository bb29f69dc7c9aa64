"""`make bench`: stock remediation against ours, each judged by a scan of the rebooted lab."""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import agents, app_watch, cases, mending, overhead, twin
from benchmarks.benched import costs, remediate
from gemma_forge.record.enums import Activity
from gemma_forge.scap import files
from gemma_forge.scap.content.origin import RuleOrigin, origin_of
from tests.support.cli import forge as command
from tests.support.lab import Lab
from tests.support.vm import VirtualLab

CONTENDERS = ("stock", "no-model", "agents")
PARTS = (
    "own-fixes",
    "lived-in",
    "mending",
    "narrow",
    "outage",
    "agents-outage",
    "twin",
)  # only when named
WHOLE, ON_HOST = "Wall time, seconds", "Of that on the host, seconds"


def stock(lab):
    claimed = [rule for rule, result in lab.oscap("--remediate").items() if result == "fixed"]
    print(f"Stock remediation claims {len(claimed)} rules.", file=sys.stderr)
    return claimed, {}


def forge(lab, name, state):
    flags = ["--allow-reboot", *["--no-model"] * (name == "no-model")]
    summary = remediate(lab, state, flags, lab.own_settings)
    claimed = [rule for rule, told in summary["rules"].items() if told["outcome"] == "fixed"]
    return claimed, {"Status": summary["status"]} | costs(summary, state, len(claimed))


def measure(lab, name, state, given):
    """Time one contender. The app is asked during stock's work too, so that the load is equal."""
    lab.control("reset", *["--server"] * given.server)
    log = state / f"{name}-requests.txt"
    with contextlib.nullcontext() if given.vm else app_watch.watching(lab, log):
        began = time.monotonic()
        claimed, own = stock(lab) if name == "stock" else forge(lab, name, state / name)
        seconds = round(time.monotonic() - began)
    found = {WHOLE: seconds, ON_HOST: seconds - own.get(f"Seconds in {Activity.REHEARSAL}", 0)}
    if not given.vm:
        found |= app_watch.failures(log, [] if name == "stock" else app_watch.reboots(state / name))
    is_first_round = state.name == "1"  # `in_rounds` names the folders
    if given.judge_once and not is_first_round:
        return found | own
    found = judge(lab, name, state, claimed) | found
    if given.server:
        found["Workloads that fail"] = ", ".join(broken_workloads(lab)) or "none"
    return found | (inspect(lab, state / name, given) if given.benchmark else {}) | own


def inspect(lab, state, given):
    """One plain oscap with DISA's file, against the checklist of a run that left a record."""
    data = next(files.unpacked(given.benchmark, ""))[1]
    failed = lab.failed_by_benchmark(data)
    (state.parent / f"{state.name}-benchmark.txt").write_text("\n".join(failed))
    found = {"Requirements that DISA's benchmark fails": len(failed)}
    if not (given.stig and state.exists()):
        return found
    flags = ("--format", "cklb", "--stig", given.stig, "--output", (output := state / "a.cklb"))
    assert command("export", *flags, state_dir=state).status == 0
    listed = json.loads(output.read_text())["stigs"][0]["rules"]
    not_open = {rule["rule_version"] for rule in listed if rule["status"] != "open"}
    return found | {"Of those, not Open in our checklist": len(not_open.intersection(failed))}


def judge(lab, name, state, claimed):
    """Claims about the benchmark's rules are for `inspect`."""
    try:
        lab.control("reboot")
    except subprocess.CalledProcessError:
        return {"Rules claimed fixed": len(claimed), "Boots": "no"}
    failed = lab.root("systemctl --failed --plain --no-legend | cut -d' ' -f1").split()
    restarts = lab.holds("systemctl restart mission-app")
    results = lab.scan()
    (state / f"{name}-scan.json").write_text(json.dumps(results, indent=0))
    return {
        "Findings left": list(results.values()).count("fail"),
        "Rules claimed fixed": len(claimed),
        "False claims": sum(
            results[rule] != "pass" for rule in claimed if origin_of(rule) is RuleOrigin.CONTENT
        ),
        "App alive": "yes" if lab.app_answers() else "no",
        "App starts again": "yes" if restarts else "no",
        "Failed units": ", ".join(failed) or "none",
        "Login and sudo alive": "yes" if lab.login_works() else "no",
        "Model calls": 0,
    }


def broken_workloads(lab):
    try:
        lab.control("check")
    except subprocess.CalledProcessError as error:
        return re.findall(r"(?m)^(?:BROKEN|LOST) +(.*)", error.stdout) or ["the check itself"]
    return []


def medians(rounds):
    """Take the median of each time. Anything else that differs shows all its values."""
    found = {label: [one[label] for one in rounds if label in one] for label in rounds[0]}
    return {
        label: statistics.median(values)
        if "econds" in label
        else " / ".join(dict.fromkeys(map(str, values)))
        for label, values in found.items()
    }


def in_rounds(given, state, work):
    """`work` gets a folder, and returns columns. So the contenders take turns."""
    rounds = []
    for number in range(given.rounds):
        (folder := state / str(number + 1)).mkdir(exist_ok=True)
        rounds.append(work(folder))
        if rounds[-1] and given.rounds > 1:
            print(f"Round {number + 1}: {rounds[-1]}", file=sys.stderr)
    return {name: medians([one[name] for one in rounds]) for name in rounds[0]}


def ratios(columns):
    """Compare each contender's times with stock's, and the agents' with those of no model."""
    for name, other in (("no-model", "stock"), ("agents", "stock"), ("agents", "no-model")):
        if name in columns and other in columns:
            whole, on_host = (columns[name][key] / columns[other][key] for key in (WHOLE, ON_HOST))
            yield f"{name} takes {whole:.2f} times as long as {other}: {on_host:.2f} on the host."


def outages(lab, state, given):
    runs = {"outage": ("no-model", ["--no-model"]), "agents-outage": ("agents", [])}
    releases = {"": None} | ({f" of {given.release}": given.release} if given.release else {})
    return {
        name + whose: overhead.outage(lab, state / f"outage {name}{whose}", flags, release)
        for part, (name, flags) in runs.items()
        if part in given.only
        for whose, release in releases.items()
    }


def rules_to_draw(lab, state, findings, given):
    """List the findings that `--no-model` closes in the lab, and that the project never names."""
    scan = given.no_model_scan or state / "1" / "no-model-scan.json"
    if not (given.no_model_scan or scan.exists()):
        measure(lab, "no-model", state / "1", given)
    results = json.loads(scan.read_text())
    return agents.unknown_to_the_project([rule for rule in findings if results[rule] == "pass"])


def table(columns):
    rows = [["", *columns], ["---"] * (len(columns) + 1)]
    for label in dict.fromkeys(label for column in columns.values() for label in column):
        rows.append([label, *(column.get(label, "") for column in columns.values())])
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def arguments():
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=CONTENDERS + PARTS, help="repeatable")
    parser.add_argument(
        "--vm", action="store_true", help="on the virtual machine, with a site file"
    )
    parser.add_argument("--site", type=Path, help="a site file for gemma-forge's contenders")
    parser.add_argument("--benchmark", type=Path, help="DISA's, to run with and to judge by")
    parser.add_argument("--stig", type=Path, help="DISA's manual, to compare our checklist too")
    parser.add_argument("--profile", default="stig", help="such as cis, for the three contenders")
    parser.add_argument("--server", action="store_true", help="give them the lab as a server")
    parser.add_argument("--rounds", type=int, default=1, help="times are their medians")
    parser.add_argument(
        "--judge-once", action="store_true", help="reboot and scan only after the first round"
    )
    parser.add_argument("--release", metavar="COMMIT", help="to compare the outage with")
    own = parser.add_argument_group("own-fixes")
    own.add_argument("--seed", type=int, default=1)
    own.add_argument("--rules", type=int, default=40, help="how many to draw")
    own.add_argument("--every", type=int, default=1, help="take only every Nth of those drawn")
    own.add_argument("--rule", action="append", help="take this one, and draw none; repeatable")
    own.add_argument("--no-model-scan", type=Path, help="an earlier bench's no-model-scan.json")
    own.add_argument("--tries", type=int, default=8)
    own.add_argument(
        "--without",
        choices=("briefing", "edits", "resampling"),
        help="to see what that part adds",
    )
    hosts = parser.add_argument_group("lived-in and mending")
    hosts.add_argument(
        "--cases", type=Path, nargs=1, help="a file of cases, in place of the tests'"
    )
    hosts.add_argument("--case", action="append", help="run only this one; repeatable")
    return parser.parse_args()


def main():
    given = arguments()
    chosen = given.only or CONTENDERS
    if os.geteuid():
        sys.exit("The bench needs root, because it resets the embedded lab.")
    state = Path(tempfile.mkdtemp(prefix="gemma-forge-bench-"))
    print(f"Records and scans go to {state}.", file=sys.stderr)
    lab = VirtualLab() if given.vm else Lab(lived_in=False)
    lab.profile_name = lab.own_settings["FORGE_PROFILE"] = given.profile
    if given.site:
        lab.own_settings["FORGE_SITE"] = str(given.site.resolve())
    if given.benchmark:
        lab.own_settings["FORGE_BENCHMARK"] = str(given.benchmark.resolve())
    if "own-fixes" in chosen or not given.only:
        findings = [rule for rule, result in lab.scan().items() if result == "fail"]
        print(f"The pristine lab has {len(findings)} findings.")
    names = [name for name in chosen if name in CONTENDERS]
    if columns := in_rounds(
        given, state, lambda at: {n: measure(lab, n, at, given) for n in names}
    ):
        print(f"\n{table(columns)}\n")
    for sentence in ratios(columns):
        print(sentence)
    if "twin" in chosen:
        print(f"\n{table(twin.starts(lab, given.rounds))}")
    if "narrow" in chosen:
        print(f"\n{table({'narrow': overhead.narrow(lab, state / 'narrow')})}")
    if {"outage", "agents-outage"}.intersection(chosen):
        print(f"\n{table(in_rounds(given, state, lambda at: outages(lab, at, given)))}")
    if "own-fixes" in chosen:
        if not (rules := given.rule):
            pool = rules_to_draw(lab, state, findings, given)
            print(f"Drawing from {len(pool)} rules.")
            rules = agents.draw(pool, given.seed, given.rules)[:: given.every]
        found = agents.own_fixes(lab, state / "own", rules, given.tries, given.without)
        print(f"\n{table({'own-fixes': found})}")
    if "lived-in" in chosen:
        hosts = cases.load(given.cases or cases.WITH_LOCAL_SETTINGS, given.case)
        print(f"\n{table({'lived-in': agents.lived_in(lab, state, hosts)})}")
    if "mending" in chosen:
        found = mending.measure(lab, state, cases.load(given.cases or cases.WITH_WORK, given.case))
        print(f"\n{table({'mending': found})}")


if __name__ == "__main__":
    main()
