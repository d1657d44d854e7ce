"""`--group-by` must give what hand-made sources give, and `--sample` the same documents in any form."""

import json
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipelines
from bpe import InputError
from bpe.words.mix import SourceWeight, mix_sources
from pipelines.corpus import groups
from pipelines.steps import count_writer
from tests.reading import arrow, batches, parquet, read, table
from tests.support import jsonl, model_bytes, real_documents, translations, write

SIZES = {"de": 28, "el": 3, "ja": 12, "ru": 25}
TEXTS = {language: translations(language)[:size] for language, size in SIZES.items()}
HELD = {language: translations(language)[29:32] for language in SIZES}


def records(texts):
    rows = [{"id": n, "lang": lang, "text": text} for lang, some in texts.items() for n, text in enumerate(some)]
    return sorted(rows, key=lambda row: row["id"])


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def apart(folder, texts=TEXTS, **keys):
    """The sources that one would make by hand. `keys` give more text for each."""
    return [
        {
            "name": name,
            **{k: write(folder / k / f"{name}.jsonl", jsonl(by[name])) for k, by in {"paths": texts, **keys}.items()},
        }
        for name in texts
    ]


def train(folder, inputs=None, **options):
    summary = pipelines.train(inputs, output=folder, **{"vocab_size": 700, "quiet": True} | options)
    return model_bytes(folder), summary["sources"]


ROWS = records(TEXTS)
COLUMNS = pa.Table.from_pylist(ROWS)
FORMS = {
    "jsonl": {"a.jsonl": lines(ROWS)},
    "json": {"a.json": json.dumps(ROWS, indent=1)},
    "csv": {"a.csv": table([ROWS[0].keys(), *(row.values() for row in ROWS)])},
    "parquet": {"a.parquet": parquet(COLUMNS, row_group_size=30)},
    "arrow": {
        "a.arrow": arrow({"lang": COLUMNS["lang"].dictionary_encode(), "text": COLUMNS["text"].cast("string_view")})
    },
    "hive": {f"lang={row['lang']}/day=1/{row['id']}.txt": row["text"] for row in ROWS},
}


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apart")
    return train(folder / "out", sources=apart(folder), temperature=3)


@pytest.mark.parametrize("form", FORMS)
def test_groups_are_sources_in_every_format(tmp_path, by_hand, form):
    for name, content in FORMS[form].items():
        write(tmp_path / "in" / name, content)
    assert train(tmp_path / "out", tmp_path / "in", group_by="lang", temperature=3, shard_size="30kB") == by_hand


def test_a_word_table_keeps_its_groups(tmp_path, by_hand, monkeypatch):
    monkeypatch.setattr(count_writer, "MAX_WORDS", 2000)
    file = write(tmp_path / "a.jsonl", lines(ROWS))
    summary = pipelines.count(file, output=tmp_path / "table", group_by="lang", quiet=True)
    assert summary["bytes_read"] == file.stat().st_size
    assert json.loads((tmp_path / "table/manifest.json").read_text())["format_version"] == 2
    assert train(tmp_path / "out", counts=tmp_path / "table", temperature=3) == by_hand
    with pytest.raises(InputError, match="--sample needs documents"):
        train(tmp_path / "other", counts=tmp_path / "table", sample=0.5)


VALUES = st.sampled_from(["de", "é\n", "", None, 7, 7.0, True, ["de"], [], ["a", "b"], {"a": 1}])
RECORDS = st.fixed_dictionaries({"text": st.sampled_from(["a", "", None, ["b", "c"], 1])}, optional={"lang": VALUES})


@given(st.lists(RECORDS | st.just("bare")))
def test_the_kernel_groups_as_python_does(tmp_path, rows):
    def found(name, content):
        file = write(tmp_path / name, content)
        read = batches(file, group_by="lang", on_bad_record="skip")
        return Counter((groups.group_of(batch), text) for batch in read for text in batch if text)

    assert found("a.jsonl", lines(rows)) == found("a.json", json.dumps(rows))


