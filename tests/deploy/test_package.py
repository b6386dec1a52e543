"""The package as it is installed away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from configparser import ConfigParser

import yaml

from runtime.settings import load_settings
from tests.topo.live import BIN, CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
PACKAGES = [name.replace("mirrorplane_", "client/mirrorplane_") for name in PROJECT["tool"]["mypy"]["packages"]]


def names(requirements):
    return {re.match(r"[\w.-]+", line)[0].lower().replace("_", "-") for line in requirements}


def test_the_requirements_pin_all_that_the_project_declares():
    pins = [line for line in (CHECKOUT / "requirements.txt").read_text().splitlines() if line[:1].isalnum()]
    extras = [line for lines in PROJECT["project"]["optional-dependencies"].values() for line in lines]
    assert all("==" in pin for pin in pins)
    assert names(PROJECT["project"]["dependencies"] + extras) <= names(pins)


def test_a_wheel_holds_every_file_and_runs_an_experiment(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for package in PACKAGES:
        shutil.copytree(CHECKOUT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    wanted = {str(path.relative_to(source)).removeprefix("client/") for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert wanted <= set(wheel.namelist())
        wheel.extractall(site)
    command = ["-m", "mirrorplane", "experiment", "paper", "--simulate", "--arms", "radrl", "--steps", "20", "--json"]
    output = subprocess.check_output([sys.executable, *command], cwd=site, env=os.environ | {"PYTHONPATH": str(site)})
    assert json.loads(output)["arms"]["radrl"]["rewires"] == 1


def test_the_client_installs_alone_into_an_empty_environment(tmp_path):
    shutil.copytree(CHECKOUT / "client", tmp_path / "client", ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", tmp_path / "client"], check=True)
    venv.create(tmp_path / "empty")
    python, wheel = tmp_path / "empty/bin/python", next(tmp_path.glob("client/dist/*.whl"))
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel], check=True)
    installed = sorted(path.name.partition("-")[0] for path in tmp_path.glob("empty/lib/*/site-packages/*"))
    assert installed == ["mirrorplane_client"] * 2  # The package, and what describes it.
    subprocess.run([python, "-I", "-c", "import mirrorplane_client.slurm"], check=True)


def test_the_units_run_commands_that_exist_with_the_example_settings():
    units = sorted((CHECKOUT / "deploy" / "systemd").glob("*.service"))
    assert len(units) == 3
    for path in units:
        unit = ConfigParser(interpolation=None)
        unit.read(path)
        program, *arguments = unit["Service"]["ExecStart"].split()
        subprocess.run([BIN / program.rpartition("/")[2], *arguments, "--help"], check=True, capture_output=True)
    settings = load_settings(CHECKOUT / "deploy" / "mirrorplane.yaml", {})
    assert settings.advise_only and settings.fabric == str(CHECKOUT / "deploy" / "equipment.yaml")


def test_the_cloud_init_file_is_cloud_config():
    text = (CHECKOUT / "deploy" / "cloud-init.yaml").read_text()
    assert text.startswith("#cloud-config\n") and "git" in yaml.safe_load(text)["packages"]
