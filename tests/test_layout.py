import ast
from collections import Counter

from tests.deploy.test_package import PACKAGES
from tests.topo.live import CHECKOUT


def test_no_two_classes_share_a_name():
    files = [file for package in (*PACKAGES, "tests") for file in (CHECKOUT / package).rglob("*.py")]
    names = Counter(
        node.name for file in files for node in ast.parse(file.read_text()).body if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
