from gemma_forge.protocol.messages.inspection import FoundLine

__all__ = ["FoundLine"]
