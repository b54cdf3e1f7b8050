"""Tell webhooks and Prefect's notification blocks of failed runs and new versions.

A webhook's address is a secret. It stays in the process of the command, and out of all it prints.
"""

import logging
import os
import re
import socket
import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.base.terminal import printable
from shardmill.workspace.git import git

VARIABLE = "SHARDMILL_NOTIFY"

_WEBHOOK = re.compile(r"https?://[^/?#]+.*", re.IGNORECASE)
_BLOCK = re.compile(r"[a-z0-9-]+/[a-z0-9-]+")
_SECONDS = 10
_MOST_IN_CHAT = 1700
"""Characters of a body. Discord takes 2,000 in all."""


class Notifier:
    """Sends each message once to each target. A target that fails is reported, and no more."""

    def __init__(self, root: Path, blocks: Sequence[str], events: Collection[str]) -> None:
        if not all(map(_BLOCK.fullmatch, blocks)):
            raise ShardmillError(
                "--notify takes a Prefect block, as in slack-webhook/team. Others can read a "
                f"command line, so put a webhook's address in the variable {VARIABLE}."
            )
        # Taken out, so that no stage, step of the user's, git hook or server inherits it.
        targets = dict.fromkeys([*os.environ.pop(VARIABLE, "").split(), *blocks])
        self._root, self._events = root, events
        self._webhooks = list(filter(_WEBHOOK.fullmatch, targets))
        self._blocks: dict[str, Any] = dict.fromkeys(filter(_BLOCK.fullmatch, targets))
        if len(self._webhooks) + len(self._blocks) < len(targets):
            raise ShardmillError(
                f"{VARIABLE} takes addresses that start with https:// or http://, and Prefect "
                "blocks such as slack-webhook/team, parted by spaces. It holds something else."
            )

    def __bool__(self) -> bool:
        return bool(self._webhooks or self._blocks)

    def load_blocks(self, required: bool) -> None:
        """Fetch the blocks while there is a server, to tell of a wrong name before it matters."""
        for name in self._blocks:
            try:
                self._blocks[name] = _load(name)
            except ShardmillError as error:
                if required:
                    raise
                _warn(str(error))

    @contextmanager
    def failures(self, what: str) -> Iterator[None]:
        """Tell of any end of the block but a good one and Ctrl-C, which its user knows of."""
        try:
            yield
        except (ShardmillError, OSError) as error:
            self.failed(what, str(error))
            raise
        except Exception as error:
            self.failed(what, f"{type(error).__name__}: {error}")
            raise
        except SystemExit as error:
            if error.code:
                self.failed(what, f"It was stopped, with status {error.code}.")
            raise

    def failed(self, what: str, reason: str) -> None:
        self._send("failure", what, reason)

    def finished(self, told: str) -> None:
        """Tell of the version that a run's last words name, if they name a new one."""
        if self and (found := re.search(r"(?:^| )Published (\S+)\.$", told)):
            changes = "--format=%(contents:body)"
            try:
                told = git(self._root, "tag", "--list", changes, found[1]).strip() or told
            except (ShardmillError, OSError) as error:
                _warn(f"The message of {found[1]} cannot be read: {error}")
            self._send("version", f"published {found[1]}", told)

    def _send(self, event: str, what: str, body: str) -> None:
        if not self or event not in self._events:
            return
        subject = printable(f"shardmill: {what} in {self._root} on {socket.gethostname()}")
        body = "\n".join(map(printable, public(body).splitlines()))
        for number, address in enumerate(self._webhooks, 1):
            with _attempt(f"webhook {number} of {VARIABLE}"):
                text = f"{_inert(subject)}\n{_quoted(body)}"
                _post(address, {"text": text, "event": event, "subject": subject, "body": body})
        for name, block in self._blocks.items():
            with _attempt(f"the block {name}"):
                if block is None:
                    from shardmill.flows.server import connected

                    with connected(self._root):  # It would quote the block's own errors.
                        block = _load(name)
                with block.raise_on_failure():
                    block.notify(_quoted(body), _inert(subject))


def _post(address: str, message: dict[str, str]) -> None:
    import httpx

    with httpx.stream("POST", address, json=message, timeout=_SECONDS) as response:
        response.raise_for_status()


def _load(name: str) -> Any:
    from prefect.blocks.abstract import NotificationBlock
    from prefect.blocks.core import Block

    try:
        block = Block.load(name)
    except Exception:  # Its words could hold the block's secrets.
        block = None
    if not isinstance(block, NotificationBlock):
        raise ShardmillError(
            f"Prefect has no notification block {name} that can be loaded. `prefect block ls` "
            "lists the blocks."
        )
    return block


@contextmanager
def _attempt(target: str) -> Iterator[None]:
    """Libraries name the address in their errors and logs, so neither is passed on."""
    thread = threading.get_ident()

    def of_others(record: logging.LogRecord) -> bool:
        return record.thread != thread

    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("httpx", "apprise", "urllib3.connectionpool")):
            logger.addFilter(of_others)
            stack.callback(logger.removeFilter, of_others)
        try:
            yield
        except ShardmillError as error:
            _warn(f"No message went to {target}. {error}")
        except Exception as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = f"it answered {status}" if status else type(error).__name__
            _warn(f"No message went to {target}: {cause}.")


def _warn(text: str) -> None:
    print(public(f"Warning: {text}"), file=sys.stderr, flush=True)


def _quoted(body: str) -> str:
    """The start and the end of a body as a block of code, in which chats show markup as it is."""
    if len(body) > _MOST_IN_CHAT:
        body = f"{body[: _MOST_IN_CHAT // 2]}\n…\n{body[-_MOST_IN_CHAT // 2 :]}"
    return f"```\n{_inert(body)}\n```"


def _inert(text: str) -> str:
    """Text with nothing that is a mention, a tag or the end of a code block to a chat or a mail."""
    text = re.sub(r"<(?=[\w!@#/?])", "‹", text).replace("```", "'''")
    return re.sub(r"(?<!\w)@(?=\w)|@(?=(?:everyone|here)\b)", "＠", text)
