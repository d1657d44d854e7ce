"""Generated regular expressions, and what the real engines make of them."""

import itertools

import tiktoken
from hypothesis import strategies as st
from tokenizers import Regex, pre_tokenizers

from bpe.splitting import backtracking

ENGINES = ["huggingface", "tiktoken"]
# Characters on which the engines, the dialects or the versions of Unicode disagree.
ALPHABET = [
    *"aaabbABsSkiIf1 \n\n\r\t-&[]^_.éÉßſKİıǅ世あ²½٣Ⓐʕ🙂\u0301\u0345\u200d\x85\xa0\u0558\u3040\U00011de0",
    "ab",
    "ss",
]

_MEMBERS = r"""a b A s k i é ß 世 1 _ \. \- \] \[ \n \x20 \x41 \u00e9 a-c A-Z 0-9 à-ÿ \u3040-\u309f \d \D \s \S \w \W \h
    \p{L} \P{L} \p{Lu} \p{Ll} \p{^Ll} \p{Lo} \p{N} \p{M} \p{Han} \p{Latin} \p{Lowercase} \p{Letter} \p{Cn}
    [:alpha:] [:^alpha:] [:punct:] [:digit:] [:alnum:] [:upper:] [:word:] [:space:]"""
_SHARED = r"""a a a b b A s k i I f é ß ʕ 世 1 \x20 \n \. - & ] . . \d \s \S \w \w \W \h \p{L} \p{Lu} \P{Lu} \p{Ll}
    \p{Han} \pL \R \u0558 \x41"""
_ATOMS = {
    None: r"\xe9 \U00004e16 \p{Script=Han} \p{IsLatin} \p{InHiragana} \N{DIGIT\x20ONE} \101 \< { [\xc0-\xff] [\w-a]",
    "huggingface": r"\x{e9} \x{1F642} \xc3\xa9 \H \N \O \101 \< { \p{Word} \p{Alnum} \e",
    "tiktoken": r"\x{e9} \xe9 \u{4e16} \U00004e16 \H \N \O \p{Script=Han} \p{gc=Lu} [a-c--b] [a-c~~b-k]",
}
_ANCHORS = {None: r"\m \M", "huggingface": r"\z", "tiktoken": r"\z \< \>"}
_SWITCHES = {None: "(?s) (?-m) (?a)", "huggingface": "(?m)", "tiktoken": "(?s) (?m)"}
_GROUPS = {None: "(?s: (?a: (?P<w>", "huggingface": "(?m: (?<w>", "tiktoken": "(?s: (?m: (?P<w>"}
_REPEATS = "? * + + + ?? *? +? ?+ *+ ++ {2} {1,2} {,2} {2,} {1,2}? {2}? {1,2}+ {2}+"


def several(expressions):
    """Expressions that are written with white space between them."""
    return expressions.split()


def expression_from(random, dialect=None, *, nested=True):
    """An expression, most likely valid, for an engine or for the `regex` package."""

    def pick(*choices):
        return random.choice(" ".join(choices).split()).replace(r"T\x20O", "T O")

    def members(depth):
        return "".join(
            bracketed(depth + 1) if nested and depth < 2 and random.random() < 0.15 else pick(_MEMBERS)
            for _ in range(random.randint(1, 3))
        )

    def bracketed(depth):
        second = "&&" + members(depth) if nested and random.random() < 0.2 else ""
        return pick("[ [ [^") + members(depth) + second + "]"

    def item(depth):
        chance = random.random()
        if chance < 0.12:
            return pick(r"^ $ \b \b \B \A \Z", _ANCHORS[dialect])
        if chance < 0.16:
            return pick("(?i) (?i) (?-i) (?x) (?#c)", _SWITCHES[dialect])
        if chance < 0.26 and depth < 2:
            return pick("(?= (?! (?<= (?<!") + alternatives(depth + 1) + ")"
        if chance < 0.28:
            return f"({item(depth + 1)})" + pick(r"\1 \1+ .?\1")
        if chance < 0.44 and depth < 2:
            atom = pick("( (?: (?: (?> (?i: (?i:", _GROUPS[dialect]) + alternatives(depth + 1) + ")"
        else:
            atom = bracketed(0) if chance < 0.62 else pick(_SHARED, _SHARED, _ATOMS[dialect])
        return atom + (pick(_REPEATS) if random.random() < 0.4 else "")

    def alternatives(depth):
        lengths = [random.choice([1, 1, 2, 2, 3]) for _ in range(random.choice([1, 1, 2, 3 - bool(depth)]))]
        return "|".join("".join(item(depth) for _ in range(length)) for length in lengths)

    return alternatives(0)


def text_from(random):
    """A short text of few different characters, so that they repeat."""
    alphabet = random.sample(ALPHABET, random.choice([3, 6, 20]))
    return "".join(random.choices(alphabet, k=random.randint(1, 12)))


def cases(dialect=None, **options):
    """A strategy for an expression and some texts."""
    randoms = st.randoms(use_true_random=True)
    return randoms.map(lambda r: (expression_from(r, dialect, **options), [text_from(r) for _ in range(30)]))


def our_words(expression, text):
    edges = sorted({0, len(text), *itertools.chain.from_iterable(backtracking.spans(expression, text))})
    return [text[start:stop] for start, stop in itertools.pairwise(edges)]


def ours(expression, texts, engine):
    """What `theirs` gives if the engine agrees with a stored expression. tiktoken drops the gaps."""
    if engine == "huggingface":
        return [our_words(expression, text) for text in texts]
    return [[text[start:stop] for start, stop in backtracking.spans(expression, text)] for text in texts]


def theirs(expression, texts, engine):
    """The words that an engine finds in each of some short texts."""
    if engine == "huggingface":
        split = pre_tokenizers.Split(Regex(expression), "isolated")
        return [[word for word, _ in split.pre_tokenize_str(text)] for text in texts]
    # With every part of the texts as a token, each word is one token.
    parts = (text[a:b].encode() for text in texts for a, b in itertools.combinations(range(len(text) + 1), 2))
    tokens = list(dict.fromkeys([*(bytes([byte]) for byte in range(256)), *parts]))
    encoding = load_in_tiktoken(expression, tokens)
    return [[tokens[rank].decode() for rank in encoding.encode_ordinary(text)] for text in texts]


def load_in_tiktoken(expression, tokens):
    ranks = {token: rank for rank, token in enumerate(tokens)}
    return tiktoken.Encoding("test", pat_str=expression, mergeable_ranks=ranks, special_tokens={})
