"""Count a host as its inspector does: by requirement and category. Every output asks this package.

Begin with `assessment`, which groups a host's rules by requirement. `statuses` turns their results
into one status, and `reviews` adds what people have decided, of which `review_notes` keeps a part
from one export to the next. `tally` then counts, and `open_requirements` says what each open one
waits for. `comments` writes for an assessor, between the marks of `marks`.
"""
