"""Small tokenizers for the page to show."""

import json

from bpe.formats import huggingface
from bpe.formats.loading import load_tokenizer
from bpe.model.vocabulary import Merge, Vocabulary
from bpe.splitting.rules import AddedToken, SplitRules
from bpe.storage import Location
from tests.support import write


def saved(folder, vocabulary):
    content = huggingface.write(vocabulary, *huggingface.ids_and_pairs(vocabulary))
    return write(folder / "tokenizer.json", json.dumps(content))


def with_rules(folder, model, pattern, normalize="none"):
    """The merges of `model` under other rules, with special tokens of which one begins the other."""
    trained = load_tokenizer(Location.of(model)).vocabulary
    vocabulary = Vocabulary.of_bytes(SplitRules.of(pattern, normalize)).extended(trained.merges)
    return saved(folder, vocabulary.with_added(map(AddedToken, ["<|end|>", "<|end|>!"])))


def spelling_out(words):
    """A vocabulary without a pattern, in which each of the words grows a byte at a time."""
    vocabulary = Vocabulary.of_bytes(SplitRules.of("none"))
    for word in map(str.encode, words):
        for end in range(2, len(word) + 1):
            if word[:end] not in (ids := vocabulary.ordinary_ids):
                merge = Merge(ids[word[: end - 1]], ids[word[end - 1 : end]], len(vocabulary))
                vocabulary = vocabulary.extended([merge])
    return vocabulary


def shown_ids(page):
    return list(map(int, page.locator("#pieces small").all_text_contents()))
