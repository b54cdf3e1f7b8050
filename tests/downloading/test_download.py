import gzip
import hashlib
import random
import traceback

import pytest

from shardmill import ShardmillError
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.tasks.download import changed
from support import run_entry

DATA = random.Random(0).randbytes(3 << 20)
MONDAY, TUESDAY = "Mon, 05 Jan 2026 10:00:00 GMT", "Tue, 06 Jan 2026 10:00:00 GMT"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "raw" / "set"


@pytest.fixture
def download(tmp_path, out):
    return lambda **options: run_entry("download", tmp_path, out, **options)


def parsed(**options):
    return parse_entry("download", options, Place("params.yaml"))


def cut_off(handler):
    handler.answer(200, handler.data[: 2 << 20], Content_Length=len(handler.data))


def status(code, **headers):
    return lambda handler: handler.answer(code, **headers)


def test_a_file_arrives_with_a_progress_bar(site, download, out, capsys):
    assert download(**site.put("a b.bin", DATA)) == "files: 1; bytes: 3,145,728"
    assert [file.name for file in out.parent.rglob("*")] == ["set", "a b.bin"]
    assert (out / "a b.bin").read_bytes() == DATA
    assert "a b.bin: 100%" in capsys.readouterr().err


def test_md5_in_capitals_and_another_name(site, download, out):
    url = site.put("get", b"abc")["url"]
    download(url=url, md5=hashlib.md5(b"abc").hexdigest().upper(), filename="x.csv")
    assert (out / "x.csv").read_bytes() == b"abc"


def test_a_changed_file_is_an_error_that_keeps_the_last_good_one(site, download, out, waits):
    options = site.put("a.bin", b"one")
    download(**options)
    actual = site.put("a.bin", b"two")["sha256"]
    with pytest.raises(ShardmillError, match=f"{options['sha256']}, and got sha256:{actual}"):
        download(**options)
    assert (out / "a.bin").read_bytes() == b"one"
    assert waits == []


@pytest.mark.parametrize("refresh", [False, True])
def test_a_file_that_is_always_cut_off_leaves_nothing(site, download, out, waits, refresh):
    options = site.put("a.bin", DATA)
    site.script = [cut_off] * 5
    with pytest.raises(ShardmillError, match="cut off"):
        download(**({"url": options["url"], "refresh": True} if refresh else options))
    assert list(out.parent.iterdir()) == []
    assert waits == [1, 2, 4, 8]
    assert refresh == all("Range" not in headers for *_, headers in site.requests)


def test_a_dropped_download_goes_on_where_it_stopped(site, download, out):
    site.script = [cut_off]
    download(**site.put("a.bin", DATA))
    assert site.requests[1][2]["Range"] == f"bytes={2 << 20}-"
    assert (out / "a.bin").read_bytes() == DATA


@pytest.mark.parametrize(
    "second", [lambda h: h.answer(200, h.data), lambda h: h.answer(206, b"wrong"), status(416)]
)
def test_a_server_that_cannot_resume(site, download, out, second):
    site.script = [cut_off, second]
    download(**site.put("a.bin", DATA))
    assert (out / "a.bin").read_bytes() == DATA


def test_passing_faults_are_retried_with_back_off(site, download, out, waits):
    site.script = [status(503), status(429, Retry_After=7), status(500, Retry_After=9999)]
    download(**site.put("a.bin", b"abc"))
    assert waits == [1, 7, 60]


def test_a_silent_server_is_given_up(site, download):
    site.script = [lambda handler: handler.rfile.read()]  # Until the client hangs up.
    with pytest.raises(ShardmillError, match=r"no answer came in 0\.05 s"):
        download(**site.put("a.bin", b"abc"), timeout=0.05, retries=0)


def test_mirrors_are_tried_in_order_and_all_faults_reported(site, download, out, waits):
    good, stale = site.put("good/a.bin", b"new"), site.put("stale/a.bin", b"old")
    options = {"url": f"{site.address}/gone/a.bin", "sha256": good["sha256"]}
    with pytest.raises(ShardmillError, match=r"(?s)gone/a.bin: .* 404.*stale/a.bin: expected"):
        download(**options, mirrors=stale["url"])
    download(**options, mirrors=[stale["url"], good["url"]])
    assert (out / "a.bin").read_bytes() == b"new"
    assert waits == []


@pytest.mark.parametrize("length", [len(DATA), None])
def test_the_size_limit_holds_with_or_without_a_length(site, download, length):
    site.headers = {"Content-Length": length}
    with pytest.raises(ShardmillError, match=r"over 1,048,576 bytes\. Raise `max_size`"):
        download(**site.put("a.bin", DATA), max_size="1MiB")


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_content_encoding_gives_the_published_bytes(site, download, out, name):
    packed = gzip.compress(b"a,b\n")
    published = packed if name.endswith(".gz") else b"a,b\n"
    site.script = [lambda handler: handler.answer(200, packed, Content_Encoding="gzip")]
    download(**site.put(name, published))
    assert (out / name).read_bytes() == published


def test_a_sign_in_page_is_not_data(site, download):
    site.headers = {"Content-Type": "text/html; charset=utf-8"}
    url = site.put("a.csv", b"<!DOCTYPE html><p>Sign in")["url"]
    for options in ({"refresh": True}, {"sha256": "0" * 64}):
        with pytest.raises(ShardmillError, match="a web page"):
            download(url=url, **options)


