#!/bin/bash
# Forwards all logs to the site's server. The site's other forwardings stay.
set -euo pipefail
: "${log_server:?}"
own=/etc/rsyslog.d/zz-site-forward.conf # last, so that the TLS directives come before it
rpm --quiet -q rsyslog || dnf install -y rsyslog

mapfile -t files < <(grep -lsE '^\*\.\*\s+@@?logcollector\b' /etc/rsyslog.conf /etc/rsyslog.d/*.conf)
((${#files[@]} == 0)) || sed -i --follow-symlinks -E \
    '/^\*\.\*\s+@@?logcollector\s*$/d; /^# Per CCE.*@@logcollector /d' "${files[@]}"

# With a queue, a server that is down holds up no local log.
install -D -m 644 /dev/stdin $own <<END
# Written by gemma-forge, from log_server in the site file.
\$ActionQueueType LinkedList
\$ActionResumeRetryCount -1
*.* @@$log_server
END
systemctl try-restart rsyslog.service
