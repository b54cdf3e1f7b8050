"""Links to web servers and to the Hugging Face Hub."""

import json
import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from html.parser import HTMLParser
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

import httpx

from shardmill.remote import web
from shardmill.remote.faults import Failure
from shardmill.remote.forks import PerProcess
from shardmill.remote.links import IGNORES_RANGES, UNKNOWN, Learnt, Objects, Stored, version

_MOST_DEPTH = 64


class Site:
    """Files below a web address, whose password and query go with each request.

    A first try is obstore's, for its speed. Later ones are httpx's, which heeds `Retry-After`
    and takes answers of unstated length.
    """

    def __init__(
        self, root: str, timeout: float, client: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        self._root, self._headers = urlsplit(root), dict(options.get("headers", {}))
        self._slow = PerProcess(partial(web.client, timeout, options.get("verify", True)))
        signed = httpx.Request("GET", root, headers=self._headers)
        if url := signed.url if signed.url.userinfo else None:
            next(httpx.BasicAuth(url.username, url.password).auth_flow(signed))
        web.sign_in(signed)
        headers = {name: value for name, value in signed.headers.items() if name != "host"}
        bare = str(signed.url.copy_with(userinfo=b""))
        self._fast = Objects("HTTPStore", bare, timeout, {"default_headers": headers, **client})

    def get(self, key: str, start: int, stop: int | None, retry: int) -> tuple[memoryview, str]:
        if not retry:
            return self._fast.get(key, start, stop, retry)
        body, response = _get(self._slow.get(), self._url(key), self._headers, start, stop)
        return body, version(response.headers.get("ETag"))

    def head(self, key: str) -> Stored:
        with web.request(self._slow.get(), "HEAD", self._url(key), self._headers) as response:
            if (size := web.whole_number(response, "Content-Length")) is None:
                raise Failure("the server does not give the file's size.")
            marks = web.validator(response) or ""
            return Stored(key, size, marks and (version(response.headers.get("ETag")) or marks))

    def page(self, folder: str, cursor: str) -> tuple[list[Stored], str]:
        """The links of an index page. The cursor holds the folders that are still to be read."""
        here, *waiting = json.loads(cursor) if cursor else [f"{folder}/".lstrip("/")]
        if here.count("/") > _MOST_DEPTH:
            raise Failure(f"its folders are nested over {_MOST_DEPTH} deep.")
        with web.request(self._slow.get(), "GET", self._url(here), self._headers) as response:
            response.read()
        files = []
        for url in sorted({urljoin(self._url(here), link) for link in _Links(response.text).found}):
            parts = urlsplit(url)
            key = unquote(parts.path)[1:]
            name = key.removeprefix(here).removesuffix("/")
            within = parts.netloc == self._root.netloc and key.startswith(here)
            if within and name not in ("", ".", "..") and "/" not in name:
                if key.endswith("/"):
                    waiting.append(key)
                else:
                    files.append(Stored(key, UNKNOWN, ""))
        return files, json.dumps(waiting) if waiting else ""

    def _url(self, key: str) -> str:
        return self._root._replace(path=f"/{quote(key)}").geturl()


class _Links(HTMLParser):
    """Where a page's links lead, without their queries."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.found: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := re.split("[?#]", dict(attrs).get("href") or "")[0]):
            self.found.append(link)


class Hub:
    """A repository of the Hub. A branch is read at the commit that it had at the first request."""

    def __init__(
        self, root: str, timeout: float, options: Mapping[str, Any], learnt: Learnt
    ) -> None:
        from huggingface_hub import get_token

        endpoint = options.get("endpoint") or os.environ.get("HF_ENDPOINT")
        endpoint = (endpoint or "https://huggingface.co").rstrip("/")
        repo, _, revision = root.removeprefix("hf://").partition("@")
        self._revision = revision or options.get("revision") or "main"
        self._files = f"{endpoint}/{repo}/resolve"
        self._api = f"{endpoint}/api/{repo if repo.count('/') == 2 else f'models/{repo}'}"
        token = False if options.get("skip_signature") else options.get("token")
        token = get_token() if token in (None, True) else token
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._client = web.client(timeout, options.get("verify", True))
        self._places: dict[str, tuple[str, dict[str, str]]] = {}
        self._learnt, self._lock = learnt, threading.Lock()

    def _commit(self) -> str:
        with self._lock:
            self._learnt.commit = self._learnt.commit or self._resolve()
        return self._learnt.commit

    def _resolve(self) -> str:
        if re.fullmatch("[0-9a-f]{40}", self._revision):
            return self._revision
        url = f"{self._api}/revision/{quote(self._revision, safe='%')}?expand=sha"
        with web.request(self._client, "GET", url, self._headers) as response:
            response.read()
            with suppress(KeyError, TypeError):
                return quote(response.json()["sha"])
        raise Failure("the server does not answer as the Hub does.")

    def get(self, key: str, start: int, stop: int | None, retry: int) -> tuple[memoryview, str]:
        # The Hub limits its redirects, and the signed addresses that they give last a while.
        if not retry and (known := self._places.get(key)):
            try:
                return _get(self._client, *known, start, stop)[0], ""
            except Failure as failure:
                failure.passing, failure.status = True, 0
                raise
        body, response = _get(self._client, self._url(key), self._headers, start, stop)
        # An object that is read whole is not asked for again.
        if (start or stop) and response.history and response.url.query:
            hub, place = response.history[0].url, response.url
            same_host = (hub.scheme, hub.netloc) == (place.scheme, place.netloc)
            self._places[key] = str(place), self._headers if same_host else {}
        return body, ""

    def head(self, key: str) -> Stored:
        with web.request(self._client, "HEAD", self._url(key), self._headers) as response:
            tag = [*response.history, response][0].headers.get("X-Linked-ETag")
            size = web.whole_number(response, "Content-Length") or 0
            return Stored(key, size, version(tag) or self._commit())

    def page(self, folder: str, cursor: str) -> tuple[list[Stored], str]:
        url = f"{self._api}/tree/{self._commit()}/{quote(folder, safe='')}".rstrip("/")
        # Only the query of the next page's address is taken, so the token goes to no other host.
        url += f"?{cursor or 'recursive=true'}"
        with web.request(self._client, "GET", url, self._headers) as response:
            response.read()
            with suppress(KeyError, TypeError):
                files = [item for item in response.json() if item["type"] == "file"]
                following = urlsplit(response.links.get("next", {}).get("url", "")).query
                return [Stored(f["path"], f["size"], f["oid"]) for f in files], following
        raise Failure("the server does not answer as the Hub does.")

    def _url(self, key: str) -> str:
        return f"{self._files}/{self._commit()}/{quote(key)}"


def _get(
    client: httpx.Client, url: str, headers: dict[str, str], start: int, stop: int | None
) -> tuple[memoryview, httpx.Response]:
    if ranged := start or stop:
        headers = headers | {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}
    with web.request(client, "GET", url, headers) as response:
        if ranged and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise Failure(IGNORES_RANGES)
        return memoryview(response.read()), response
