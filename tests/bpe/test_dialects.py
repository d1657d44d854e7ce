"""Custom patterns mean the same here, in Hugging Face and in tiktoken."""

import pytest
from hypothesis import assume, given, settings
from tiktoken_ext import openai_public
from tokenizers import Regex, normalizers

from bpe import InputError
from bpe.splitting import dialects, unicode
from bpe.splitting.automaton import compile_automaton
from bpe.splitting.dialects import charsets
from bpe.splitting.dialects.parser import parse
from bpe.splitting.dialects.stored import Stored
from bpe.splitting.pre_tokenizers import PATTERNS
from tests.patterns import ALPHABET, ENGINES, cases, load_in_tiktoken, our_words, ours, several, theirs
from tests.support import real_documents

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LEAD, _CONTRACTION = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
KIMI = (
    rf"[\p{{Han}}]+|{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
DEEPSEEK = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXTS = [
    *("".join(ALPHABET[start::7]) for start in range(7)),
    *("the 世界 pL U00004e00一", "aab b ab aB C aC\n", "a\tb 0fg\n\nx\n", "1234567 x²y a\u200db", "Àé×ÿ ß ss İiıI"),
    *("a[b]&&c\\d", "Mr. Li. So", "\u0558\u3040 \u3040\u3040"),
]
EVERY_CHARACTER = unicode.text_of(charsets.listed(charsets.SCALARS))


def assert_written_equal(stored, engine, texts=TEXTS):
    written = dialects.write(stored, engine)
    assert written.unequal == ()
    assert theirs(written.expression, texts, engine) == ours(stored, texts, engine)
    back = dialects.read(written.expression, engine)
    assert ours(back, texts, engine) == ours(stored, texts, engine)
    assert dialects.write(back, engine) == written


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "expression",
    [
        *(expression for steps in PATTERNS.values() for expression in steps),
        DEEPSEEK,
        r"[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"\p{Han}|\p{Lu}\p{Ll}*|\d{1,2}?|(?<=\s)\S+|(.)\1",
    ],
)
def test_an_expression_that_means_the_same_is_left_as_it_is(expression, engine):
    assert dialects.read(expression) == dialects.read(expression, engine) == expression
    assert dialects.write(expression, engine) == (expression, ())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "expression",
    several(r"""[\p{L}&&[^\p{Han}]]+ \pL+ \U00004e00
    \h+ a{2}?b (?m).+ a(?i)b|c (?s).{1,3} (?s:..) (?P<w>\w+) \p{Script=Han}+
    [\xc0-\xff]+ (?a)\w+ (?a)\b.+?\b (?V1)[\w--\d]+ (?V1)[[a-z]~~[aeiou1]]+ \w+|\W \b.+?\b ^\S+|\s+$ \n^ .\Z (?-m).$
    (?i)[a-z]+ (?i)ss|ß (?i)\p{Lu}+ [[:alnum:]]+ [[:punct:]]+ [^\s[]+ [a-c--b~~]+ \<|\> (?x)a\x20#b (?P<c>.)(?P=c)
    (?<!\bMr)\. (?<=^|\s)\w+ (?<=\w\b). (?<=[\w&&[^a]]). (?:^|a)?b \p{L}{1,300} \R \m. \p{scx=Han} x{,}y|a{
    a(?i)+b $.*\n (?V1)(?i:'s|'ll)|[\w&&\D]+ (?<=a*?b{,2})\w"""),
)
def test_what_the_engines_would_misread_is_written_anew(expression, engine):
    assert_written_equal(dialects.read(expression), engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("stored", [r"[a&&b]+", r"[[a]b]", r"\d{1,3}+"])
def test_what_is_stored_is_written_with_the_meaning_it_was_stored_with(stored, engine):
    assert our_words(r"[a&&b]+", "xa&b") == ["x", "a&b"]
    assert_written_equal(stored, engine)


@pytest.mark.parametrize(
    ("stored", "engines", "construct"),
    [
        (r"\X", ENGINES, r"\X"),
        (r"\Ga|b\Kc", ENGINES, r"\K"),
        (r"(?i)(.)\1", ENGINES, "back-reference"),
        (r"\((?:[^()]|(?R))*\)", ENGINES, "(?R)"),
        (r"(a)?(?(1)b|c)", ENGINES, "condition"),
        (r"(?:cat){e<=1}", ENGINES, "fuzzy"),
        (r"a(*SKIP)(*FAIL)|.", ENGINES, "(*SKIP)"),
        (r"(?V1)(?i)ss", ENGINES, "ß"),
        (r"(?i:'s)\b|[^a-z\s]", ENGINES, "negated class"),
        (r"(?<=ab*+)c", ENGINES, "possessive"),
        (r"(?i)a|\pL", ENGINES, "whole alternative"),
        (r"(?r)..", ENGINES, "(?r)"),
        (r"(?:|a)+b", ENGINES, "may be empty"),
        (r"(?=b)|b+", ENGINES, "empty text"),
        (r"(?=[A-Z])", ["tiktoken"], "empty text"),
        (r"(?<=(?:\b|x)a+)b", ENGINES, "look-behind"),
        (r"(?<=(?=ab).)b", ["huggingface"], "(?=ab)"),
        (r"a{1,200000}", ["huggingface"], "100,000"),
    ],
)
def test_a_construct_with_no_equal_is_named_and_the_expression_still_loads(stored, engines, construct):
    for engine in ENGINES:
        written = dialects.write(stored, engine)
        assert (construct in " ".join(written.unequal)) == (engine in engines)
        theirs(written.expression, [], engine)


@pytest.mark.parametrize("expression", [r"[[\]]", r"[^\s[]+|[a-z]+", r"[][]", r"[A-[]]", r"[a\&&b]", r"[[:alpha:]]+"])
def test_a_bracket_that_opens_no_class_stays_a_bracket(expression):
    assert dialects.read(expression) == expression


@pytest.mark.parametrize("expression", [KIMI, BLOOM, r"[a[^\w]]+", r"[\w&&\D&&[^a-c]]++", r"[^a-z&&[^b]]", r"[]a[b]]"])
def test_users_write_nested_classes_as_the_engines_read_them(expression):
    stored = dialects.read(expression)
    assert dialects.read(stored) == stored and compile_automaton(stored)
    assert ours(stored, TEXTS, "tiktoken") == theirs(expression, TEXTS, "tiktoken")


@pytest.mark.parametrize(
    "expression",
    several(r"""\d{1,3}+ a{2}?b \h+ (?m).+ a(?i)b|c \x{4e16}
    \w+ [\w]+ \b.+?\b [[:punct:][:digit:]]+ \n^ .$ .\Z \pL \U00004e00
    \xc3\xa9 (?i)[a-z]+ (?i)\p{Lu} (?<c>.)\k<c> a{,}|b+*a \N+ \p{Lowercase}"""),
)
def test_hugging_faces_dialect_is_read(expression):
    stored = dialects.read(expression, "huggingface")
    assert ours(stored, TEXTS, "huggingface") == theirs(expression, TEXTS, "huggingface")


@pytest.mark.parametrize(
    ("expression", "engine", "construct"),
    [
        (r"\X", "huggingface", r"\X"),
        (r"(?i)ss", "huggingface", "ß"),
        (r"(?W)\w", "huggingface", "(?W)"),
        (r"(?~ab)", "huggingface", "(?~ab)"),
        (r"[\xc0-\xff]", "huggingface", r"\xc0"),
        (r"\p{Klingon}", "huggingface", r"\p{Klingon}"),
        (r"\b\O+", "huggingface", ".*"),
        (r"[^[^\P{ASCII}]]", "huggingface", r"[^\P{ASCII}]"),
        (r"(?U)a+", "tiktoken", "(?U)"),
        (r"(a(?i)b)c", "tiktoken", "(?i)"),
        (r"\b{start}a", "tiktoken", r"\b{start}"),
        (r"(a", "tiktoken", "unclosed"),
    ],
)
def test_what_cannot_be_read_exactly_is_refused_by_name(expression, engine, construct):
    with pytest.raises(InputError) as refusal:
        dialects.read(expression, engine)
    assert construct in str(refusal.value).partition("because of")[2]


@pytest.mark.parametrize(
    ("expression", "message"),
    [("(", "not a regular"), ("[a&&b", "not a regular"), ("[a&&b]*", "empty"), (r"[\d&&1]{1,3}+", "possessive")],
)
def test_users_mistakes_are_refused(expression, message):
    with pytest.raises(InputError, match=message):
        dialects.read(expression)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "expression", [KIMI, BLOOM, CL100K, openai_public.r50k_pat_str], ids=["kimi", "bloom", "cl100k", "r50k"]
)
def test_real_patterns_split_real_text_as_their_engines_do(expression, engine):
    stored = dialects.read(expression, engine)
    assert compile_automaton(stored)
    texts = [document[at : at + 30] for document in real_documents()[::3] for at in (0, 200)]
    assert ours(stored, texts, engine) == theirs(expression, texts, engine)
    for other in ENGINES:
        assert_written_equal(stored, other, texts[::4])


