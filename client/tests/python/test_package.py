"""What the wheel holds."""

from importlib.metadata import files, version
from pathlib import Path

from nodes import BINARY, run

import sillage


def test_the_package_is_installed_from_a_wheel_with_types_and_stubs():
    installed = {str(file): file.locate() for file in files("sillage")}
    assert installed["sillage/__init__.py"] == Path(sillage.__file__)
    assert {"sillage/py.typed", "sillage/v1/cluster_pb2.pyi"} <= installed.keys()


def test_its_version_is_that_of_the_node():
    assert run(BINARY, "--version").split()[1] == version("sillage")
