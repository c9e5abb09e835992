"""Tasks on a Dask cluster, which reruns those of a worker that is lost."""

from collections.abc import Generator, Sequence
from functools import cache, partial
from uuid import UUID, uuid4

from npuverify.core.errors import InputError
from npuverify.operators.user_code.modules import expire_files
from npuverify.run.suite.task import Result, Work

PATIENCE = 30  # seconds, for the scheduler and then for its first worker


def run_on_cluster(tasks: Sequence[Work[Result]], address: str) -> Generator[Result, None, None]:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        client = Client(address, timeout=PATIENCE, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"--scheduler {address}: cannot connect: {error}. `dask scheduler` starts one") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=PATIENCE)
        except Exception:  # its class differs between versions of Dask and of Python
            raise InputError(f"--scheduler {address}: has no worker. `dask worker {address}` starts one") from None
        # Inside a partial, Dask does not search the task for keys; under a new key, it reuses no earlier result.
        run = uuid4()
        futures = {
            client.submit(partial(_run_there, task, run), key=f"npuverify-{uuid4().hex}"): task for task in tasks
        }
        for future in as_completed(futures, loop=client.loop):
            task = futures.pop(future)
            try:
                yield future.result()
            except Exception as error:
                yield task.error_result(f"the cluster could not run it: {type(error).__name__}: {error}")


def _run_there(task: Work[Result], run: UUID) -> Result:
    """A worker of Dask outlives a run, so it loads the user's files again for each."""
    _begin(run)
    task.reload()
    return task.run()


@cache
def _begin(run: UUID) -> None:
    expire_files()
