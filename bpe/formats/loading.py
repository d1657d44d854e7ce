"""Open a MODEL, in whichever format it is."""

from typing import NamedTuple

from bpe.errors import InputError
from bpe.formats import huggingface, ours
from bpe.formats.folder import VERSIONS, Finished
from bpe.formats.manifest import LATEST, MANIFEST, Manifest, Settings, repair
from bpe.model.vocabulary import Vocabulary
from bpe.storage import Location


class Model(NamedTuple):
    vocabulary: Vocabulary
    location: Location
    manifest: Manifest | None = None  # only ours have one

    @property
    def settings(self) -> Settings:
        return self.manifest.settings if self.manifest else Settings(**self.vocabulary.rules.to_json())


def load_model(location: Location) -> Model:
    if (location.name.lower().endswith(".json") or not location.is_http) and location.entry():
        return Model(huggingface.read_tokenizer_json(location.read(), str(location)), location)
    while found := Finished.find(location):
        try:
            return Model(ours.read(found), *found)
        except InputError:
            if Finished.find(location) == found:  # else it was replaced just now
                raise
    if (location / "tokenizer.json").entry():
        raise InputError(
            f"{location} has no {MANIFEST}, so it is not a finished model; "
            "if it is another tool's, name the tokenizer.json in it"
        )
    if (location / VERSIONS).is_folder():
        raise InputError(f"{location} has versions but no {LATEST}; {repair(location)}")
    raise InputError(f"no model at {location}: expected a folder with {MANIFEST} or {LATEST}, or a tokenizer.json")
