import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests away from the user's cache and settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in ("KILN_DEVICE", "KILN_LOCK", "KILN_DUMP_DIR"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(params=["cpu", "opencl", "emulated", "cuda"])
def device(request):
    """Each kind of device in turn; "emulated" runs a GPU's schedules on OpenCL."""
    import kiln

    driver = request.param.replace("emulated", "opencl")
    if not any(present.startswith(driver) for present in kiln.devices()):
        pytest.skip(f"no {driver} device")
    return request.param


@pytest.fixture
def command(tmp_path):
    """Runs build/kiln in the test's own folder, and checks its exit status."""

    def run(*arguments, status=0, **environment):
        result = subprocess.run(
            [ROOT / "build/kiln", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