def test_values_are_named_alike_in_every_format(tmp_path):
    rows = [{"meta": {"year": year}, "text": "a"} for year in (2026, None, 2026)]
    floats = pa.table({"meta": [{"year": 2026.0}, {"year": float("nan")}, {"year": 2026.0}], "text": ["a"] * 3})
    files = {"a.jsonl": lines(rows), "a.csv": "meta.year,text\n2026,a\n,a\n2026,a", "a.parquet": parquet(floats)}
    for name, content in files.items():
        found = batches(write(tmp_path / name, content), group_by="meta.year")
        assert Counter(groups.group_of(batch) for batch in found for _ in batch) == {"2026": 2, "(none)": 1}
        with pytest.raises(InputError, match=f"{name}.*no field 'lang' for --group-by"):
            read(tmp_path / name, group_by="lang")
    with pytest.raises(InputError, match=r"a\.txt: plain text has no field"):
        read(write(tmp_path / "a.txt", "text"), group_by="lang")


def test_too_many_groups_are_refused(tmp_path, monkeypatch):
    file = write(tmp_path / "a.jsonl", lines({"id": number, "text": "a"} for number in range(2002)))
    with pytest.raises(InputError, match=r"a\.jsonl: --group-by finds more than 2,000"):
        pipelines.count(file, output=tmp_path / "out", group_by="id", quiet=True)
    monkeypatch.setattr(groups, "MAX_GROUPS", 3)
    with pytest.raises(InputError, match="the corpus: --group-by finds more than 3"):
        file = write(tmp_path / "b.jsonl", lines(sorted(ROWS, key=lambda row: row["lang"])))
        pipelines.count(file, output=tmp_path / "out", group_by="lang", shard_size="9kB", quiet=True)


