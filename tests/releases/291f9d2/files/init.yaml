# The site's own facts for forgelab. Name this file in FORGE_SITE.
# Nothing is decided yet. Where a setting applies, take its # away and put your value in.
# Paths count from this file.
format: 1

# Any value of the content. These are the profile's, each with a rule that uses it.
#values:

# A folder of <rule id>.sh, which are tried before the vendor's fixes.
#fixes: fixes

# Requirements that no scanner decides. The checklist shows what the host prints for each. A
# status is not_a_finding, not_applicable or open.
#answers:
#  - stig_id: RHEL-09-211015  # Security patches are up to date
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-211035  # The entropy gatherer runs, unless FIPS mode is on
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-213085  # No core dump backtraces
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-213090  # Core dumps are not stored
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-213095  # No core dumps for any user
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-213100  # systemd-coredump is masked
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-214030  # System files have their vendor's hashes. Run `rpm -Va --noconfig`, which takes minutes.
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-215030  # ypserv is not installed
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-215065  # quagga is not installed
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-231190  # Disks are encrypted
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-251020  # The firewall denies all that is not allowed
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-252045  # No IP tunnel is unauthorized
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-411040  # Temporary accounts expire within 72 hours
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-411055  # Users' search paths hold only their own and the system's folders
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-431020  # The folder of faillock's tallies has the SELinux type faillog_t
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-653030  # The audit log has room for a week
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
#  - stig_id: RHEL-09-654270  # Logon UIDs cannot be changed
#    status:
#    comment:
#    reviewer:
#    expires: 2027-12-31
