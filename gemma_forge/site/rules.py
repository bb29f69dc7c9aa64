"""Work out what the site file means for a rule: its settings, its fix, or the key it lacks."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from gemma_forge.errors import UsageError
from gemma_forge.protocol import script_inputs
from gemma_forge.protocol.rule_spec import ExpectedSetting
from gemma_forge.scap.content.names import suggestion
from gemma_forge.scap.content.origin import RuleOrigin, stig_id_of
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.scanning.results import short_id
from gemma_forge.site import built_in_fixes, keys, log_tls, validators
from gemma_forge.site.site_file import Site

# The content's placeholders for values that only the site knows. A public time server is no
# mere placeholder: a host that already uses one may be meant to.
_MADE_UP = re.compile(r"(?i)change_?me|\blogcollector\b|\bexample\.(com|org|net)\b|\bmy_?\w+server")
_PUBLIC = re.compile(r"\.ntp\.(mil|org)\b")
_LOG_PLACEHOLDER = "logcollector"
_SYSLOG_PORT, _SYSLOG_TLS_PORT = 514, 6514
_LONGEST_POLL = "16"
_TIMEOUT = "var_accounts_tmout"
# Our scripts for rules whose vendor fix is missing or has failed.
_FALLBACK_FIXES = {
    "use_pam_wheel_for_su": "pam_wheel.sh",
    "sysctl_user_max_user_namespaces_no_remediation": "user_namespaces.sh",
    "sudo_remove_nopasswd": "sudo_passwords.sh",
    "file_sshd_50_redhat_exists": "sshd_includes.sh",
    "sshd_include_crypto_policy": "sshd_includes.sh",
}
_SSH_ALGORITHMS = re.compile(r"harden_sshd_(cipher|mac)s_openssh(server)?_conf_crypto_policy")


def key_of(rule_id: str) -> str | None:
    """Return the key of the site file that decides this rule, if there is one."""
    return next((name for name, key in keys.by_name().items() if rule_id in key.rules), None)


def _key_of_fix(site: Site, rule_id: str) -> str | None:
    """Return the key whose built-in fix is for this rule, if the site file has set that key.

    With a CA, one script sets up both the forwarding and its encryption. Neither delivers alone.
    """
    key = key_of(rule_id)
    if key == log_tls.SERVER and log_tls.CA in site.facts:
        return log_tls.CA
    return key if key and key in site.facts and keys.by_name()[key].script else None


def _inputs_of_fix(site: Site, key: str) -> dict[str, str]:
    """Return the facts from which a key's built-in fix is made. A change of one reopens it."""
    names = [key]
    if key == log_tls.CA:
        names += [log_tls.SERVER, log_tls.PEER, log_tls.CERTIFICATE]
    return {name: site.shown_facts.get(name, "unset") for name in names}


def log_destination(site: Site) -> tuple[str, int] | None:
    """Return the host and the port of the site's log server, if it has named one."""
    if log_tls.SERVER not in site.facts:
        return None
    host, port = validators.split_server(site.facts[log_tls.SERVER][0])
    return host, port or (_SYSLOG_TLS_PORT if log_tls.CA in site.facts else _SYSLOG_PORT)


def lacks_log_ca(site: Site, rule_id: str) -> bool:
    """Tell whether the rule would turn TLS on for the site's log server, with no CA to trust."""
    is_of_tls = key_of(rule_id) == log_tls.CA
    return is_of_tls and log_tls.SERVER in site.facts and log_tls.CA not in site.facts


def _key_that_sets(value: str) -> str:
    setting = (name for name, key in keys.by_name().items() if value in key.values)
    return next(setting, f"values.{value}")


def _is_given(site: Site, value: str) -> bool:
    return value.lower() in site.values or _key_that_sets(value) in site.facts


def placeholder_key(site: Site, rule: Rule) -> str | None:
    """Return the key to set so that the vendor fix writes no placeholder, if it would."""
    for name, value in {**rule.values, **rule.assigned}.items():
        if (_MADE_UP.search(value) or _PUBLIC.search(value)) and not _is_given(site, name):
            return _key_that_sets(name)
    return None


def missing_key(site: Site, rule: Rule) -> str | None:
    """Return the key that the site must set before this rule can be fixed, if there is one."""
    key = key_of(rule.id)
    is_chosen = key and (
        key in site.facts or any(v in rule.assigned for v in keys.by_name()[key].values)
    )
    return placeholder_key(site, rule) or (None if is_chosen else key)


