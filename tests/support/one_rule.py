"""One rule, and the ways of fixing it that many lab tests share."""

from tests.support.cli import start

RULE = "sshd_disable_root_login"
SOUND_FIX = "echo 'PermitRootLogin no' > /etc/ssh/sshd_config.d/00-root.conf"
HARMFUL_FIX = f"{SOUND_FIX}; systemctl stop nginx"


def remediate(lab, server, *options, **settings):
    tailoring = lab.tailoring(RULE, "file_permissions_etc_passwd")
    return start(
        "remediate", "--json", *options, llm_base_url=server.url, tailoring=tailoring, **settings
    )
