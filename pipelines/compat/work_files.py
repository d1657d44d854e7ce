"""How to recognize the work files of release 1.0.

This is apart from `counts`, which reads them, because commands that only list or remove files do not load Numba.
"""

OLD_RECORD_FORMAT = 1  # the `format_version` of its JSON records
ARROW_SUFFIX = ".arrow"  # of its count files
