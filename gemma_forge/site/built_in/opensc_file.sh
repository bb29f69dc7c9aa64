#!/bin/bash
# DISA's check reads /etc/opensc.conf. Some builds of OpenSC keep that file under another name.
set -euo pipefail

for own in "/etc/opensc-$(uname -m).conf" /etc/opensc/opensc.conf; do
    if [[ -f $own && ! -e /etc/opensc.conf ]]; then ln -s "$own" /etc/opensc.conf; fi
done
