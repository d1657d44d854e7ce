"""Type aliases for JSON objects and for the paths or URLs that users give."""

import os
from typing import Any

Json = dict[str, Any]
Url = str | os.PathLike[str]
