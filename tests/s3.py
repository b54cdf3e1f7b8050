"""A real S3 server, SeaweedFS, that listens on loopback alone."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

KEY, SECRET = "test-key", "test-secret"


def client_environment(folder):
    """With this, no client looks for the machine's own credentials or metadata service."""
    (empty := folder / "aws").touch()
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": empty,
        "AWS_SHARED_CREDENTIALS_FILE": empty,
        "no_proxy": "*",
    }


@contextmanager
def running(weed, bucket, volumes=8):
    """The address of a server that has one empty bucket."""
    services = [
        f"{s}.port{end}" for s in ("master", "volume", "filer", "s3") for end in ("", ".grpc")
    ]
    ports = dict(zip(services, _free_ports(len(services)), strict=True))
    # pytest's folders are too long for the path of a Unix socket.
    with TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": folder,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 64,
            "volume.max": volumes,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": f"{folder}/s3.json",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        server = subprocess.Popen(
            [weed, "server", *(f"-{name}={value}" for name, value in options.items())],
            cwd=folder,
            env={"HOME": folder, "AWS_EC2_METADATA_DISABLED": "true"},
            stdout=output,
            stderr=output,
        )
        try:
            _wait_for(ports["s3.port"], server, log)
            address = f"http://127.0.0.1:{ports['s3.port']}"
            _client(address).create_bucket(Bucket=bucket)
            yield address
        finally:
            server.kill()
            server.wait()
            for name, port in ports.items():  # It has no option for the place of these.
                Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(True)


def _free_ports(count):
    """The system never hands out ports this low, so other tests cannot take one before we do."""
    for attempt in range(100):
        first = 20_000 + (os.getpid() + 101 * attempt) % 1000 * count
        with suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return range(first, first + count)
    raise RuntimeError("There are no free ports for SeaweedFS.")


def _wait_for(port, server, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")


def _client(address):
    from botocore.session import Session

    return Session().create_client(
        "s3", "us-east-1", endpoint_url=address, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )
