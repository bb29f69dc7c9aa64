"""What the site file means for each rule: what it wants, its fixes, and the key that it lacks."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gemma_forge.protocol.rule_spec import ExpectedSetting
from gemma_forge.scap.content.benchmark import is_disas, stig_id_of
from gemma_forge.scap.content.rules import Rule
from gemma_forge.site import keys, validators
from gemma_forge.site.site_file import Site

# Values that stand in for the site's. A public time server that is already in use may be meant.
_MADE_UP = re.compile(r"(?i)change_?me|\blogcollector\b|\bexample\.(com|org|net)\b|\bmy_?\w+server")
_PUBLIC = re.compile(r"\.ntp\.(mil|org)\b")
_LOG_PLACEHOLDER = "logcollector"
_LONGEST_POLL = "16"
# For when the vendor's fix is missing or has failed.
_FALLBACK_FIXES = {
    "use_pam_wheel_for_su": "pam_wheel.sh",
    "sysctl_user_max_user_namespaces_no_remediation": "user_namespaces.sh",
    "file_sshd_50_redhat_exists": "sshd_includes.sh",
    "sshd_include_crypto_policy": "sshd_includes.sh",
}
_SSH_ALGORITHMS = re.compile(r"harden_sshd_(cipher|mac)s_openssh(server)?_conf_crypto_policy")


def key_of(rule_id: str) -> str | None:
    return next((name for name, key in keys.by_name().items() if rule_id in key.rules), None)


def _key_that_sets(value: str) -> str:
    setting = (name for name, key in keys.by_name().items() if value in key.values)
    return next(setting, f"values.{value}")


def _is_given(site: Site, value: str) -> bool:
    return value.lower() in site.values or _key_that_sets(value) in site.facts


def placeholder_key(site: Site, rule: Rule) -> str | None:
    """The key without which the rule's vendor fix would write a value that nobody has chosen."""
    for name, value in {**rule.values, **rule.assigned}.items():
        if (_MADE_UP.search(value) or _PUBLIC.search(value)) and not _is_given(site, name):
            return _key_that_sets(name)
    return None


def missing_key(site: Site, rule: Rule) -> str | None:
    key = key_of(rule.id)
    is_chosen = key and (
        key in site.facts or any(v in rule.assigned for v in keys.by_name()[key].values)
    )
    return placeholder_key(site, rule) or (None if is_chosen else key)


def with_site(site: Site, rule: Rule) -> Rule:
    demand, key = rule.demand, key_of(rule.id)
    inputs = {name: value for name, value in rule.assigned.items() if _is_given(site, name)}
    is_decided = key in site.facts and key and keys.by_name()[key].script
    if key and is_decided:
        inputs = {key: site.shown_facts[key]}
    compared = (
        v for name, v in rule.values.items() if _MADE_UP.search(v) and not _is_given(site, name)
    )
    demand = replace(
        demand,
        wanted=(*demand.wanted, *_wanted(site, rule.id)),
        inputs=tuple(inputs.items()),
        placeholder=next(compared, None),
        decided=keys.by_name()[key].decides if key and is_decided else (),
        host_names=site.host_names,
    )
    needs_reboot = bool(key and is_decided and keys.by_name()[key].needs_reboot)
    return replace(rule, demand=demand, fix_needs_reboot=rule.fix_needs_reboot or needs_reboot)


def _wanted(site: Site, rule_id: str) -> Iterator[ExpectedSetting]:
    def required(program: str, name: str) -> ExpectedSetting:
        return ExpectedSetting(
            program, name, "", name, ((("pattern match", ""),),), is_required=True
        )

    key = key_of(rule_id)
    given = site.facts.get(key or "", ())
    if key == "log_server":
        hosts = [validators.split_server(server)[0] for server in given]
        yield from (required("rsyslog", f"forwarding to {host}") for host in hosts)
        if _LOG_PLACEHOLDER not in hosts:
            yield ExpectedSetting(
                "rsyslog", f"forwarding to {_LOG_PLACEHOLDER}", None, _LOG_PLACEHOLDER
            )
    elif key == "time_servers":
        yield from (required("chronyd", f"source {server}") for server in given)
    elif key == "name_servers":
        yield from (required("the resolver", f"nameserver {address}") for address in given)


def built_in_fix(site: Site, rule_id: str, maxpoll: str | None) -> str | None:
    """The values stand at its top. `spellings` has let no quote into them."""
    key = key_of(rule_id)
    if not (key and key in site.facts and (script := keys.by_name()[key].script)):
        return None
    values = {key: site.shown_facts[key]}
    if key == "time_servers":
        values["maxpoll"] = maxpoll if maxpoll and maxpoll.isdigit() else _LONGEST_POLL
    if key == "name_servers":
        names = (name for name in site.host_names if re.fullmatch(r"[\w.-]*[a-z]", name, re.ASCII))
        values["known_names"] = " ".join(names)
    return "".join(f"{name}='{value}'\n" for name, value in values.items()) + keys.built_in(script)


def fallback_fix(rule: Rule) -> str | None:
    if is_disas(rule.id):
        return keys.benchmark_fix(stig_id_of(rule.id))
    approved = "".join(rule.values.values())
    if (found := _SSH_ALGORITHMS.fullmatch(rule.id)) and re.fullmatch(r"[\w@.,-]+", approved):
        setting = f"{found[1]}@openssh-{found[2] or 'client'}"
        return f"setting='{setting}'\napproved='{approved}'\n{keys.built_in('ssh_algorithms.sh')}"
    return keys.built_in(_FALLBACK_FIXES[rule.id]) if rule.id in _FALLBACK_FIXES else None
