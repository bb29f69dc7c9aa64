"""Talk to model servers, and offer them to ADK as a model. Nothing here knows of the STIG.

Begin with `vllm_llm`, the adapter. One request passes through these modules:

- `chat_format` turns ADK's request into chat messages and tools.
- `server` finds out which kind of server this is, and builds the request for it.
- `asking` sends it through `endpoint`, and asks again if the reply cannot be used.
- `completion` is the shape of the answer, and `raw_text` gets the text that the model wrote.
- `raw_reading`, `recovery` and `gemma4` find the calls, and `arguments` checks them.
- `reply` decides which calls may run.

`embedded/` runs llama.cpp when no server is named. `probing/` is the `probe` command.
"""
