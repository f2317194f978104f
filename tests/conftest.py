import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CACHES = tempfile.TemporaryDirectory(prefix="hf-diversity-tests-")
for variable in ("HF_DATASETS_CACHE", "HF_METRICS_CACHE", "HF_MODULES_CACHE"):
    os.environ[variable] = os.path.join(CACHES.name, variable)


@pytest.fixture(autouse=True, scope="session")
def _from_the_root():
    with contextlib.chdir(ROOT):
        yield


@pytest.fixture(scope="session")
def shell():
    """Run one of the environment's commands, as a user would."""

    def run(command, *arguments, fails=False, cwd=ROOT, **environment):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [command, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"PATH": path} | environment,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done

    return run
