"""The ways in which people give credentials."""

import base64
from types import SimpleNamespace

import pytest

from buckets import COMMIT, SECRET, serving
from shardmill import ShardmillError
from shardmill.remote.bucket import Bucket


@pytest.fixture
def server(tmp_path):
    (tmp_path / "a").write_bytes(b"rows")
    with serving(tmp_path) as server:
        yield server


def sent(server, address, options=None):
    """The headers of a read's first request."""
    server.headers.clear()
    assert Bucket(address, options).read("a") == b"rows"
    return server.headers[0]


def test_s3_options_by_the_names_of_s3fs_boto_obstore_and_dvc(server):
    url = server.address
    for options in [
        {"key": "K", "secret": "S", "token": "T", "client_kwargs": {"endpoint_url": url}},
        {"aws_access_key_id": "K", "aws_secret_access_key": "S", "aws_session_token": "T"},
        {"access_key_id": "K", "secret_access_key": "S", "session_token": "T", "allow_http": True},
    ]:
        headers = sent(server, "s3://files", {"endpointurl": url} | options)
        assert "Credential=K/" in headers["Authorization"]
        assert headers["x-amz-security-token"] == "T"


def test_s3_takes_options_then_the_environment_then_goes_unsigned(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.address)
    assert "Authorization" not in sent(server, "s3://files")
    for name, value in {
        "ACCESS_KEY_ID": "E",
        "SECRET_ACCESS_KEY": "S",
        "SESSION_TOKEN": "T",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert "Credential=E/" in sent(server, "s3://files")["Authorization"]
    assert "Authorization" not in sent(server, "s3://files", {"anon": True})
    own = sent(server, "s3://files", {"key": "K", "secret": "S"})
    assert "Credential=K/" in own["Authorization"]
    assert "x-amz-security-token" not in own


def test_a_profile_is_read_again_when_its_keys_expire(server, tmp_path, monkeypatch):
    def profile(key):
        lines = f"aws_access_key_id={key}\naws_secret_access_key=S\nendpoint_url={server.address}"
        (tmp_path / "config").write_text(f"[profile lab]\nregion=eu-west-3\n{lines}\n")
        server.demand = f"Credential={key}/"

    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    profile("FIRST")
    assert "/eu-west-3/" in sent(server, "s3://files", {"profile": "lab"})["Authorization"]
    monkeypatch.setenv("AWS_PROFILE", "lab")
    (bucket := Bucket("s3://files")).read("a")
    profile("SECOND")
    assert bucket.read("a") == b"rows"
    server.demand = "Credential=THIRD/"
    with pytest.raises(ShardmillError, match=r"403 Forbidden \(AccessDenied\). Check the cred"):
        bucket.read("a")
    with pytest.raises(ShardmillError, match="ProfileNotFound"):
        Bucket("s3://files", {"profile": "other", "endpoint": server.address}).read("a")


def test_credentials_that_are_slow_to_be_renewed_are_waited_for(server, tmp_path, monkeypatch):
    def profile(key):
        return f"[profile lab]\naws_access_key_id={key}\naws_secret_access_key=S\n"

    monkeypatch.setenv("AWS_CONFIG_FILE", str(config := tmp_path / "config"))
    config.write_text(profile("OLD"))
    (bucket := Bucket("s3://files", {"profile": "lab", "endpoint_url": server.address})).read("a")
    server.demand, contents = "Credential=NEW/", [profile("OLD"), "", profile("NEW")]
    clock = SimpleNamespace(sleep=lambda _: contents and config.write_text(contents.pop(0)))
    monkeypatch.setattr("shardmill.remote.faults.time", clock)
    assert bucket.read("a") == b"rows"


def test_a_bucket_in_another_region_is_found(server):
    server.script = [(301, {"x-amz-bucket-region": "ap-south-1"})] * 2
    sent(server, *server.at("s3"))
    assert "/ap-south-1/" in server.headers[-1]["Authorization"]


def test_google_and_azure(server, monkeypatch):
    assert sent(server, *server.at("gs"))["Authorization"] == f"Bearer {SECRET}"
    public = {"token": "anon", "endpoint_url": server.address}
    assert "Authorization" not in sent(server, "gs://files", public)
    text = f"AccountName=me;AccountKey={SECRET};BlobEndpoint={server.address}"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    assert sent(server, "az://files")["Authorization"].startswith("SharedKey me:")


def test_a_service_that_gives_no_token(server):
    options = {"account_name": "me", "endpoint": server.address, "msi_endpoint": server.address}
    with pytest.raises(ShardmillError, match="no credentials could be had"):
        Bucket("az://files", options).read("a")


def test_the_hub_is_asked_once_for_a_commit_and_once_for_a_file(server, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", server.address)
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    server.demand = "Bearer hf_mine"
    bucket = Bucket("hf://datasets/test/files@refs/convert/parquet")
    assert [bytes(bucket.read("a", n, n + 1)) for n in range(4)] == [b"r", b"o", b"w", b"s"]
    assert server.count == 2 + 4
    server.script = [403]  # The signed address has expired.
    assert bucket.read("a") == b"rows"
    assert sent(server, f"hf://datasets/test/files@{COMMIT}")["Authorization"] == "Bearer hf_mine"
    with pytest.raises(ShardmillError, match="RevisionNotFound"):
        Bucket("hf://datasets/test/files@typo").read("a")


def test_a_web_server_gets_a_password_or_headers(server, tmp_path, monkeypatch):
    address, basic = f"{server.address}/files", f"Basic {base64.b64encode(b'me:p@w').decode()}"
    assert sent(server, address.replace("//", "//me:p%40w@"))["Authorization"] == basic
    assert sent(server, address, {"headers": {"X-Key": "K"}})["X-Key"] == "K"
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password p@w")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert sent(server, address)["Authorization"] == basic
    assert sent(server, address, {"headers": {"Authorization": "mine"}})["Authorization"] == "mine"
    assert sent(server, *server.at("hf"))["Authorization"] == f"Bearer {SECRET}"


def test_the_hubs_token_stays_with_the_hub(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password p@w")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    address, options = server.at("hf")
    with serving(tmp_path) as other:
        server.script = [(302, {"Location": f"{other.address}/cdn/a?Signature=s"})]
        bucket = Bucket(f"{address}@{COMMIT}", options)
        assert [bytes(bucket.read("a", n, n + 2)) for n in (0, 2)] == [b"ro", b"ws"]
    assert [SECRET in str(headers) for headers in other.headers] == [False, False]


@pytest.mark.parametrize("scheme", ["s3", "hf", "http"])
def test_a_misspelt_option_is_named_without_its_value(server, scheme):
    address, options = server.at(scheme)
    with pytest.raises(ShardmillError, match="has no option 'secert'") as error:
        Bucket(address, options | {"secert": "hush"}).read("a")
    assert "hush" not in str(error.value)


@pytest.mark.parametrize(
    ("scheme", "wrong"),
    [
        ("s3", {"endpoint_url": "127.0.0.1"}),
        ("s3", {"key": "hu\nsh"}),
        ("s3", {"client_kwargs": "hush"}),
        ("http", {"headers": "hush"}),
        ("http", {"headers": {"X-Key": "hush é"}}),
    ],
)
def test_malformed_options_are_a_plain_error(server, scheme, wrong):
    address, options = server.at(scheme)
    with pytest.raises(ShardmillError, match="`storage_options`") as error:
        Bucket(address, options | wrong).read("a")
    assert "hush" not in str(error.value)


def test_a_key_from_a_file_may_end_with_a_line_break(server):
    address, options = server.at("s3")
    assert "Credential=K/" in sent(server, address, options | {"key": "K\n"})["Authorization"]
