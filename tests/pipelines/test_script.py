"""Extensions that leave other languages alone: `--script`, the note without it, and control characters."""

import json

import pytest
import tokenizers

import pipelines
from bpe import InputError, Tokenizer
from bpe.training import letters
from pipelines.steps import learn
from pipelines.steps.script_remarks import outside_note
from tests.makers import hub_folder
from tests.pieces import MISTRAL_V1, processor
from tests.support import jsonl, real_documents, run_bpe, translations, usually, write

ENGLISH = [text for text in real_documents() if text.isascii()]
NEIGHBOURS = ["5 µm; 10 ฿ ჻ ϣ \u0387 ক। ກ a\u0301 ー\tx\r\n", *translations("bn")[:9], *translations("ru")[:9]]
LANGUAGES = usually([("el", "Greek"), ("ta", "Tamil")], [("el", "Greek"), ("ta", "Tamil"), ("th", "Thai")])


@pytest.fixture
def extend(tmp_path):
    def run(base, documents, tokens=300, name="new", **options):
        corpus = tmp_path / "corpus.jsonl"
        if not corpus.exists() or corpus.read_bytes() != jsonl(documents):  # a rewritten file would make another job
            write(corpus, jsonl(documents))
        size = len(Tokenizer.load(base)) + tokens
        output = tmp_path / name
        run.summary = pipelines.train(corpus, base=base, vocab_size=size, output=output, quiet=True, **options)
        return output

    return run


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    folder = tmp_path_factory.mktemp("english")
    pipelines.train_from_iterator(ENGLISH, vocab_size=400, output=folder, quiet=True)
    return folder


def ids_in_tokenizers(folder, documents):
    return [one.ids for one in tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(documents)]


def settings_of(folder):
    return json.loads((folder / "manifest.json").read_text())["settings"]


@pytest.mark.parametrize(("language", "script"), LANGUAGES)
def test_smollm2_keeps_its_ids_in_tokenizers(language, script, extend):
    base = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    heldout, *documents = translations(language)
    others = [*ENGLISH, *NEIGHBOURS]
    folder = extend(base, [*documents, *others], script=script)
    assert ids_in_tokenizers(folder, others) == ids_in_tokenizers(base, others)
    assert len(ids_in_tokenizers(folder, [heldout])[0]) < 0.8 * len(ids_in_tokenizers(base, [heldout])[0])


@pytest.mark.parametrize(("language", "script"), LANGUAGES)
def test_mistral_keeps_its_ids_in_sentencepiece(language, script, extend):
    heldout, *documents = translations(language)
    others = [*ENGLISH, *NEIGHBOURS]
    new = processor(extend(MISTRAL_V1, [*documents, *others], script=script, character_coverage=1) / "tokenizer.model")
    old = processor(MISTRAL_V1)
    assert new.encode(others) == old.encode(others)
    assert len(new.encode(heldout)) < 0.8 * len(old.encode(heldout))


def test_control_characters_stay_bytes(extend):
    text = "one\ntwo\tthree\x7f\n\nfour"
    old = processor(MISTRAL_V1)
    assert old.id_to_piece(old.encode("\n\t")[1:]) == ["<0x0A>", "<0x09>"]
    new = processor(extend(MISTRAL_V1, [*translations("ka"), *["\n\t\n\x7f."] * 99]) / "tokenizer.model")
    assert new.encode(text) == old.encode(text)


def stop_after_a_checkpoint(extend, monkeypatch, *arguments, **options):
    save = learn.Checkpoint.save

    def save_and_stop(checkpoint, *saved):
        save(checkpoint, *saved)
        raise InputError("stopped by the test")

    with monkeypatch.context() as patch, pytest.raises(Exception, match="stopped by the test"):
        patch.setattr(learn.Checkpoint, "save", save_and_stop)
        extend(*arguments, checkpoint_seconds=0, **options)


