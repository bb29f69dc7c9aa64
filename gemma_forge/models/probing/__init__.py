"""The `probe` command: find which layer between a model and our tools is at fault.

Begin with `probe`, which sends the requests. `diagnosis` turns what it saw into `faults`.
`gguf_header` reads the chat template from a model file, without a server.
"""
