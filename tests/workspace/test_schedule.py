"""A real schedule on a real Prefect server."""

import json
import os
import shlex
import signal
from itertools import pairwise

import httpx
import pytest
import torch

import shardmill
from shardmill.params import SECTIONS
from support import doc_blocks, long

EMPTY = {section: {} for section in SECTIONS}


@long
def test_a_schedule_publishes_two_versions_and_another_repository_trains_on_each(
    workspace, folder, until, monkeypatch, webhook
):
    from prefect.client.base import PrefectHttpxSyncClient

    workspace.run("dvc", "remote", "add", "-d", "storage", "../storage")
    (workspace / "tokenize.py").write_text("raise RuntimeError('a script of the user')")
    command = shlex.split(doc_blocks("docs/schedules.md", "sh")[1].replace("15m", "4s"))
    inputs, said = {"data-v1": workspace.arrays(seed=1)}, []

    def published(tag):
        assert serving.poll() is None, serving.stdout.read()
        return (workspace / ".git/refs/tags" / tag).exists()

    settings = {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "SHARDMILL_NOTIFY": webhook.address}
    with workspace.start(*command, "--port", 0, **settings) as serving:
        try:
            lines = (said.append(line) or line for line in serving.stdout)
            address = next(line for line in lines if line.startswith("Prefect UI")).split()[-1]
            api = PrefectHttpxSyncClient(base_url=address, trust_env=False, timeout=60)
            until(lambda: published("data-v1"))
            inputs["data-v2"] = workspace.arrays("next.npz", rows=300, seed=2)
            (workspace / "next.npz").replace(workspace / "rows.npz")
            until(lambda: published("data-v2"))

            (workspace / "rows.csv").write_text("a,b,label\n1,2,x\n3,4,y\n5,6,x,7\n")
            table = {"input": "rows.csv", "reader": "numeric-table", "label": "label"}
            (workspace / "next.yaml").write_text(
                json.dumps(EMPTY | {"materialize": {"rows": table}})
            )
            (workspace / "next.yaml").replace(workspace / "params.yaml")
            assert any("materialize@rows failed" in line for line in lines)
            until(lambda: any("rows.csv, line 4" in told["body"] for told in webhook.messages))

            assert "<html" in api.get("/", follow_redirects=True).text
            page = api.get("/api/health", headers={"Origin": "http://elsewhere.invalid"})
            assert "access-control-allow-origin" not in page.headers
            # The database holds the runs of other tests too.
            started = {"type": {"any_": ["RUNNING", "COMPLETED", "FAILED", "CRASHED"]}}
            scheduled = {"deployment_id": {"is_null_": False}, "state": started}
            query = {"flow_runs": scheduled, "sort": "START_TIME_ASC"}
            runs = api.post("/api/flow_runs/filter", json=query).json()
            ours = {"flow_run_id": {"any_": [run["id"] for run in runs]}}
            logs = {"logs": ours, "sort": "TIMESTAMP_ASC"}
            until(lambda: "train: 300 rows" in api.post("/api/logs/filter", json=logs).text)
            tables = api.post("/api/artifacts/filter", json={"artifacts": ours}).json()
            assert any('"rows": 300' in table["data"] for table in tables)
            assert "s3cr3t" not in json.dumps(runs) + api.post("/api/logs/filter", json=logs).text

            # Stop in the middle of the next run, when DVC has removed the last good version.
            until((workspace / "data/shards/rows/manifest.json").exists)
            until(lambda: not (workspace / "data/shards/rows").exists())
        finally:
            os.killpg(serving.pid, signal.SIGINT)
            serving.communicate(timeout=300)
    assert "is intact" in workspace.shardmill("verify", "data/shards/rows")
    assert "Traceback" not in "".join(said)
    assert "s3cr3t" not in "".join(said)
    subjects = [told["subject"].partition(" in /")[0] for told in webhook.messages]
    assert len(set(subjects)) == len(subjects)
    assert [subject.split()[-1] for subject in subjects if "published" in subject] == [*inputs]
    assert len(runs) >= 3
    assert all(earlier["end_time"] <= later["start_time"] for earlier, later in pairwise(runs))
    api.close()
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{address}/api/health", trust_env=False)

    other = folder("other")
    other.run("git", "init", "--quiet")
    monkeypatch.chdir(other.root)
    for tag, features in inputs.items():
        data = shardmill.open_dataset("data/shards/rows", repo=workspace.root, rev=tag)
        model, seen = torch.nn.Linear(8, 4), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in data["train"].loader(batch_size=64):
            torch.nn.functional.cross_entropy(model(batch["features"]), batch["label"]).backward()
            optimizer.step()
            seen.append(batch["features"])
        assert torch.cat(seen).equal(torch.from_numpy(features))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "Give one of --cron"),
        (("--cron", "61 * * * *"), "not valid"),
        (("--cron", "0 3 * * *", "--timezone", "Mars/Olympus"), "not valid"),
        (("--interval", "soon"), "is no interval"),
        (("--interval", "1h", "--publish"), "no DVC remote"),
        (("--interval", "1h", "rosw"), "Did you mean 'rows'"),
    ],
)
def test_a_schedule_that_could_never_work_is_refused_at_once(workspace, options, message):
    assert message in workspace.shardmill("serve", *options, status=1)