def test_a_checkpoint_with_a_piece_for_the_line_feed_is_not_resumed(extend, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(letters, "allowed_letters", lambda start, wanted, scripts: wanted)
        stop_after_a_checkpoint(extend, monkeypatch, MISTRAL_V1, translations("el"))
    new = processor(extend(MISTRAL_V1, translations("el")) / "tokenizer.model")
    assert new.encode("a\nb") == processor(MISTRAL_V1).encode("a\nb")


@pytest.mark.parametrize(("script", "resumes"), [("greek", True), ("Cyrillic", False)])
def test_a_checkpoint_serves_only_the_same_scripts(script, resumes, english, extend, monkeypatch, tmp_path):
    documents = [*translations("el"), *translations("ru")]
    stop_after_a_checkpoint(extend, monkeypatch, english, documents, script="Greek", work_dir=tmp_path / "work")
    extend(english, documents, script=script, work_dir=tmp_path / "work")
    assert bool(extend.summary["merges_resumed"]) == resumes


def test_the_flag_repeats_and_is_not_inherited(english, extend, tmp_path):
    corpus = write(tmp_path / "a.jsonl", jsonl([*translations("el"), *translations("ru")]))
    scripts = ["--script", "greek", "--script", "CYRILLIC"]
    run_bpe("train", corpus, "--base", english, "--vocab-size", 600, *scripts, "--output", tmp_path / "first")
    assert settings_of(tmp_path / "first")["script"] == ["Cyrillic", "Greek"]
    second = extend(tmp_path / "first", translations("de"))
    assert "script" not in settings_of(second) and len(Tokenizer.load(second)) == 900


def test_a_growing_tokenizer_keeps_to_the_scripts_after_its_first_version(tmp_path):
    write(tmp_path / "in/a.jsonl", jsonl(ENGLISH))
    config = write(tmp_path / "job.toml", 'scripts = ["Greek"]\nvocab_size = 400\ngrow_by = 200\nquiet = true')
    pipelines.retrain(tmp_path / "in", output=tmp_path / "root", config=config)
    first = Tokenizer.load(tmp_path / "root")
    write(tmp_path / "in/b.jsonl", jsonl(translations("el")))
    pipelines.retrain(tmp_path / "in", output=tmp_path / "root", config=config)
    second = Tokenizer.load(tmp_path / "root")
    assert (len(first), len(second)) == (400, 600)
    assert second.encode_batch(ENGLISH) == first.encode_batch(ENGLISH)


def test_a_base_with_superwords_keeps_its_ids(tmp_path):
    base = pipelines.train_from_iterator(ENGLISH, vocab_size=500, superwords=50, quiet=True)
    documents = [*ENGLISH, *translations("el")]
    new = pipelines.train_from_iterator(documents, base=base, vocab_size=700, scripts=["Greek"], quiet=True)
    assert len(new) == 700 and new.encode_batch(ENGLISH) == base.encode_batch(ENGLISH)


def test_a_shared_beginning_is_named_with_the_flag_that_allows_it(english, extend):
    strict = Tokenizer.load(extend(english, translations("th"), script="Thai"))
    (warning,) = extend.summary["warnings"]
    assert "e0 b8" in warning and warning.endswith("add --script U+0E3F")
    assert strict.encode("฿") == Tokenizer.load(english).encode("฿")
    wider = Tokenizer.load(extend(english, translations("th"), name="wider", script=["Thai", "U+0E3F"]))
    assert not extend.summary["warnings"] and len(wider.encode("ก")) == 1


def test_a_beginning_that_is_shared_only_after_a_space_is_named_too(extend):
    extend(hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"), translations("ka"), tokens=9, script="Georgian")
    (warning,) = [warning for warning in extend.summary["warnings"] if "Georgian" in warning]
    assert "after a space" in warning and warning.endswith("add --script U+10FB")


def test_nfkc_and_a_corpus_without_the_script_are_warned_of(extend, tmp_path):
    pipelines.train_from_iterator(ENGLISH, vocab_size=300, normalize="nfkc", output=tmp_path / "base", quiet=True)
    extend(tmp_path / "base", ENGLISH, script="Greek")
    warnings = "\n".join(extend.summary["warnings"])
    assert "such as 'µ', into Greek" in warnings and "the corpus has no character of Greek" in warnings


def test_what_would_break_the_guarantee_is_refused(english, extend, tmp_path):
    with pytest.raises(InputError, match="--script needs --base"):
        pipelines.train_from_iterator(ENGLISH, script="Greek")
    with pytest.raises(InputError, match="does not combine with --superwords"):
        extend(english, ENGLISH, script="Greek", superwords=10)
    lacking = tokenizers.Tokenizer(tokenizers.models.BPE())
    lacking.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    lacking.train_from_iterator(ENGLISH[:3], tokenizers.trainers.BpeTrainer(vocab_size=200, show_progress=False))
    lacking.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(InputError, match="no token for the byte 0x80"):
        extend(tmp_path / "tokenizer.json", ENGLISH, script="Greek")


def test_the_note_counts_the_tokens_outside_the_main_script():
    assert outside_note([" λ".encode(), b" \xce", b" JPEG"], ["Greek"]) == (
        "2 of the 3 new tokens lie outside the corpus's main script (Greek), such as ' JPEG'. "
        "Such tokens can change the ids of text in other scripts; --script Greek keeps them out"
    )


def test_an_extension_without_the_option_makes_that_note(english, extend):
    extend(english, [*translations("el"), *["JPEG"] * 99])
    (note,) = extend.summary["notes"]
    assert "of the 300 new tokens lie outside the corpus's main script (Greek)" in note
