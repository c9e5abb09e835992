from contextlib import closing
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from npuverify.run.worker import Worker


@pytest.fixture(scope="module", autouse=True)
def one_worker(tmp_path_factory):
    """A worker takes seconds to start, so the imports of a module share one, as the sources of one import do."""
    scratch = tmp_path_factory.mktemp("worker")
    with closing(Worker("the reference", cwd=scratch, log=scratch / "log")) as worker:
        kept_open = SimpleNamespace(call=worker.call, close=lambda: None)
        with patch("npuverify.importers.importing.Worker", return_value=kept_open):
            yield
