"""The output folder of `export`, which may also hold a language model's weights and other files of the user's."""

from dataclasses import dataclass

from bpe.errors import InputError
from bpe.formats import huggingface, ours, sentencepiece, tiktoken, transformers
from bpe.formats.manifest import LATEST, MANIFEST
from bpe.model.vocabulary import Vocabulary
from bpe.storage import Location
from pipelines.output.folder import check_writable

_NAMES = (huggingface.NAME, transformers.CONFIG, tiktoken.NAME, *transformers.OVERRIDING)


@dataclass(frozen=True)
class ExportFolder:
    location: Location
    overwrite: bool

    def check(self, vocabulary: Vocabulary) -> set[str]:
        """Refuse a folder that this vocabulary cannot be exported to. Return the names of the files in it."""
        folder = self.location
        if folder.entry():
            raise InputError(f"the output {folder} is a file; it must be a folder")
        check_writable(folder)
        there = set(folder.children())
        if there & {MANIFEST, LATEST}:
            raise InputError(f"{folder} holds a trained model or its versions; export to another folder")
        names = {*_NAMES, *ours.in_the_way(vocabulary) & {sentencepiece.NAME}}
        if not self.overwrite and (in_the_way := there & names):
            raise InputError(f"{folder} already has a {min(in_the_way)}; use --overwrite to replace it")
        return there

    def publish(self, files: dict[str, bytes]) -> None:
        """Write the files. If one cannot be written, the earlier ones are put back as they were."""
        folder = self.location
        old = {name: (folder / name).read() for name in files.keys() & folder.children()}
        written = []
        try:
            for name, data in files.items():
                (folder / name).write(data)
                written.append(name)
        except Exception:
            for name in written:
                if name in old:
                    (folder / name).write(old[name])
                else:
                    (folder / name).remove()
            raise
