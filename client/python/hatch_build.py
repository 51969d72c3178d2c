"""Makes the package `sillage.v1` from the protos, each time a wheel is built."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Stubs(BuildHookInterface):
    """Runs protoc before the wheel's files are gathered."""

    def initialize(self, _version: str, _build_data: dict[str, Any]) -> None:
        """Replaces the stubs of any earlier build."""
        root = Path(self.root)
        # A source archive carries its own copy of the protos.
        protos = root / "proto" if (root / "proto").is_dir() else root.parent.parent / "proto"
        files = sorted(protos.glob("sillage/v1/*.proto"))
        if not files:
            raise FileNotFoundError(f"{protos} has no protos; build in a whole clone of Sillage")
        stubs = root / "src/sillage/v1"
        shutil.rmtree(stubs, ignore_errors=True)
        outputs = [f"--{kind}_out={root / 'src'}" for kind in ("python", "pyi", "grpc_python")]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={protos}"]
        subprocess.run([*protoc, *outputs, *files], check=True)
        (stubs / "__init__.py").write_text('"""The messages and stubs of the gRPC API."""\n')
