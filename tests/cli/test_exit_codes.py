import os
import subprocess
import sys
from pathlib import Path

import pytest

from privguard.api import compare as api

REPORT = Path(__file__).parents[1] / "format-1/audit.json"


@pytest.mark.parametrize(
    ("statement", "code", "said"),
    [
        ("bytearray(2**60)", 2, "Out of memory"),
        ("import numpy; numpy.empty(2**57)", 2, "Out of memory"),
        ("import torch; torch.empty(2**57)", 2, "Out of memory"),
        ("import torch; raise torch.OutOfMemoryError('CUDA out of memory.')", 2, "Out of memory"),
        ("raise ImportError('libtorch_cpu.so: failed to map segment from shared object')", 2, "Out of memory"),
        ("raise RuntimeError('shapes differ')", 4, "shapes differ"),
        ("int('x')", 4, "Traceback"),
        ("import pickle; pickle.loads(b'')", 4, "EOFError"),
        ("import typer; raise typer.Exit(0)", 4, "crashed"),
        ("import typer; raise typer.Abort", 4, "crashed"),
        ("raise KeyboardInterrupt", 130, ""),
    ],
)
def test_no_failure_ends_like_a_verdict(statement, code, said, run, monkeypatch):
    monkeypatch.setattr(api, "compare", lambda **_: exec(statement))
    result = run("compare")
    assert result[0] == code
    assert said in result[1]


@pytest.mark.parametrize("status", ["", "0", "1", "3", "'no data'"])
def test_a_users_code_cannot_choose_the_exit_code(status, run):
    Path("net.py").write_text(f"import sys\nsys.exit({status})\n")
    code, printed = run("compare", "--model", "net.py:make")
    assert code == 4
    assert "net.py" in printed and "called sys.exit" in printed


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe differently")
@pytest.mark.parametrize("arguments", [["--help"], ["schema"], ["gate", REPORT, "--max-epsilon", "9"]])
def test_a_broken_pipe_is_no_verdict(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        ran = subprocess.run(
            [sys.executable, "-m", "privguard", *arguments],
            stdout=pipe,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
        )
    assert ran.returncode == 4
    assert "pipe was closed" in ran.stderr and "Traceback" not in ran.stderr


def test_a_broken_installation_is_no_verdict():
    code = "import sys; sys.modules['pydantic'] = None; from privguard.cli import main; main(['gate', 'audit'])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 4
