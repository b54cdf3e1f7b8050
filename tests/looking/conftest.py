import json

import pytest

from buckets import no_credentials  # noqa: F401
from shardmill.cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run a command in `tmp_path`, and give what it prints: parsed, if that is JSON."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return json.loads(out) if "--json" in arguments else out + err

    return run
