"""Passwords and tokens reach neither git nor a message."""

import http.server
import threading

import pytest

REMOTE = "[core]\nremote = r\n['remote \"r\"']\nurl = ../r\n"


def refusal(workspace):
    said = workspace.shardmill("build", "--publish", status=1)
    assert "Starting" not in said
    assert "SECRET" not in said
    assert workspace.run("git", "rev-list", "--all") == ""
    return said


@pytest.mark.parametrize(
    "lines",
    [
        "['remote \"s\"']\nurl = https://me:SECRET@127.0.0.1/data",
        "['remote \"s\"']\nurl = ssh://me:SEC/RET@127.0.0.1/data",
        "['remote \"s\"']\nurl = https://127.0.0.1/data?sv=1&sig=SECRET",
        "['remote \"s\"']\nurl = ssh://127.0.0.1/data\npassphrase = SECRET",
        "['remote \"s\"']\nurl = s3://data\nendpointurl = http://me:SECRET@127.0.0.1",
        "[studio]\ntoken = SECRET",
        "['db \"d\"']\npassword = SECRET",
        "['db \"d\"']\nurl = postgresql+psycopg://me:SECRET@127.0.0.1/db",
        "[exp]\ngit_remote = https://SECRET@127.0.0.1/data.git",
        "# Password = SECRET",
    ],
)
def test_a_secret_in_dvcs_settings_stops_a_publication(workspace, lines):
    (workspace / ".dvc/config").write_text(f"{REMOTE}{lines}\n")
    said = refusal(workspace)
    assert ".dvc/config, which holds" in said
    assert "--local" in said


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("download: {a: {url: 'http://me:SECRET@HOST/a.csv', refresh: true}}", ".netrc"),
        ("download: {a: {url: 'http://HOST/a.csv?a=1&api_key=SECRET', refresh: true}}", "$FEED"),
        ("download: {a: {catalog: mnist, mirrors: ['http://HOST?X-Amz-Signature=SECRET']}}", "$F"),
        ("download: {a: {url: 'http://HOST/', storage_options: {headers: {key: SECRET}}}}", "$LAB"),
        ("download: {}  # was http://HOST/a.csv?accessToken=SECRET", "line 1"),
        ("download: {}\nmine: {db: {password: SECRET}}", "environment variable"),
    ],
)
def test_a_secret_in_params_stops_a_publication(workspace, free_port, line, remedy):
    (workspace / ".dvc/config").write_text(REMOTE)
    workspace.edit("download: {}", line.replace("HOST", f"127.0.0.1:{free_port}"))
    assert remedy in refusal(workspace)


def test_a_secret_that_an_earlier_build_recorded_stops_a_publication(tmp_path):
    from shardmill import ShardmillError
    from shardmill.workspace.secrets import refuse_secrets

    lock = "stages: {download@a: {params: {params.yaml: {download.a: {storage_options: %s}}}}}"
    (tmp_path / "dvc.lock").write_text(lock % "{anon: true, token: anon, secret: $S, region: a}")
    refuse_secrets(tmp_path, ["dvc.lock"])
    (tmp_path / "dvc.lock").write_text(lock % "{headers: {Authorization: Bearer SECRET}}")
    with pytest.raises(ShardmillError, match="holds `Authorization` in `storage_options`"):
        refuse_secrets(tmp_path, ["dvc.lock"])


def test_ordinary_addresses_and_options_are_no_secrets(workspace):
    from shardmill.workspace.secrets import refuse_secrets

    lines = "['remote \"s\"']\nurl = ssh://me@host:22/a@b\nask_password = true\nkeyfile = key\n"
    (workspace / ".dvc/config").write_text(REMOTE + lines)
    addresses = [
        "https://host:8080/a@v1/b.csv?download=true&id=17&author=me&keyword=a&tokenizer=b",
        "https://host/a.csv?token=$FEED_TOKEN&$limit=5",
        "https://[::1]:8080/a@b",
    ]
    workspace.edit("download: {}", f"download: {{}}\nmine: {{pad_token: x, sites: {addresses}}}")
    refuse_secrets(workspace.root, [".dvc/config", "params.yaml"])


def test_a_message_about_params_repeats_no_secret(workspace):
    url = "url: 'http://me:SECRET@127.0.0.1/a?token=SECRET'"
    workspace.edit("download: {}", f"download: {{a: {{{url}, {url}}}}}")
    said = workspace.shardmill("build", status=1)
    assert "duplicate key" in said
    assert "SECRET" not in said


@pytest.mark.parametrize("open_paths", [(), ("/api/health",)])
def test_a_prefect_server_that_wants_a_password_is_explained(workspace, open_paths):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in open_paths else 401)
            self.end_headers()

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{site.server_port}/api"}):
            said = workspace.shardmill("build", status=1)
        site.shutdown()
    assert "PREFECT_API_AUTH_STRING" in said
