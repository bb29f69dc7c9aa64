"""Every reply passes one redaction, and a text escapes it only if its declaration says so."""

import dataclasses
from collections.abc import Mapping

import pytest

from gemma_forge import text
from gemma_forge.protocol import codec
from gemma_forge.protocol.frames import AnswerFrame
from gemma_forge.protocol.link import ConnectionLostError, HelperError, Request
from gemma_forge.protocol.messages.changes import ChangeMetadata, KeptFix
from gemma_forge.protocol.messages.inspection import FoundLine, RuleLines, Search
from gemma_forge.protocol.messages.session import ReadCapacity
from gemma_forge.protocol.messages.undo import Kept, ListKept
from gemma_forge.remote import redaction
from gemma_forge.remote.ssh import Account
from gemma_forge.remote.ssh_link import SshLink
from gemma_forge.settings import load_settings
from tests.protocol import samples

PASSWORD = "hunter2"
HOSTILE = f"{PASSWORD}\x1b"

# By request, the texts of its reply that quote the host's files or programs.
REDACTED = {
    "RunCommands": ["stdout", "stderr"],
    "RunFix": [
        *("stdout", "stderr", "changed_files.old.text", "changed_files.new.text"),
        *("side_effects.text", "side_effects.where"),
    ],
    "ReadChangedFiles": ["old.text", "new.text"],
    "CheckEnforcement": ["reason"],
    "ReadRuleLines": ["lines"],
    "Inspect": ["output", "file.lines", "reachable"],
    "Search": ["path", "text"],
    "PredictFaults": ["faults.description", "faults.quote"],
    "FindUses": [""],
    "GuardBoot": [""],
    "WhyNoBootGuard": [""],
}
# Names that are shown to a person, and must stay usable.
ESCAPED = {
    "ReadSiteFacts": ["accounts", "name_servers", "log_servers", "root_mail", "listeners"],
    "ListUnpackagedFiles": [""],
    "ListNotices": ["path", "copy"],
}


class Answering:
    """A channel on which the helper always gives the same answer."""

    def __init__(self, **answer):
        self._answer = AnswerFrame(1, **answer)

    async def exchange(self, *_):
        return self._answer


async def ask(request, **answer):
    account = Account(load_settings(target="web1"))
    account._password = PASSWORD
    link = SshLink(account)
    link._channel = Answering(**answer)
    return await link.ask(request)


async def received(request, reply):
    return await ask(request, reply=codec.encode(request.reply_type(), reply))


def texts_in(value, place=""):
    """Yield each text with the dotted names of the fields that lead to it."""
    if isinstance(value, str):
        yield place, value
    elif dataclasses.is_dataclass(value):
        for name, own in vars(value).items():
            yield from texts_in(own, f"{place}.{name}".lstrip("."))
    elif isinstance(value, Mapping | tuple | list):
        for own in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(own, place)


async def hostile_reply(name):
    [kind] = [kind for kind in samples.request_types() if kind.__name__ == name]
    reply = await received(samples.sample(kind, ""), samples.sample(kind.reply_type(), HOSTILE))
    return dict(texts_in(reply))


@pytest.mark.parametrize("name", REDACTED)
async def test_what_quotes_the_host_arrives_without_secrets_or_control_characters(name):
    texts = await hostile_reply(name)
    assert {texts[place] for place in REDACTED[name]} == {rf"{text.SECRET}\x1b"}


@pytest.mark.parametrize("name", ESCAPED)
async def test_a_name_is_escaped_and_otherwise_left_whole(name):
    texts = await hostile_reply(name)
    assert {texts[place] for place in ESCAPED[name]} == {rf"{PASSWORD}\x1b"}


@dataclasses.dataclass(frozen=True)
class NewRequest(Request[dict[str, list[str]]]):
    pass


async def test_a_new_text_is_redacted_without_being_declared():
    assert await received(NewRequest(), {PASSWORD: [PASSWORD]}) == {text.SECRET: [text.SECRET]}


async def test_a_kept_script_and_its_paths_arrive_as_they_were_stored():
    label = ChangeMetadata(HOSTILE, HOSTILE, (KeptFix(1, (HOSTILE,), f"PASSWORD={HOSTILE}"),))
    kept = (Kept(HOSTILE, label, frozenset(["/etc/caf\udce9", HOSTILE])),)
    assert await received(ListKept(), kept) == kept


def test_a_secret_that_spans_several_lines_of_a_file_is_found():
    key = ("-----BEGIN RSA PRIVATE KEY-----", "short", "-----END RSA PRIVATE KEY-----")
    assert redaction.redacted(RuleLines("", ("a", *key))).lines == ("a", text.SECRET)


async def test_a_search_cannot_confirm_a_guess_at_a_secret():
    lines = (FoundLine("/a", 1, f"pass {PASSWORD}"), FoundLine("/a", 2, "Hunting"))
    assert await received(Search("/a", "hunt"), lines) == lines[1:]


async def test_the_helpers_error_is_redacted_too():
    with pytest.raises(HelperError) as raised:
        await ask(ReadCapacity(), error=f"{PASSWORD} is wrong")
    assert raised.value.cause == f"On web1: {text.SECRET} is wrong."


async def test_a_reply_of_the_wrong_shape_is_an_error_with_a_cause():
    with pytest.raises(HelperError, match="the reply to ReadCapacity cannot be read"):
        await ask(ReadCapacity(), reply=[])


async def test_a_link_that_is_not_open_has_lost_its_connection():
    with pytest.raises(ConnectionLostError):
        await SshLink(Account(load_settings(target="web1"))).ask(ReadCapacity())