@pytest.mark.parametrize("atom", [r"\w", r"[^\W\d]", r"(?i:[a-z])", r"[[:punct:]\p{Ll}]", r"\p{Extended_Pictographic}"])
def test_a_written_set_is_ours_at_every_code_point(atom):
    expected = parse(atom, Stored).root.scalars
    written = dialects.write(atom, "huggingface").expression
    others = normalizers.Replace(Regex(f"(?:{written}){{1,1000}}"), "").normalize_str(EVERY_CHARACTER)
    assert charsets.of(others) ^ charsets.SCALARS == expected
    encoding = load_in_tiktoken(dialects.write(atom, "tiktoken").expression, [bytes([byte]) for byte in range(256)])
    slices = (EVERY_CHARACTER[at : at + 100_000] for at in range(0, len(EVERY_CHARACTER), 100_000))
    assert charsets.of("".join(bytes(encoding.encode_ordinary(text)).decode() for text in slices)) == expected


@settings(max_examples=70)
@given(case=cases())
def test_generated_patterns_are_written_as_the_engines_read_them(case):
    expression, texts = case
    try:
        stored = dialects.read(expression)
    except InputError:
        assume(False)
    assert dialects.read(stored) == stored
    for engine in ENGINES:
        written = dialects.write(stored, engine)
        if written.unequal:
            theirs(written.expression, [], engine)
        else:
            assert_written_equal(stored, engine, texts)


@pytest.mark.parametrize("engine", ENGINES)
def test_generated_patterns_are_read_as_the_engines_read_them(engine):
    @settings(max_examples=60)
    @given(case=cases(engine))
    def check(case):
        expression, texts = case
        try:
            stored = dialects.read(expression, engine)
            theirs(expression, [], engine)
        except Exception as error:  # tokenizers raises nothing more exact
            assume(not isinstance(error, InputError | ValueError) and "Oniguruma" not in str(error))
            raise
        assert ours(stored, texts, engine) == theirs(expression, texts, engine)

    check()


def test_kimis_pattern_is_stored_alike_from_wherever_it_comes():
    assert dialects.read(KIMI) == dialects.read(KIMI, "huggingface") == dialects.read(KIMI, "tiktoken")
    assert our_words(dialects.read(KIMI), "in the世界") == ["in", " the", "世界"]
