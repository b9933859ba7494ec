"""Runs kernel_cases.py on real SocketCAN: the host's, or else that of a guest kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, SHARED


def test_socketcan_cases_pass_on_a_real_kernel(tmp_path):
    cases = Path(__file__).with_name("kernel_cases.py")
    # Imports are slow in the guest, so those that the cases do not need are left out.
    start = "import pytest, canfuse.cli.startup as startup; startup.import_can_without_asammdf()"
    start += "; exit(pytest.main())"
    command = [sys.executable, "-c", start, "-q", "-x", "-p", "no:pytest-qt", "--noconftest"]
    command += ["-p", "no:cacheprovider", "-o", "addopts=", "--basetemp", tmp_path / "cases", cases]
    guest = SHARED / "tools" / "with-vcan"
    if not shutil.which("canplayer"):
        pytest.skip("can-utils is not installed")
    if not Path("/sys/class/net/vcan0").exists():
        if not (guest.exists() and shutil.which("linux.uml")):
            pytest.skip("there is no vcan0, and no with-vcan with user-mode-linux to make one")
        command = [guest, "env", f"PYTHONPATH={os.environ.get('PYTHONPATH', '')}", *command]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
