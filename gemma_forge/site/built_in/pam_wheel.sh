#!/bin/bash
# The vendor's fix appends its line, where su may never get to it. This one turns on the line that
# the file has as a comment, ahead of the password.
sed -i --follow-symlinks -E 's/^#\s*(auth\s+required\s+pam_wheel\.so\s+use_uid\s*)$/\1/' /etc/pam.d/su
