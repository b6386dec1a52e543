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


def test_no_source_folder_has_more_than_20_files():
    files = [file for package in PACKAGES for file in (CHECKOUT / package).rglob("*.*") if file.suffix != ".pyc"]
    sizes = Counter(file.parent for file in files)
    assert len(sizes) > 30 and [folder for folder, count in sizes.items() if count > 20] == []