def test_groups_that_are_spread_over_shards_are_refused_early(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MAX_GROUPS", 50)
    for shard in range(25):
        write(tmp_path / f"in/{shard}.jsonl", lines({"id": 20 * shard + n, "text": "a" * 50} for n in range(20)))
    with pytest.raises(InputError, match="the corpus: --group-by finds more than 50"):
        pipelines.count(tmp_path / "in", output=tmp_path / "out", group_by="id", shard_size=2000, workers=1, quiet=True)
    assert 0 < len(list(tmp_path.glob("out/.bpe-work/shards/*.counts"))) <= 50


def test_too_many_groups_in_stored_shards_are_refused_too(tmp_path, monkeypatch):
    file = write(tmp_path / "a.jsonl", lines(ROWS))
    options = {"group_by": "lang", "work_dir": tmp_path / "work", "quiet": True}
    pipelines.count(file, output=tmp_path / "first", **options)
    monkeypatch.setattr(groups, "MAX_GROUPS", 3)
    with pytest.raises(InputError, match="the corpus: --group-by finds more than 3"):
        pipelines.count(file, output=tmp_path / "second", **options)


@pytest.mark.parametrize("where", ["job", "source"])
def test_half_code_and_the_languages_at_a_temperature(tmp_path, where):
    web = {"name": "web", "paths": write(tmp_path / "a.jsonl", lines(ROWS)), "group_by": "lang"}
    code = {"name": "code", "paths": write(tmp_path / "b.jsonl", jsonl(real_documents()[-3:])), "share": 0.5}
    options = (
        {"sources": [web, code], "temperature": 3} if where == "job" else {"sources": [web | {"temperature": 3}, code]}
    )
    sources = train(tmp_path / "out", **options)[1]
    powers = {name: source["bytes"] ** (1 / 3) for name, source in sources.items() if name != "code"}
    assert list(powers) == [f"web/{language}" for language in SIZES]
    wanted = {name: power / sum(powers.values()) / 2 for name, power in powers.items()} | {"code": 0.5}
    assert {name: source["share"] for name, source in sources.items()} == pytest.approx(wanted, rel=1e-3)


def test_a_grouped_sources_weight_is_that_of_all_its_groups():
    mix = mix_sources(
        {"a/x": 900, "a/y": 100, "b": 50}, {"a": SourceWeight(3, None, 2, True)}, None, lambda name: name[0]
    )
    assert mix == ({"a/x": 5, "a/y": 15, "b": 2}, 2)


@pytest.mark.parametrize("how", ["parallel", "ratio"])
def test_parity_and_superwords_among_groups(tmp_path, how):
    options, ratios = (
        {"balance": "parity", "superwords": 50, "max_table_size": "40kB"},
        {"de": 1, "el": 2, "ja": 1.1, "ru": 2},
    )
    whole = {"name": "default", "paths": write(tmp_path / "a.jsonl", lines(ROWS)), "group_by": "lang"}
    if how == "parallel":
        sources, whole[how] = apart(tmp_path, parallel=HELD), write(tmp_path / "p.jsonl", lines(records(HELD)))
    else:
        sources, whole[how] = [source | {how: ratios[source["name"]]} for source in apart(tmp_path)], ratios
    assert train(tmp_path / "a", sources=[whole], **options) == train(tmp_path / "b", sources=sources, **options)
    if how == "ratio":
        with pytest.raises(InputError, match="no ratio for 'el', 'ja', 'ru'"):
            train(tmp_path / "c", sources=[whole | {how: {"de": 1}}], **options)


def test_held_out_figures_by_group(tmp_path, model):
    file, each = (
        write(tmp_path / "a.jsonl", lines(records(HELD))),
        [source["paths"] for source in apart(tmp_path, HELD)],
    )
    options = {"parallel": True, "quiet": True}
    assert pipelines.evaluate(model, on=file, group_by="lang", **options) == pipelines.evaluate(
        model, on=each, **options
    )


def test_retraining_with_groups(tmp_path):
    held, folder = write(tmp_path / "held.jsonl", lines(records(HELD))), tmp_path / "in"
    source = {"name": "web", "paths": folder, "heldout": held, "group_by": "lang"}
    options = {"sources": [source], "vocab_size": 700, "temperature": 3, "quiet": True}

    def retrain():
        summary = pipelines.retrain(output=tmp_path / "root", max_regression=9, **options)
        fresh = train(tmp_path / "fresh", overwrite=True, **options)
        assert (model_bytes(tmp_path / "root/versions" / summary["version"]), summary["sources"]) == fresh
        return summary

    write(folder / "a.jsonl", lines(row for row in ROWS if row["lang"] != "el"))
    assert list(retrain()["heldout"]) == [f"web/{language}" for language in SIZES]
    new = write(folder / "b.jsonl", lines(records({"el": TEXTS["el"], "de": HELD["de"]})))
    summary = retrain()
    assert (summary["status"], summary["bytes_read"]) == ("published", new.stat().st_size)
    new.write_text(lines(records({"ru": HELD["ru"]})))
    assert [check[:30] for check in retrain()["failed_checks"]] == ["size: the source web/el shrank"]


def test_a_sample_is_of_the_same_documents_in_any_form(tmp_path):
    documents = [*real_documents(), *(f"{number} long " * 9000 for number in range(12))]
    kept = read(write(tmp_path / "a.jsonl", jsonl(documents)), sample=0.4)
    assert 0.3 < len(kept) / len(documents) < 0.5 and 0 < sum(len(text) > 40_000 for text in kept) < 12
    assert {*read(tmp_path / "a.jsonl", 5000, sample=0.1)} < {*kept}
    assert read(write(tmp_path / "a.parquet", parquet({"text": documents[::-1]})), sample=0.4) == kept[::-1]
    for number, text in enumerate(documents):
        write(tmp_path / f"in/{number:04}.txt", text.encode("utf-16" if number % 2 else "utf-8-sig"))
    assert "".join(read(tmp_path / "in", 20_000, sample=0.4)) == "".join(kept)
    summary = pipelines.train(tmp_path / "in", output=tmp_path / "a", sample=0.4, vocab_size=700, quiet=True)
    assert (summary["documents"], summary["unsampled"]) == (len(kept), len(documents) - len(kept))
    assert train(tmp_path / "b", write(tmp_path / "kept.jsonl", jsonl(kept)))[0] == model_bytes(tmp_path / "a")


def test_a_sample_of_short_similar_lines_has_its_share(tmp_path):
    file = write(tmp_path / "a.txt", "".join(f"{number}\n" for number in range(100_000)))
    assert 4800 < len(read(file, documents="line", sample=0.05)) < 5200
    with pytest.raises(InputError, match=r"kept none of 1 document.*--documents line"):
        train(tmp_path / "out", file, sample=1e-9)