def test_credentials_reach_the_server_and_nothing_else(site, download, out, capsys, caplog):
    site.put("a.bin", DATA)
    url = site.address.replace("//", "//me:SECRET@") + "/a.bin?token=SECRET"
    site.script = [status(503), cut_off]
    said = [download(url=url, refresh=True), *(file.name for file in out.iterdir())]
    said.append((out / ".download.json").read_text())
    assert site.requests[-1][1] == "/a.bin?token=SECRET"
    assert site.requests[-1][2]["Authorization"] == "Basic bWU6U0VDUkVU"
    for script, options in [
        ([status(403)], {}),
        ([lambda handler: None], {"retries": 0}),
        ([status(302, Location=url)] * 31, {}),
        ([], {"url": [url]}),
        ([], {"url": url.replace("http", "ftp")}),
        ([], {"mirrors": {"first": url}}),
    ]:
        site.script = script
        with pytest.raises(ShardmillError) as caught:
            download(**{"url": url, "refresh": True} | options)
        said += traceback.format_exception(caught.value)
    assert "SECRET" not in "".join([*said, *capsys.readouterr(), caplog.text])


def test_each_request_gets_its_password_from_netrc(site, download, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password SECRET")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    options = site.put("a.bin", b"abc")
    site.script = [status(302, Location=options["url"])]
    download(**options)
    assert [headers["Authorization"] for *_, headers in site.requests] == ["Basic bWU6U0VDUkVU"] * 2


def test_a_server_without_tls_at_a_secure_address_is_explained(site, download):
    url = site.put("a.bin", b"abc")["url"].replace("http", "https")
    with pytest.raises(ShardmillError, match="no secure connection"):
        download(url=url, refresh=True, timeout=5, retries=0)


def test_a_token_comes_from_the_environment(site, download, monkeypatch):
    url = site.put("a.bin", b"abc")["url"] + "?$limit=5&token=$FEED_TOKEN&$SIGNED"
    with pytest.raises(ShardmillError, match="needs the environment variable FEED_TOKEN"):
        download(url=url, refresh=True)
    monkeypatch.setenv("FEED_TOKEN", "a&b")
    monkeypatch.setenv("SIGNED", "sv=1&sig=c%2B")
    download(url=url, refresh=True)
    assert site.requests[-1][1] == "/a.bin?$limit=5&token=a%26b&sv=1&sig=c%2B"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"ETag": '"1"'}, {"ETag": '"2"'}),
        ({"Last-Modified": MONDAY}, {"Last-Modified": "Sun, 04 Jan 2026 10:00:00 GMT"}),
    ],
)
def test_refresh_asks_without_fetching(site, download, out, first, second):
    options = {"url": site.put("a.csv", b"one")["url"], "refresh": True}
    site.headers = first | {"Date": TUESDAY}
    assert changed(parsed(**options), out)
    download(**options)
    site.requests.clear()
    assert not changed(parsed(**options), out)
    assert [method for method, *_ in site.requests] == ["HEAD"]
    site.script = [status(403)]
    assert not changed(parsed(**options), out)
    site.put("a.csv", b"two")
    site.headers |= second
    assert changed(parsed(**options), out)


@pytest.mark.parametrize("headers", [{}, {"Last-Modified": MONDAY, "Date": MONDAY}])
def test_refresh_compares_bytes_where_headers_cannot_tell(site, download, out, headers):
    options = {"url": site.put("a.csv", b"one")["url"], "refresh": True}
    site.headers = headers
    download(**options)
    site.headers = headers | {"Date": TUESDAY}
    assert not changed(parsed(**options), out)
    site.put("a.csv", b"two")
    assert changed(parsed(**options), out)
    site.files.clear()
    with pytest.raises(ShardmillError, match="404"):
        changed(parsed(**options), out)


def test_a_file_with_a_checksum_is_never_probed(site, out):
    assert not changed(parsed(**site.put("a.bin", b"one")), out)
    assert site.requests == []


URL = "http://127.0.0.1/a.zip"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": URL}, "Give one of `sha256`"),
        ({"url": URL, "md5": "a" * 32, "refresh": True}, "Give one of `sha256`"),
        ({"url": URL, "sha256": "abc"}, "sha256: Give 64 hexadecimal digits"),
        ({"url": "corpus/a.zip", "refresh": True}, "needs no download"),
        ({"url": "http://127.0.0.1", "refresh": True}, "filename: data.csv"),
        ({"url": URL, "refresh": True, "filename": "../a"}, "a plain name"),
        ({"url": URL, "catalog": "mnist"}, "not both"),
        ({"catalogue": "mnist"}, "Did you mean 'catalog'"),
        ({"catalog": "cifar-10"}, "Did you mean 'cifar10'"),
        ({"catalog": "svhn", "checksums": {"train.mat": ""}}, "Did you mean 'train_32x32.mat'"),
        ({"catalog": "synthetic", "sed": 1}, "Did you mean 'seed'"),
        ({}, "Add `url`"),
    ],
)
def test_bad_entries(options, message):
    with pytest.raises(ShardmillError, match=message):
        parsed(**options)
