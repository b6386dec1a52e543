"""Settings from flags, variables and a file."""

from pathlib import Path

import pytest

from netmodel.errors import InputError
from runtime.settings import Address, Settings, load_settings


@pytest.fixture
def config(tmp_path):
    def write(text):
        (path := tmp_path / "settings.yaml").write_text(text)
        return path

    return write


def test_flags_win_over_variables_and_those_over_the_file(config):
    variables = {"MIRRORPLANE_CONFIG": str(config("k: 2\nrouter: ecmp\nplanner: milp")), "MIRRORPLANE_ROUTER": "lcp"}
    settings = load_settings(None, variables | {"MIRRORPLANE_PLANNER": "drl"}, planner="search", fabric=None)
    assert (settings.k, settings.router, settings.planner, settings.fabric) == (2, "lcp", "search", None)


def test_settings_reach_another_process_whole():
    settings = Settings(protect="h1, h2", staged=False, drain_s=0.5, ocs="[::1]:99", journal="a b.sqlite")
    assert load_settings(None, settings.environment()) == settings


@pytest.mark.parametrize(
    ("text", "variables", "reason"),
    [
        ("routr: ksp", {}, "routr"),
        ("k: 1", {"MIRRORPLANE_ROUTR": "ksp"}, "did you mean MIRRORPLANE_ROUTER"),
        ("k: 0", {}, "k: "),
        ("k: 1", {"MIRRORPLANE_DRAIN_S": "nan"}, "drain_s"),
        ("k: 1", {"MIRRORPLANE_COOLDOWN_S": "inf"}, "cooldown_s"),
        ("ocs: polatis", {}, "host:port"),
        ("format: 2", {}, "upgrade"),
    ],
)
def test_a_typo_is_an_error(config, text, variables, reason):
    with pytest.raises(InputError, match=reason):
        load_settings(config(text), variables)


def test_a_refused_token_is_not_repeated():
    with pytest.raises(InputError, match="token") as refusal:
        load_settings(None, {"MIRRORPLANE_TOKEN": "hunter2"})
    assert "hunter2" not in str(refusal.value)


def test_files_that_the_settings_file_names_lie_beside_it(config):
    path = config("fabric: racks.yaml\njournal: log/journal.sqlite\ntls_ca: /etc/ca.pem\nrouter: own.safetensors")
    settings = load_settings(path, {})
    assert (settings.fabric, settings.router) == (str(path.parent / "racks.yaml"), str(path.parent / "own.safetensors"))
    assert (settings.journal, settings.tls_ca) == (path.parent / "log/journal.sqlite", Path("/etc/ca.pem"))
    assert load_settings(config("format: 1\nfabric: fattree:4"), {}).fabric == "fattree:4"


def test_every_listener_is_on_loopback_by_default():
    settings = Settings()
    assert all(Address.parse(getattr(settings, name)).loopback for name in ("openflow", "http", "collector", "sflow"))


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("ocs_password: @hunter2", "ocs_password"),
        ("ocs_password: *hunter2", "ocs_password"),
        ("ocs_password: [hunter2]", "ocs_password"),
        ('ocs_password: "hunter2', "not valid YAML"),
        ("ocs_pasword: hunter2", "ocs_pasword"),
        ("token: hunter2", "token"),
        ("token:hunter2", "not valid YAML"),
        ("token=hunter2: x", "token"),
        ("ocs: restconf://admin:hunter2@192.0.2.1:8008", "ocs"),
        ("collector: admin:hunter2@192.0.2.1", "collector"),
    ],
)
def test_an_error_names_the_line_and_the_key_but_no_value(tmp_path, line, named):
    (tmp_path / "s.yaml").write_text(f"k: 3\n{line}\n")
    with pytest.raises(InputError, match=rf"line \d: .*{named}") as refusal:
        load_settings(tmp_path / "s.yaml", {})
    assert "hunter2" not in str(refusal.value)
