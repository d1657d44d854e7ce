"""The entry point of the `bpe` command.

`pipelines` and `bpe` are common names, so a package of the user's own may come earlier on Python's path. This module
has a name that nobody else uses, and imports the two packages from the folder that it is installed in.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import NoReturn


def main() -> NoReturn:
    for name in ("bpe", "pipelines"):
        spec = importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(__file__)])
        assert spec and spec.loader, f"the installation of beam-bpe has no package {name}"
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])

    from pipelines import cli

    cli.main()
