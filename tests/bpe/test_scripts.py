"""The rule that keeps an extension to some scripts, and the check of bans."""

import collections
import functools
import itertools
import random
import sys
from dataclasses import replace

import pytest
import regex
import tiktoken

from bpe import InputError, Tokenizer
from bpe.formats import sentencepiece
from bpe.model.alphabet import Alphabet
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.dialects import charsets
from bpe.splitting.rules import AddedToken, SplitRules
from bpe.splitting.spacing import Sentences
from bpe.splitting.splitter import Splitter
from bpe.training.letters import count_characters, new_letters
from bpe.training.limits import Limits, check_ban
from bpe.training.scripts import JAPANESE, NAMES, Scripts, check_script, main_scripts
from bpe.training.trainer import MergeRules, Trainer
from bpe.words.table import WordCounter
from bpe.words.texts import Texts
from tests.pieces import processor
from tests.support import translations

# For each script, some of its characters, and characters of other scripts that share bytes with those.
CHARACTERS = {
    "Greek": ("αβςώἀ\u1fc1", "\u0387\u0385ϣ\u0342¨ḁб"),
    "Cyrillic": ("абя҂", "\u0485α\u0301"),
    "Tamil": ("கம்ி", "ଡకক丕"),
    "Thai": ("กาเ่", "฿ກ丁"),
    "Devanagari": ("कािे्", "।\u0951ক"),
    "Georgian": ("აბႠ", "჻ႏᄀ"),
    "Han": ("中丁䶵々\U00020001", "䷀、กの"),
    "Hiragana": ("のあん", "ア\u3099ー、"),
    "Deseret": ("\U00010400\U00010428", "\U00010450\U00010300🙂"),
}
scripts_of = functools.cache(Scripts)


def tables_of(documents, rules):
    counter = WordCounter()
    counter.add(Splitter(rules).split(Texts.of([text.encode() for text in documents])).words)
    return [counter.drain()]


def extended(base, documents, tokens, scripts=None):
    tables = tables_of(documents, base.word_rules)
    start = base.with_letters(new_letters(base, tables, 10**4, 1.0, scripts))
    limits = Limits(alphabet=Alphabet.of(base.word_rules), scripts=scripts)
    trainer = Trainer.start(start, MergeRules(len(start) + tokens, 1, limits=limits), tables)
    collections.deque(trainer.run())
    return trainer.vocabulary()


def random_documents(chance, characters, number):
    return ["".join(chance.choices(characters, k=chance.randint(1, 12))) for _ in range(number)]


def ids_in_each_reader(vocabulary, documents):
    ours = Tokenizer(vocabulary).encode_batch(documents)
    if vocabulary.alphabet.name == "characters":
        return ours, processor(sentencepiece.files(vocabulary)["tokenizer.model"]).encode(documents)
    if vocabulary.rules.normalize != "none":
        return ours
    ranks = tiktoken.Encoding("", pat_str=r"[\s\S]+", mergeable_ranks=vocabulary.ordinary_ids, special_tokens={})
    return ours, [ranks.encode(text) for text in documents]


@pytest.mark.parametrize("alphabet", ["bytes", "characters"])
@pytest.mark.parametrize("name", CHARACTERS)
def test_text_without_the_script_keeps_its_ids(name, alphabet):
    own, neighbours = CHARACTERS[name]
    foreign = neighbours + "ab 1.\n"
    assert not regex.search(rf"\p{{Script={name}}}", foreign)
    learned = 0
    changed_without_the_rule = 0
    for seed in range(8):
        chance = random.Random(f"{name} {seed}")
        if alphabet == "bytes":
            rules = SplitRules.of(chance.choice(["none", "gpt2", "o200k"]), chance.choice(["none", "none", "nfc"]))
        else:
            rules = SplitRules((Sentences(*(chance.random() < 0.5 for _ in range(3))),), added=(AddedToken("<unk>"),))
        base = Vocabulary.of_bytes(rules)
        if alphabet == "characters":
            base = replace(base, token_config=replace(base.token_config, roles={"unk_token": "<unk>"}))
        # A base with few merges has tokens that begin or end within a character.
        known = chance.sample(own + foreign, 6)
        base = extended(base, random_documents(chance, known, 20), chance.randint(0, 12))
        base = replace(base, ignore_merges=alphabet == "bytes" and chance.random() < 0.5)

        others = random_documents(chance, foreign, 100)
        corpus = [*random_documents(chance, own * 3 + foreign, 100), *others]
        kept = extended(base, corpus, 150, scripts_of((name,), rules.normalize != "none"))
        before = ids_in_each_reader(base, others)
        assert ids_in_each_reader(kept, others) == before, seed
        learned += len(kept) - len(base)
        changed_without_the_rule += ids_in_each_reader(extended(base, corpus, 150), others) != before
    assert learned and changed_without_the_rule == 8


