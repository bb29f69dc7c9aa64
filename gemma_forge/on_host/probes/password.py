"""Ask PAM whether sudo would accept an account's password, on a host where sudo asks for none."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_void_p

from gemma_forge.on_host.system.files import LIBC

_PROMPT_WITHOUT_ECHO = 1  # security/_pam_types.h
_CONVERSATION_ERROR = 19


class _Message(ctypes.Structure):
    _fields_ = (("style", c_int), ("text", c_char_p))


class _Response(ctypes.Structure):
    _fields_ = (("text", c_void_p), ("unused", c_int))


_Converse = ctypes.CFUNCTYPE(c_int, c_int, POINTER(POINTER(_Message)), POINTER(c_void_p), c_void_p)


class _Conversation(ctypes.Structure):
    _fields_ = (("converse", _Converse), ("data", c_void_p))


def is_accepted(account: str, password: str) -> bool:
    """Tell whether PAM's stack for sudo asks for the password and accepts it.

    The password is offered only once. A stack that lets the account in without asking proves
    nothing, and so counts as a no.
    """
    asked = []
    calloc = ctypes.CFUNCTYPE(c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("calloc", LIBC))
    strdup = ctypes.CFUNCTYPE(c_void_p, c_char_p)(("strdup", LIBC))

    def converse(count: int, messages: ctypes.Array, replies: ctypes.Array, _: int) -> int:  # type: ignore[type-arg]
        prompts = [n for n in range(count) if messages[n].contents.style == _PROMPT_WITHOUT_ECHO]
        asked.extend(prompts)
        if prompts and len(asked) > 1:
            return _CONVERSATION_ERROR
        replies[0] = calloc(count, ctypes.sizeof(_Response))  # PAM frees it
        for number in prompts:
            ctypes.cast(replies[0], POINTER(_Response))[number].text = strdup(password.encode())
        return 0

    pam, handle = ctypes.CDLL("libpam.so.0"), c_void_p()
    conversation = _Conversation(_Converse(converse), None)
    if pam.pam_start(b"sudo", account.encode(), ctypes.byref(conversation), ctypes.byref(handle)):
        return False
    status = pam.pam_authenticate(handle, 0) or pam.pam_acct_mgmt(handle, 0)
    pam.pam_end(handle, status)
    return not status and bool(asked)
