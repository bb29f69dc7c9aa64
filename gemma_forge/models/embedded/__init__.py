"""The llama.cpp server that runs when no model server is named.

Begin with `server`, which starts it. `build` compiles the program, and `weights` gets the model
with the help of `hub`, `download` and `smollm3`.
"""
