"""Messages to a webhook on loopback. test_schedule.py has those of a real schedule."""

import logging
import os
import uuid

import pytest

from shardmill.flows.notifying import VARIABLE, Notifier


@pytest.fixture
def notified(webhook, monkeypatch):
    """Run a command with the webhook's address, which it must not print."""

    def run(workspace, *arguments, status=0, targets=webhook.address):
        monkeypatch.setenv(VARIABLE, targets)
        said = workspace.shardmill(*arguments, status=status)
        assert "s3cr3t" not in said
        return said

    return run


@pytest.fixture
def broken(workspace):
    """A workspace whose build fails before any stage."""
    workspace.edit("reader: npz", "reader: npx")
    return workspace


def test_a_build_tells_of_a_new_version_once_and_of_bad_input(workspace, server, webhook, notified):
    (workspace / ".dvc/config").write_text(
        "[core]\nremote = storage\n['remote \"storage\"']\nurl = ../../storage\n"
    )
    for _ in range(2):
        notified(workspace, "build", "--publish")
    [version] = webhook.messages
    assert (version["event"], "published data-v1" in version["subject"]) == ("version", True)

    (workspace / "rows.csv").write_text("a,label\n1,x\n2,y,3\n")
    table = {"input": "rows.csv", "reader": "numeric-table", "label": "label"}
    notified(workspace.params(materialize={"rows": table}), "build", status=1)
    [failure] = webhook.messages[1:]
    assert (failure["event"], "rows.csv, line 3" in failure["text"]) == ("failure", True)


def test_a_build_that_fails_before_any_stage_tells_of_it(broken, webhook, notified):
    notified(broken, "build", "--notify-on", "version", status=1)
    assert not webhook.messages
    notified(broken, "build", status=1)
    [message] = webhook.messages
    assert "params.yaml, line 6" in message["body"]
    assert VARIABLE not in os.environ  # So no process that the build starts has it.


def test_a_failing_webhook_hides_nothing_and_stops_no_other(broken, webhook, notified, caplog):
    webhook.status = 500
    with caplog.at_level(logging.INFO):
        targets = f"http://127.0.0.1:s3cr3t/ {webhook.address}"
        said = notified(broken, "build", status=1, targets=targets)
    assert "webhook 1 of SHARDMILL_NOTIFY: InvalidURL" in said
    assert "webhook 2 of SHARDMILL_NOTIFY: it answered 500" in said
    assert "There is no reader 'npx'" in said
    assert "s3cr3t" not in caplog.text
    assert len(webhook.messages) == 1


def test_an_address_is_refused_on_the_command_line_and_never_repeated(workspace, webhook, notified):
    assert VARIABLE in notified(workspace, "build", "--notify", webhook.address, status=1)
    assert "https://" in notified(workspace, "build", status=1, targets="hooks.invalid/s3cr3t")
    assert not webhook.messages


def test_a_version_comes_with_its_tags_message(workspace, webhook, monkeypatch):
    workspace.run("git", "commit", "--allow-empty", "-m", "Start")
    workspace.run("git", "tag", "v1.2", "-m", "Publish v1.2", "-m", "train: 3 rows added")
    monkeypatch.setenv(VARIABLE, webhook.address)
    Notifier(workspace.root, [], ["version"]).finished("Built 1 of 2 stages. Published v1.2.")
    assert [message["body"] for message in webhook.messages] == ["train: 3 rows added"]


def test_the_users_text_stays_text(tmp_path, webhook, monkeypatch):
    monkeypatch.setenv(VARIABLE, webhook.address)
    text = '``` <!channel> x@everyone @ann <a href="x"> {{body}} <=50K materialize@rows'
    long = f"{text}\x1b[2J https://ann:pw@host.invalid/f?token=t\n{'x' * 9000}\nthe end"
    Notifier(tmp_path, [], ["failure"]).failed("a build failed", long)
    [message] = webhook.messages
    assert message["body"].startswith(f"{text}\\x1b[2J https://host.invalid/f\n")
    _, inside, after = message["text"].split("```")
    assert not any(markup in inside for markup in ("<!", "@everyone", "@ann", "<a"))
    assert "<=50K materialize@rows" in inside
    assert (inside[-8:], after) == ("the end\n", "")
    assert len(message["text"]) < 2000


def test_a_block_is_told_and_a_wrong_name_is_not_missed(broken, server, webhook, notified):
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    secrets, fields = {"address": webhook.address}, {"head": "{{subject}}", "words": "{{body}}"}
    block = CustomWebhookNotificationBlock(
        name="x", url="{{address}}", secrets=secrets, json_data=fields
    )
    block.save("team", overwrite=True)
    names = "--notify", "custom-webhook/taem", "--notify", "custom-webhook/team"
    webhook.status = 404
    said = notified(broken, "build", *names, status=1, targets="")
    assert "no notification block custom-webhook/taem" in said
    assert "custom-webhook/team: it answered 404" in said
    [message] = webhook.messages
    assert "a build failed" in message["head"]
    assert "params.yaml, line 6" in message["words"]
    broken.edit("npx", "npz")
    said = notified(broken, "serve", "--interval", "1h", *names, status=1, targets="")
    assert "no notification block custom-webhook/taem" in said


def test_each_run_of_a_schedule_that_ends_badly_gives_one_message(
    tmp_path, server, webhook, monkeypatch, until
):
    from prefect.settings import PREFECT_RUNNER_POLL_FREQUENCY, temporary_settings

    from shardmill.flows.watching import watching

    name = uuid.uuid4().hex
    flow = server.post("/flows/", json={"name": name}).json()["id"]
    ours, other = (
        server.post("/deployments/", json={"name": own, "flow_id": flow}).json()["id"]
        for own in (name, "other")
    )

    def end(deployment, kind, message):
        state = {"state": {"type": kind, "message": message}}
        server.post(f"/deployments/{deployment}/create_flow_run", json=state)

    monkeypatch.setenv(VARIABLE, webhook.address)
    end(ours, "FAILED", "before the start")
    with (
        temporary_settings({PREFECT_RUNNER_POLL_FREQUENCY: 1}),
        watching(name, Notifier(tmp_path, [], ["failure", "version"])),
    ):
        end(other, "FAILED", "of another workspace")
        end(ours, "CANCELLED", "due during another run")
        end(ours, "COMPLETED", "Nothing to do. Nothing new to publish: this is data-v1.")
        end(ours, "CRASHED", "killed")
        until(lambda: webhook.messages)
        end(ours, "FAILED", "just before the stop")
    assert [message["body"] for message in webhook.messages] == ["killed", "just before the stop"]
    assert "crashed" in webhook.messages[0]["subject"]
