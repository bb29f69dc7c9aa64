"""Check the site file against the content and the host, and note what waits for it."""

import re
from collections.abc import Collection, Iterable

from gemma_forge.errors import UsageError
from gemma_forge.protocol.messages.inspection import FindUnreachable, ReadSiteFacts
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.store import Record
from gemma_forge.remediation.change.approval import objection
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remote.host import Host
from gemma_forge.scap.content.names import suggestion
from gemma_forge.site import rules
from gemma_forge.site.site_file import Site

_NTP_PORT = 123
_ACCOUNTS = "allowed_accounts"


def check_own_fixes(site: Site, rule_ids: Collection[str]) -> None:
    """Raise UsageError if a script of the site's is named after no rule, or may not run."""
    known = {rule_id.lower() for rule_id in rule_ids}
    for rule_id, fix in site.fixes.items():
        if rule_id not in known:
            raise UsageError(f"{fix.path} is named after no rule.", suggestion(rule_id, rule_ids))
        if why := objection(fix.script):
            raise UsageError(f"{fix.path} cannot be used.", why)


def obstacles(site: Site, tasks: Iterable[Task]) -> events.ObstaclesFound:
    """Find the rules that need a key which the site file lacks."""
    wants_key, blocked = {}, {}
    for rule in (task.rule for task in tasks if task.rule.id.lower() not in site.fixes):
        if key := rules.missing_key(site, rule):
            wants_key[rule.id] = key
        if key and rules.placeholder_key(site, rule):
            blocked[rule.id] = f"needs `{key}` in the site file, or it would write a placeholder"
        elif rules.lacks_log_ca(site, rule.id):
            blocked[rule.id] = f"needs `{key}` in the site file, or TLS would stop all forwarding"
    return events.ObstaclesFound(blocked=blocked, wants_key=wants_key)


async def note_unlisted_accounts(tasks: Iterable[Task], host: Host, record: Record) -> None:
    """Record the accounts that the site file does not allow, for a person to deal with.

    This runs after each full scan, since a package may have added an account.
    """
    for task in tasks:
        is_decided = _ACCOUNTS in record.state.site.facts
        if is_decided and task.is_open and rules.key_of(task.rule.id) == _ACCOUNTS:
            allowed = re.compile("|".join(["^root$", *task.rule.values.values()]))
            accounts = (await host.ask(ReadSiteFacts())).accounts
            others = [name for name in accounts if not allowed.search(name)]
            lacked = some(others, 20)
            why = f"needs a person: `{_ACCOUNTS}` lacks {lacked}, and no account is ever deleted"
            record.add(events.ObstaclesFound(needs_person={task.rule.id: why}))


async def warn_of_unreachable(site: Site, host: Host, record: Record) -> None:
    """Warn of each log or time server of the site file that the host cannot reach."""
    logs = rules.log_destination(site)
    asked = {
        "log_server": [(*logs, "tcp")] if logs else [],
        "time_servers": [(name, _NTP_PORT, "ntp") for name in site.facts.get("time_servers", ())],
    }
    for key, servers in asked.items():
        if servers and (faults := await host.ask(FindUnreachable(servers))):
            noun = "log server" if key == "log_server" else "time server"
            record.warn(
                f"the host cannot reach the {noun} {some(faults, 4)}. "
                f"Check `{key}` in the site file."
            )
