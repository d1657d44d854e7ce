"""The wheel that Dataflow's workers install."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from bpe import InputError
from pipelines.runners import wheel
from tests.support import ROOT, unguarded_environment


def names(protocols):
    return {Requirement(line).name for line in wheel.requirements(protocols)}


def test_only_the_drivers_in_use_are_asked_for():
    assert {"numba", "fsspec", "pyarrow"} <= names([])
    assert names(["gs"]) - names([]) == {"gcsfs"}
    assert names(["s3a", "abfs", "https", "zip"]) - names([]) == {"s3fs", "adlfs", "azure-core", "azure-storage-blob"}
    assert {name.replace("_", "-") for name in names(["hf"]) - names([])} == {"huggingface-hub"}
    assert "fsspec[github]" in wheel.requirements(["github"])
    beams = [line for line in wheel.requirements(["gs"]) if "beam" in line]
    assert beams == [f"apache-beam=={metadata.version('apache-beam')}"]


def test_a_copy_that_was_never_installed_says_so(monkeypatch):
    monkeypatch.setattr(wheel, "_NAME", "never-installed")
    with pytest.raises(InputError, match="pip install"):
        wheel.requirements([])


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_every_kind_of_install_ships_the_same_wheel(origin, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("bpe", "pipelines"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "beam_bpe_command.py"):
        shutil.copy(ROOT / name, source)

    def run(*command):
        subprocess.run(command, check=True, cwd=source, env=unguarded_environment(), capture_output=True)

    uv = [sys.executable, "-m", "uv"]
    if origin == "wheel":
        run(*uv, "build", "--wheel", "--python", sys.executable)
        (package,) = source.glob("dist/*.whl")
    else:
        run("git", "init")
        run("git", "add", ".")
        run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Test")
        package = f"git+{source.as_uri()}"
    run(*uv, "pip", "install", "--no-deps", "--python", sys.executable, "--target", site, package)
    shutil.rmtree(source)

    code = (
        "from pathlib import Path; from pipelines.runners import wheel; print(wheel.__file__, "
        "*wheel.requirements(['gs']), wheel.write_wheel(Path(), ['numba']), sep='\\n')"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests/guard"), str(site)])}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    module, *requirements, name = output.splitlines()
    assert module.startswith(str(site))
    assert any(line.startswith("gcsfs") for line in requirements)
    assert (tmp_path / name).read_bytes() == wheel.write_wheel(site, ["numba"]).read_bytes()
    with zipfile.ZipFile(tmp_path / name) as shipped:
        assert "bpe/splitting/unicode.json" in shipped.namelist()
        assert not [name for name in shipped.namelist() if "__pycache__" in name]
