"""Make a twin of the host, and exercise the host's workloads on it.

docs/reference/twin.md has the design. Three processes take part, each of them a copy of the helper:

- The helper starts and stops the keeper, and passes requests on to it (`launcher`).
- The *keeper* is a systemd service with its own mounts and network (`keeper`). It builds the twin's
  files (`layers`, `stand_ins`) and `network`, boots it (`container`), and holds it to its `limits`.
  `exercise` takes the twin through its workloads.
- The *resident* is a service inside the twin (`resident`). It finds and runs the `workloads`, and
  answers the helper's ordinary requests about the twin.

Begin with `keeper`.
"""
