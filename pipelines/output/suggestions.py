"""Spell the remedies of an audit as command-line flags, which is how jobs report them and manifests store them."""

import shlex

from bpe.types import Json


def with_suggestions(audit: Json) -> Json:
    """Return a copy of an audit in which each kind has a `suggestion` of flags in place of its `remedy` of options."""
    kinds = {}
    for kind, found in audit["kinds"].items():
        kinds[kind] = {key: value for key, value in found.items() if key != "remedy"}
        kinds[kind]["suggestion"] = as_flags(found["remedy"])
    return audit | {"kinds": kinds}


def as_flags(options: Json) -> str:
    r"""Spell options as flags, quoted for a shell.

    >>> print(as_flags({"ban": [r"\S{33}", "abc"], "whole_characters": True, "max_token_bytes": 64}))
    --ban '\S{33}' --ban abc --whole-characters --max-token-bytes 64
    """
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif isinstance(value, list):
            for item in value:
                words += [flag, item]
        else:
            words += [flag, str(value)]
    return shlex.join(words)
