"""Passing faults are overcome, and lasting ones are clear errors without secrets."""

import logging
import os
import signal
import socketserver
import subprocess
import sys
import threading
import traceback

import pytest

from buckets import SCHEMES, SECRET, serving
from shardmill import ShardmillError
from shardmill.remote.bucket import Bucket
from shardmill.remote.pool import THREADS, submit

DATA = bytes(range(256)) * 40


@pytest.fixture
def server(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    with serving(tmp_path) as server:
        yield server


def opened(server, scheme, **more):
    address, options = server.at(scheme)
    return Bucket(address, options | more)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_passing_faults_are_retried_with_growing_waits(server, scheme, waits):
    bucket = opened(server, scheme)
    assert bucket.read("a") == DATA
    server.script = [429, 500, 503, 408, "expired"]
    assert bucket.read("a", 7, 999) == DATA[7:999]
    assert 0.1 <= waits[0] <= 0.2
    assert waits == [waits[0] * 2**retry for retry in range(5)]
    server.script = ["cut", "drop", "cut"]
    assert bucket.read("a", 7, 999) == DATA[7:999]


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_many_reads_outlast_faults_and_a_restart(server, scheme):
    bucket, server.fail_every = opened(server, scheme), 20
    reads = [submit(bucket.read, "a", start, start + 50) for start in range(0, 10_000, 50)]
    reads[0].result()
    server.restart()
    assert b"".join(read.result() for read in reads) == DATA[:10_000]


@pytest.mark.parametrize(
    ("scheme", "header"), [("http", {"Retry-After": "7"}), ("hf", {"RateLimit": '"a";r=0;t=7'})]
)
def test_a_server_says_how_long_to_wait(server, scheme, header, waits):
    server.script = [(429, header)] * 2
    assert opened(server, scheme).read("a") == DATA
    assert waits[-1] == 7


@pytest.mark.parametrize("scheme", ["http", "s3", "hf"])
def test_silence_ends_in_an_error(server, scheme):
    server.script = ["stall"] * 2
    with pytest.raises(ShardmillError, match=r"no answer came in 0\.05 s"):
        opened(server, scheme, timeout=0.05, retries=1).read("a")


def test_a_server_that_never_answered_is_soon_given_up(server, waits):
    server.script = ["drop"] * 50
    with pytest.raises(ShardmillError, match="Cannot read s3://files/a"):
        opened(server, "s3").read("a")
    assert len(waits) == 4


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("fault", [403, 503])
def test_a_lasting_fault_shows_no_secret(server, scheme, fault, waits):
    address, options = server.at(scheme)
    if scheme == "http":
        address = address.replace("//", f"//me:{SECRET}@") + f"?sig={SECRET}"
    bucket, server.script = Bucket(address, options | {"retries": 2}), [fault] * 9
    with pytest.raises(ShardmillError, match=f"/a: the server answers {fault}") as error:
        bucket.read("a")
    assert len(waits) == (2 if fault == 503 else 0)
    assert error.value.__context__ is None
    assert SECRET[:12] not in "".join(traceback.format_exception(error.value)) + repr(bucket)


@pytest.mark.parametrize("scheme", ["http", "hf"])
def test_a_program_that_logs_sees_no_password_or_signed_address(server, scheme, caplog):
    caplog.set_level(logging.INFO)
    address, options = server.at(scheme)
    if scheme == "http":
        address, server.script = address.replace("//", "//me:hush@") + "?sig=s1gned", [503]
    assert Bucket(address, options).read("a") == DATA
    assert "hush" not in caplog.text and "s1gned" not in caplog.text


@pytest.mark.parametrize("scheme", ["http", "hf"])
def test_a_connection_that_is_cut_in_its_handshake_is_tried_again(scheme, waits):
    def hang_up(connection, *_):
        connection.recv(1 << 16)

    with socketserver.TCPServer(("127.0.0.1", 0), hang_up) as cutting:
        threading.Thread(target=cutting.serve_forever, args=(0.005,), daemon=True).start()
        address, options = f"https://127.0.0.1:{cutting.server_address[1]}", {"retries": 3}
        if scheme == "hf":
            address, options = "hf://a/b", options | {"endpoint_url": address, "anon": True}
        with pytest.raises(ShardmillError, match="cannot be reached"):
            Bucket(address, options).read("a")
        cutting.shutdown()
    assert len(waits) == 3


def test_the_main_thread_does_not_wait_behind_background_reads(server):
    released = threading.Event()
    jobs = [submit(released.wait, 120) for _ in range(THREADS)]
    assert opened(server, "s3").read("a") == DATA
    released.set()
    assert all(job.result() for job in jobs)


def test_ctrl_c_ends_a_program_that_waits_for_a_silent_server(server):
    address, options = server.at("s3")
    program = f"""
import signal
from shardmill.remote.bucket import Bucket
signal.signal(signal.SIGINT, signal.default_int_handler)
Bucket({address!r}, {options | {"timeout": 3600}}).read("a")
"""
    server.script = ["stall"]
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        try:
            assert server.stalled.wait(120)
            os.kill(process.pid, signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=120)[1]
        finally:
            process.kill()
