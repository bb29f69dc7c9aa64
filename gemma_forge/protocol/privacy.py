"""Which of the host's files and lines may be shown. Both sides apply these rules.

There are two levels. A file whose path matches `SECRET_PATH` is never read. A *private* file is one
that not everyone on the host may read. No pattern finds every secret in such a file, so its lines
are recorded and shown only where a fix changed them or a rule is about them.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from gemma_forge.protocol.conventions import STORE
from gemma_forge.protocol.rule_spec import first_name_in, words_in

_COPY = r"([.~_-][^/]*)?$"  # also .env.production, site.key.old and .netrc~
SECRET_PATH = re.compile(
    rf"^(/dev/|/proc/(?!sys/|cmdline$|modules$|\d+/mounts$)|{STORE}|/var/backups/)"
    r"|/(g?shadow|opasswd)[^/]*$|/ssh_host_[^/]*_key$|/id_[^/]*(?<!\.pub)$|/private/."
    r"|/\.(gnupg|aws|kube|docker)/|history$|/(\.?env|\.?env\.d|\.?secrets|credstore)/."
    rf"|(?i:(/|\.)env(rc|vars)?{_COPY}|-env$|/\.flaskenv$)"
    rf"|/\.(pgpass|netrc|my\.cnf|git-credentials|htpasswd|npmrc|pypirc|s3cfg|vault-token){_COPY}"
    r"|\.(keys?|keytab|p12|pfx|jks|secrets|tfvars)(~|\.(bak|old|orig|rpmsave))?$"
    r"|/(password|token)(\.\w+)?$|[/._-](credentials?|secrets?)(\.\w+)*~?$"
)
# Files of cron and at jobs. The STIG restricts them, so they count as private before its fixes too.
JOBS = re.compile(
    r"/etc/((ana)?crontab|cron\.(d|hourly|daily|weekly|monthly)/)|/var/spool/(cron|at)/"
)

# What a reader is told in place of a secret file, about a private file, and in place of its line.
NOT_SHOWN = "Not shown: this file may hold secrets."
PRIVATE = "(Not everyone may read this file, so only the lines of your rules are shown.)"
WITHHELD = "[a line of a private file]"
HIDDEN_WORD = "[hidden]"  # in a private line that is shown all the same

_FOLDERS = re.compile(r"/[\w./-]*/")
# Names that stand inside a line: PAM's modules, and sudo's tags and options.
_INNER_NAME = re.compile(r"\bpam_\w+\.so|\b(?:NO)?PASSWD(?=\s*:)|\b(?:TYPE|ROLE)(?==)")
_AUDIT_RULE = re.compile(r"-[a-zA-Z]\s|--\w")


def is_listed_as_private(path: str, access: str) -> bool:
    """Tell whether a recorded file is private. `access` begins with its mode, as in `ls -l`."""
    is_file = re.match(r"-[-rwxsStT]{9}", access)
    is_readable_by_all = re.match("....r..r", access)
    return bool((is_file and not is_readable_by_all) or JOBS.match(path))


def is_about(path: str, line: str, words: Collection[str]) -> bool:
    """Tell whether a rule with these words is about the line, so that the line may be shown.

    The line must set something whose name is one of the words. Containing one is not enough: most
    jobs and most rules contain `root`. A job's line has no name, and any of its words may be a
    password, so the rule must have them all.
    """
    line = line.strip()
    if line.startswith("#"):
        return False
    if JOBS.match(path):
        own = [word for word in words_in(_FOLDERS.sub(" ", line)) if not _is_flag_or_time(word)]
        return bool(own) and all(word in words for word in own)
    if _AUDIT_RULE.match(line):
        names = words_in(line)
    else:
        names = _INNER_NAME.findall(line) or [first_name_in(line)]
    return any(name.lower() in words for name in names if name)


def _is_flag_or_time(word: str) -> bool:
    """Tell whether a word of a job is a flag's letter or a part of its schedule."""
    return len(word) == 1 or bool(re.fullmatch(r"\d\d?(-\d\d?)?", word))