def fixed_anyway(site: Site, content: Iterable[Rule]) -> frozenset[str]:
    """Return the ids of the rules that `fix_anyway` names. An unknown name raises UsageError."""
    names = [(name, rule.id) for rule in content for name in (rule.id, *rule.other_names)]
    found: set[str] = set()
    for written in site.fix_anyway:
        wanted = short_id(written.lower())
        named = {rule_id for name, rule_id in names if name.lower() == wanted}
        if not named:
            raise UsageError(
                f"{site.places['fix_anyway']}: {written!r} in `fix_anyway` names no rule or "
                "STIG ID.",
                suggestion(wanted, (name for name, _ in names)),
            )
        found |= named
    return frozenset(found)


def with_site(site: Site, rule: Rule) -> Rule:
    """Return the rule with the site's facts added to what it expects of the host."""
    inputs = {name: value for name, value in rule.assigned.items() if _is_given(site, name)}
    decided_files: tuple[str, ...] = ()
    needs_reboot = rule.fix_needs_reboot
    if name := _key_of_fix(site, rule.id):
        # Our built-in fix takes the place of the vendor's, and the site's facts are its only input.
        key = keys.by_name()[name]
        inputs = _inputs_of_fix(site, name)
        decided_files = key.decides
        needs_reboot = needs_reboot or key.needs_reboot
    placeholders = (
        value
        for value_name, value in rule.values.items()
        if _MADE_UP.search(value) and not _is_given(site, value_name)
    )
    spec = replace(
        rule.spec,
        wanted=(*rule.spec.wanted, *_expected_settings(site, rule.id)),
        inputs=tuple(inputs.items()),
        placeholder=next(placeholders, None),
        decided=decided_files,
        host_names=site.host_names,
    )
    return replace(rule, spec=spec, fix_needs_reboot=needs_reboot)


def _expected_settings(site: Site, rule_id: str) -> Iterator[ExpectedSetting]:
    """Yield the settings that the running programs must have once the site's servers are set."""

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
    """Return our script that applies the site's fact for this rule, if the fact is given.

    The values stand in single quotes at its top. `validators` has let no quote into them.
    """
    key = _key_of_fix(site, rule_id)
    if not (key and (script := keys.by_name()[key].script)):
        return None
    values = _inputs_of_fix(site, key)
    if key == log_tls.CA and (destination := log_destination(site)):
        header = script_inputs.header(_tls_values(site, values, *destination))
        return header + built_in_fixes.script(script) + built_in_fixes.script("log_server.sh")
    if key == "time_servers":
        values["maxpoll"] = maxpoll if maxpoll and maxpoll.isdigit() else _LONGEST_POLL
    if key == "name_servers":
        names = (name for name in site.host_names if re.fullmatch(r"[\w.-]*[a-z]", name, re.ASCII))
        values["known_names"] = " ".join(names)
    return script_inputs.header(values) + built_in_fixes.script(script)


def _tls_values(site: Site, inputs: Mapping[str, str], host: str, port: int) -> dict[str, str]:
    """Return the variables of `log_tls.sh`. It gets the key only if its first line names that."""
    return {
        **({log_tls.KEY: site.shown_facts[log_tls.KEY]} if site.log_tls.key else {}),
        **inputs,
        "destination": f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
        "peer": site.shown_facts.get(log_tls.PEER, host),
        "ca_pem": site.log_tls.ca.strip(),
        "certificate_pem": site.log_tls.certificate.strip(),
    }


def fallback_fix(rule: Rule) -> str | None:
    """Return our script for a rule whose vendor fix is missing or has failed, if we have one."""
    if rule.origin is RuleOrigin.BENCHMARK:
        return built_in_fixes.for_benchmark(stig_id_of(rule.id))
    if rule.id == "accounts_tmout" and (seconds := rule.values.get(_TIMEOUT, "")).isdigit():
        return script_inputs.header({_TIMEOUT: seconds}) + built_in_fixes.script("shell_timeout.sh")
    approved = "".join(rule.values.values())
    if (found := _SSH_ALGORITHMS.fullmatch(rule.id)) and re.fullmatch(r"[\w@.,-]+", approved):
        setting = f"{found[1]}@openssh-{found[2] or 'client'}"
        variables = f"setting='{setting}'\napproved='{approved}'\n"
        return variables + built_in_fixes.script("ssh_algorithms.sh")
    return built_in_fixes.script(_FALLBACK_FIXES[rule.id]) if rule.id in _FALLBACK_FIXES else None
