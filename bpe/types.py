"""Names for what comes in from users and files, and goes back out."""

import os
from typing import Any

Json = dict[str, Any]
Url = str | os.PathLike[str]
