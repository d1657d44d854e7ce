"""Build the wheel that remote workers install, from the same code that the launcher runs.

It is written from the imported packages' folders, so it needs no source tree, build backend or network,
and comes out the same whether this package was installed from a checkout, a wheel or a git URL.
"""

import base64
import hashlib
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

import fsspec
from packaging.requirements import Requirement

import bpe
import pipelines
from bpe.errors import InputError
from bpe.storage import EXTRAS

_NAME = "beam-bpe"
_BEAM = "apache-beam"
_WHEEL = f"Wheel-Version: 1.0\nGenerator: {_NAME}\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def requirements(protocols: Iterable[str]) -> list[str]:
    """Return a worker's requirements for URLs of these protocols. Beam installs no extras, so each is listed."""
    try:
        declared = [Requirement(line) for line in metadata.requires(_NAME) or ()]
    except metadata.PackageNotFoundError:
        raise InputError(
            f"{_NAME} is not installed, so what its workers need is unknown; run pip install '.[gcp]'"
        ) from None
    # The workers' image brings Beam, which must stay at the launcher's version.
    needed = {f"{_BEAM}=={metadata.version(_BEAM)}"}
    extras = {""}
    for protocol in protocols:
        if protocol in EXTRAS:
            extras.add(EXTRAS[protocol])
        else:
            needed.update(_other_drivers(protocol))
    for requirement in declared:
        marker = requirement.marker
        requirement.marker = None
        if requirement.name != _BEAM and (not marker or any(marker.evaluate({"extra": e}) for e in extras)):
            needed.add(str(requirement))
    return sorted(needed)


def _other_drivers(protocol: str) -> list[str]:
    """Return the requirements for a protocol that none of our extras covers."""
    package = fsspec.get_filesystem_class(protocol).__module__.partition(".")[0]
    if package != "fsspec":
        return list(metadata.packages_distributions().get(package, ()))
    is_extra = protocol in (metadata.metadata("fsspec").get_all("Provides-Extra") or ())
    return [f"fsspec[{protocol}]"] if is_extra else []


def write_wheel(folder: Path, requires: Iterable[str]) -> Path:
    """Write the wheel into `folder`, and return its path."""
    stem = f"{_NAME.replace('-', '_')}-{bpe.__version__}"
    headers = ["Metadata-Version: 2.1", f"Name: {_NAME}", f"Version: {bpe.__version__}"]
    headers += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = dict(_package_files())
    files[f"{stem}.dist-info/METADATA"] = "\n".join([*headers, ""]).encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[record] = "\n".join([*rows, f"{record},,", ""]).encode()

    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # with a fixed date, so that the same code gives the same bytes
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return wheel


def _package_files() -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file to ship, leaving out hidden files and compiled caches."""
    for package in (bpe, pipelines):
        folder = Path(package.__path__[0])
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder.parent)
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
                yield name.as_posix(), path.read_bytes()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
