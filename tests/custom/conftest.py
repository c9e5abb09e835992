import os

import pytest
from click.testing import CliRunner

from npuverify.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.output
        return result.output

    return run


@pytest.fixture
def unavailable():
    """Skips for want of a build tool, except where everything is required to run."""
    return pytest.fail if os.environ.get("NPUVERIFY_REQUIRE_ALL") else pytest.skip
