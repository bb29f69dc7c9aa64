#!/bin/bash
# The content allows the accounts whose shell is one command. DISA's check wants nologin for all.
set -euo pipefail

awk -F: '$3 < 1000 && $7 ~ /^(\/usr)?\/s?bin\/(sync|shutdown|halt|false)$/ { print $1 }' /etc/passwd |
    xargs --no-run-if-empty -n1 usermod --shell /sbin/nologin