@pytest.mark.parametrize("name", CHARACTERS)
def test_no_part_of_any_foreign_character_is_allowed(name):
    assigned = charsets.listed(charsets.ALL ^ charsets.categories("Cn Cs Co"))
    foreign = regex.sub(rf"\p{{Script={name}}}", "", "".join(map(chr, assigned[assigned < 0x20100].tolist())))
    near = {ord(one) >> 7 for one in CHARACTERS[name][0]}
    parts = set()
    for character in foreign:
        data = character.encode()
        spans = itertools.combinations(range(len(data) + 1), 2)
        parts.update(data[a:b] for a, b in spans if b - a < len(data) or ord(character) >> 7 in near)
    assert not any(map(scripts_of((name,), False).allow, parts))


@pytest.mark.parametrize(
    ("names", "token", "is_allowed"),
    [
        (("Tamil",), b" \xe0\xae", True),
        (("Han",), b"\xe5", True),
        (("Han",), b"\xe4", False),  # the hexagrams
        (("Han",), b"\xf0\xa0", True),
        (("Thai",), b"\xe0\xb8", False),  # the baht sign
        (("Thai", "U+0E3F"), b"\xe0\xb8", True),
        (("Devanagari",), "।".encode(), False),
        (("Greek",), b"\xb1\xce", False),
        (("Greek",), b"\xb1\xce\xb1", True),
    ],
)
def test_the_beginning_of_a_character_is_allowed_unless_it_is_shared(names, token, is_allowed):
    assert scripts_of(names, False).allow(token) == is_allowed


def test_a_character_that_nfc_composes_from_foreign_ones_is_foreign():
    assert scripts_of(("Greek",), False).allow("\u1fc1".encode())
    assert [scripts_of(("Greek",), True).allow(one.encode()) for one in "\u1fc1ώ"] == [False, True]


def test_every_script_of_unicode_16_has_its_name():
    assigned = charsets.listed(charsets.ALL ^ charsets.categories("Cn Cs Co"))
    classes = "".join(rf"\p{{Script={name}}}" for name in (*NAMES, "Common", "Inherited"))
    assert regex.sub(f"[{classes}]+", "", "".join(map(chr, assigned.tolist()))) == ""


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("Greak", "did you mean 'Greek'"),
        ("Japanese", "'Han' and 'Hiragana' and 'Katakana'"),
        ("", "examples are"),
        ("common", "shared by all scripts"),
        *((f"U+{point:04X}", "is ASCII, stands for a space") for point in (0x20, 0x2581, 0x378, sys.maxunicode + 1)),
    ],
)
def test_a_wrong_name_is_refused(name, why):
    with pytest.raises(InputError, match=why):
        check_script(name)


@pytest.mark.parametrize(
    ("language", "names"), [("el", ("Greek",)), ("de", ("Latin",)), ("zh_Hans", ("Han",)), ("ja", JAPANESE)]
)
def test_the_main_script(language, names):
    assert main_scripts(count_characters(tables_of(translations(language), SplitRules.of("gpt2")))) == names


@pytest.mark.parametrize("ban", ["", "a*", "x|", "^", r"\Z", "^[^a]*", "(?i)(?:ab)?$"])
def test_a_ban_that_matches_every_token_is_refused(ban):
    with pytest.raises(InputError, match="would ban every token"):
        check_ban(ban)


@pytest.mark.parametrize(
    ("ban", "token"), [(r"^[^\p{Greek}]*\Z", "α"), ("^(?!.*ñ)", "añ"), (r"^[a-z]*$", "A1"), (r"(?<!x)\Z", "ax")]
)
def test_a_ban_that_matches_empty_text_may_still_allow_tokens(ban, token):
    limits = Limits((check_ban(ban),))
    assert limits.allow(token.encode()) and not limits.allow(b"ab")
