"""What people read about a run or a fleet. All of it comes from the record, none from a host.

Begin with `report_page`, the HTML report of one host. Its parts are `host_health`, `rehearsal`,
`rule_table` with each rule's `next_step`, `requirement_list`, `change_list`, `findings_plot` and
`overview`. `conversation` arranges a run's events for the report and for `transcript`. `fleet` is
the status of all hosts. `templating` renders the pages in `templates/`.
"""
