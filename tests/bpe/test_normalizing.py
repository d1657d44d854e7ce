import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import normalizers

from bpe.splitting import unicode
from bpe.splitting.normalizing import normalized
from bpe.words.texts import Texts
from tests.support import real_documents

FORMS = {"NFC": normalizers.NFC(), "NFKC": normalizers.NFKC()}
PARTS = [
    *(c.encode() for c in "aeé\u0301\u0323\u0344\u0338=\u212bﬁ\ufdfa가각\u1100\u1161\u11a8\u11a7ㄱㅏ"),
    *(
        c.encode()
        for c in "\u0915\u093c\u0958\u094d\u0bc6\u0bbe\u0f73\u0f71ｶﾞ\ufffd\u1ac1\U00011935\U00011930\U0001d15e"
    ),
    *(b"x" * 61, b"\xcc", b"\x81", b"\xff", b"\xe1\x84"),
]


def slowly(form, text):
    return unicode.normalize(form, text.decode("utf-8", "surrogateescape")).encode("utf-8", "surrogateescape")


@settings(max_examples=500)
@given(st.sampled_from(list(FORMS)), st.lists(st.lists(st.sampled_from(PARTS), max_size=8).map(b"".join), max_size=5))
def test_the_kernel_equals_its_twin(form, texts):
    assert list(normalized(form, Texts.of([b"e", *texts]).slice(1, len(texts) + 1))) == [slowly(form, t) for t in texts]


@pytest.mark.parametrize("form", FORMS)
def test_every_character_and_real_text_are_as_in_hugging_face(form):
    characters = [chr(point) for point in range(0x30000) if not 0xD800 <= point < 0xE000]
    changing = [c for c in characters if unicodedata.decomposition(c) or unicodedata.combining(c)]
    texts = [" ".join(characters), " ".join(f"a{c}\u0323{unicodedata.normalize('NFD', c)}\u0301" for c in changing)]
    texts += [unicodedata.normalize("NFD", text) for text in real_documents()]
    found = normalized(form, Texts.of([text.encode() for text in texts]))
    assert [text.decode() for text in found] == [FORMS[form].normalize_str(text) for text in texts]


def test_text_may_grow_and_marks_may_pile_up():
    assert normalized("NFKC", Texts.of(["\ufdfa".encode() * 10**5])).size == 33 * 10**5
    (ordered,) = normalized("NFC", Texts.of([("x" + "\u0301\u0316" * 10**6).encode()]))
    assert ordered.decode() == "x" + "\u0316" * 10**6 + "\u0301" * 10**6
