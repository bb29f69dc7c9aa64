"""A record of many hosts, each hardened once and scanned twice since. No host is real."""

import contextlib
import json
import random
import sqlite3
from datetime import UTC, date, datetime, timedelta

from gemma_forge.protocol.results import Result
from gemma_forge.record import events
from gemma_forge.record.enums import Mode, RunStatus
from gemma_forge.record.events import Recorded, RuleFacts
from gemma_forge.record.replay.replayer import Replayer
from gemma_forge.record.storage import codec, database
from gemma_forge.run import standing
from gemma_forge.scap.products.rhel9.stig_ids import _by_number
from gemma_forge.site.waivers import Waiver


def simulate(state_dir, hosts, name="app{:04}.site.example"):
    """As large as real records: every requirement has a rule, with 1.5 kB of facts."""
    facts = {
        f"rule_{stig_id[-6:]}": RuleFacts(
            f"The setting of {stig_id} must be in place", "medium", (stig_id,), (), "words " * 250
        )
        for stig_id in _by_number().values()
    }
    chance = random.Random(1)
    with contextlib.closing(database.open_for_writing(state_dir)) as record:
        record.execute("BEGIN")
        for number in range(hosts):
            _host(record, number, name.format(number), facts, chance)
        record.execute("COMMIT")


def _host(record: sqlite3.Connection, number, name, facts, chance):
    replayer, rules = Replayer(), list(facts)
    failing = {r for n, r in enumerate(rules[::11]) if chance.random() < 0.95 - n / 50}
    if number % 10 == 9:  # not hardened yet
        failing |= set(chance.sample(rules, 250))
    ends = date.today() + timedelta(chance.randrange(-5, 400))
    waivers = {r: Waiver(r, "The app needs it", "ISSO", ends) for r in sorted(failing)[:1]}
    age = chance.randrange(38)
    for turn, mode in enumerate((Mode.NO_MODEL, Mode.DRIFT, Mode.DRIFT)):
        time = datetime.now(UTC) - timedelta(age + 60 - 30 * turn, chance.randrange(80000))
        run_id = f"{time:%Y%m%d-%H%M%S}-{number:04x}"
        if turn == 2 and number % 12 == 1:
            failing |= set(chance.sample(rules, 3))
        results = {r: Result.FAIL if r in failing else Result.PASS for r in rules}
        told = {"rules": {r: {"outcome": "fixed", "reason": "it works " * 9} for r in rules[:250]}}
        row = (run_id, time.isoformat(), time.isoformat(), mode, RunStatus.COMPLETE, name)
        summary = json.dumps({} if turn else told | {"before": {"fail": 270}})
        record.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, summary))
        happened = [
            events.OptionsGiven(mode=mode, target=name),
            events.HostIdentified(host_id=f"{number:032x}", host_name=name),
            events.Surveyed(rules={} if turn else facts, same_rules=bool(turn), host_name=name),
            events.Scanned(results=results),
            events.WaiversRead(rules=waivers),
        ]
        for event in happened:
            replayer.apply(Recorded(0, run_id, time, event))
        record.executemany(
            "INSERT INTO events (run_id, time, actor, kind, text, data) VALUES (?, ?, ?, ?, '', ?)",
            [
                (
                    run_id,
                    time.isoformat(),
                    event.actor,
                    event.kind,
                    codec.to_json(codec.data_of(event)),
                )
                for event in (*happened, standing.of(replayer.state))
            ],
        )
