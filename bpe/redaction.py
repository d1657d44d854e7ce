"""Keep credentials out of everything that is printed or stored."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

# In Azure's URLs, what comes before the @ is a container.
_USER = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)(?:[^/\s]+|[^/\s@:]*:(?!\d+/)\S*?)@(?=[^@/\s]*(?:[/\s]|$))")
# Outside HTTP, a question mark with no = after it belongs to a glob.
_QUERY = re.compile(r"(https?://[^\s?'\"]*\?|\w://[^\s?'\"]*\?(?=[^\s'\"]*=))[^\s'\"]*[^\s'\":,;.)]")
# A job's link does not work without its query, which only names the project.
_CONSOLE_LINK = re.compile(r"https://console\.cloud\.google\.com/[-\w/]*\?project=[-a-z0-9.:]+")
_SECRET_KEY = re.compile(r"key|secret|token|pass|credential|auth|sas|connection|cookie|sig", re.I)
_known: set[str] = set()


def remember(url: str, options: Mapping[str, Any]) -> None:
    """Learn the secrets in a URL and its storage options, in case a library's error repeats one."""
    found = [user.rstrip("@").split(":", 1)[-1] for user in _USER.findall(url)]
    pairs = (pair.partition("=") for pair in url.partition("?")[2].split("&"))
    found += [value for name, _, value in pairs if _SECRET_KEY.search(name)]
    _known.update(form for secret in [*found, *_secret_values(options)] for form in (secret, unquote(secret)))


def _secret_values(value: Any, secret: bool = False) -> list[str]:
    if isinstance(value, Mapping):
        inner = (_secret_values(item, secret or bool(_SECRET_KEY.search(str(key)))) for key, item in value.items())
        return [found for values in inner for found in values]
    return [value] if secret and isinstance(value, str) else []


def redact_url(text: str) -> str:
    """Hide the user and the query of each URL in a text.

    For example, `https://me:pw@host/a?sig=1` becomes `https://***@host/a?***`.
    """
    return _QUERY.sub(_without_query, _USER.sub("***@", text)) if "://" in text else text


def _without_query(url: re.Match[str]) -> str:
    link = _CONSOLE_LINK.match(url.string, url.start())
    return url[0] if link and link.end() >= url.end() else f"{url[1]}***"


def redact(text: str) -> str:
    """Hide the credentials in a text's URLs, and every secret that `remember` has seen."""
    text = redact_url(text)
    for secret in sorted(_known, key=len, reverse=True):
        if len(secret) >= 8:  # shorter ones, such as `anon`, would blank out ordinary words
            text = text.replace(secret, "***")
    return text
