import pytest

from bpe.formats.manifest import Inputs
from bpe.splitting.pre_tokenizers import Digits, Pattern, PrefixSpace
from bpe.splitting.rules import SplitRules
from bpe.splitting.spacing import Sentences, Spaces


def test_a_misspelled_field_is_refused():
    assert Inputs(files=1).but(bytes=2).to_json() == {"files": 1, "bytes": 2}
    with pytest.raises(TypeError, match="Inputs has no field 'byets'"):
        Inputs().but(byets=2)


def test_a_key_from_a_later_release_survives_a_change():
    assert Inputs.model_validate({"files": 1, "later": 2}).but(files=3).to_json() == {"files": 3, "later": 2}


@pytest.mark.parametrize(
    ("steps", "stored"),
    [
        ((Digits(True), Pattern("deepseek", 2)), "single digits + deepseek with --digits 2"),
        ((Digits(False), PrefixSpace(), Pattern("gpt2")), "runs of digits + prefix space + gpt2"),
        ((Spaces(False),), "SentencePiece's with no dummy prefix"),
        ((Sentences(),), "SentencePiece's"),
        (
            (Sentences(False, False, False),),
            "SentencePiece's with --no-dummy-prefix --no-split-digits --no-split-by-script",
        ),
        ((), "none"),
    ],
)
def test_rules_are_stored_as_release_1_1_spelled_them_and_shown_in_plain_words(steps, stored):
    rules = SplitRules(steps)
    assert rules.to_json()["pattern"] == stored
    assert SplitRules.from_json(rules.to_json()) == rules
    assert "--" not in str(rules)
