"""How `tokenize` divides its output, what it says of each part, and all its options together."""

import gzip
import itertools
from collections import Counter

import pyarrow.parquet as pq
import pytest

from bpe import InputError
from bpe.storage import Location
from pipelines.corpus import byte_blocks
from pipelines.steps import encode
from tests.ids import manifest_of, npy_documents
from tests.pipelines.test_dask import dask_scheduler, dask_worker
from tests.pipelines.training_data.corpora import (
    BOS,
    EOS,
    FORMATS,
    data_files,
    files_in,
    listed_files,
    numbered,
    sources_of,
    write_in_order,
    write_records,
)
from tests.reading import parquet
from tests.support import jsonl, only_thorough, translations, usually, write

CORPUS = {"de": numbered("de", 400), "ru": numbered("ru", 100, "ru")}
DOCUMENTS = [*CORPUS["de"], *CORPUS["ru"]]
EVERY_OPTION = {"shuffle": 11, "validation": 0.1, "max_tokens": 40_000, "parts": 4}


@pytest.mark.parametrize(("parts", "shuffle"), usually([(7, None), (7, 2)], [(1, None), (7, None), (7, 2), (20, 2)]))
def test_parts_are_equal_and_hold_one_order(parts, shuffle, tokenize, reference, tmp_path):
    sources = sources_of(tmp_path, CORPUS)
    output, summary = tokenize(sources=sources, parts=parts, shuffle=shuffle, shard_size="30kB")
    listed = manifest_of(output)["parts"]
    assert summary["parts"] == len(listed) == parts
    texts = reference.texts(output)
    assert texts == reference.texts(tokenize(sources=sources, shuffle=shuffle)[0])
    assert sorted(texts) == sorted(DOCUMENTS)
    lengths = iter(map(len, reference.ids(texts)))
    for part in listed:
        assert part["tokens"] == sum(itertools.islice(lengths, part["documents"]))
        assert abs(part["tokens"] - summary["tokens"] / parts) <= reference.longest(DOCUMENTS)


def test_no_part_is_empty(tokenize, reference, tmp_path):
    documents = ["a", "long " * 3000, "b", "c"]
    folder = write_in_order(tmp_path / "in", documents)
    for parts in (4, 5):
        try:
            output, summary = tokenize(folder, parts=parts)
        except InputError as error:
            assert "--parts" in str(error) and parts > len(documents)
            continue
        assert reference.texts(output) == documents
        assert all(part["documents"] for part in manifest_of(output)["parts"])
        assert summary["parts"] == parts or f"instead of {parts}" in " ".join(summary["warnings"])


@pytest.mark.parametrize("options", [{}, {"parts": 5}, {"parts": 60, "shuffle": 1}, EVERY_OPTION], ids=str)
def test_each_part_names_its_input_files(options, tokenize, reference, tmp_path):
    origins = {}
    for number in range(20):
        documents = DOCUMENTS[10 * number : 10 * number + 10]
        origins |= dict.fromkeys(documents, str(write(tmp_path / f"in/{number:02}.jsonl", jsonl(documents))))
    output, _ = tokenize(tmp_path / "in", shard_size="20kB", **options)
    for side in [output, *output.glob("validation")]:
        texts = iter(reference.texts(side))
        for part in manifest_of(side)["parts"]:
            assert sorted(part["inputs"]) == sorted(
                {origins[text] for text in itertools.islice(texts, part["documents"])}
            )


@pytest.mark.parametrize("to", FORMATS)
def test_every_option_at_once(to, tokenize, reference, use_tiny_runs, tmp_path):
    sources = sources_of(tmp_path, CORPUS, ru={"share": 0.6})
    wanted, _ = tokenize(sources=sources, **EVERY_OPTION)
    use_tiny_runs()
    output, summary = tokenize(sources=sources, to=to, work_dir=tmp_path / "work", shard_size="25kB", **EVERY_OPTION)
    assert reference.texts(output) == reference.texts(wanted)
    assert reference.texts(output / "validation") == reference.texts(wanted / "validation")
    assert summary["parts"] == 4 and summary["sources"]["ru"]["epochs"] > 1
    assert files_in(output) == listed_files(output)
    if to == "megatron":
        for side in (output, output / "validation"):
            prefixes = (side / "data-args.txt").read_text().split()[1::2]
            assert prefixes == [str(file.with_suffix("")) for file in sorted(side.glob("*.idx"))]


@pytest.mark.parametrize("options", [{}, {"parts": 2}, EVERY_OPTION], ids=str)
def test_kept_fields_stay_with_their_documents(options, tokenize, reference, use_tiny_runs, tmp_path):
    use_tiny_runs()
    records = [{"id": number, "url": f"é/{number}", "text": text} for number, text in enumerate(DOCUMENTS)]
    for record in records[:200]:
        record["url"] = None  # so the first parts have no value from which to tell the type
    write_records(tmp_path / "de/a.jsonl", [{"id": -1, "text": ""}, *records[:400]])
    write(tmp_path / "ru/a.parquet", parquet({key: [record[key] for record in records[400:]] for key in records[0]}))
    sources = [{"name": name, "paths": [tmp_path / name]} for name in CORPUS]
    output, _ = tokenize(sources=sources, to="parquet", keep_fields=["id", "url"], shard_size="20kB", **options)

    tables = [pq.read_table(file) for file in output.rglob("*.parquet")]
    assert len({table.schema for table in tables}) == 1
    rows = [row for table in tables for row in table.to_pylist()]
    ids = reference.ids(DOCUMENTS)
    assert len(rows) >= 400
    for row in rows:
        number = row["id"]
        source = "de" if number < 400 else "ru"
        assert row == {"input_ids": ids[number], "source": source, "id": number, "url": records[number]["url"]}


@pytest.mark.parametrize("more", [{}, {"max_tokens": 500}], ids=str)
def test_copies_with_other_fields_have_one_order(more, tokenize, reference, use_tiny_runs, tmp_path):
    records = [{"id": number, "text": f"copy {number % 3}"} for number in range(200)]
    job = {"to": "parquet", "keep_fields": ["id"], "shuffle": 1, **more}
    forwards, _ = tokenize(write_records(tmp_path / "a.jsonl", records), **job)
    use_tiny_runs()
    backwards, _ = tokenize(write_records(tmp_path / "a.jsonl", records[::-1]), shard_size="2kB", **job)
    assert data_files(forwards) == data_files(backwards)
    without, _ = tokenize(tmp_path / "a.jsonl", shuffle=1, **more)
    assert reference.texts(without) == reference.texts(forwards)


def test_fields_that_cannot_be_kept(tokenize, tmp_path):
    file = write_records(tmp_path / "a.jsonl", [{"id": 1, "source": "x", "text": "a"}])
    output, _ = tokenize(file, to="parquet", keep_fields=["source"])
    columns = pq.read_table(output / "part-00000.parquet", columns=["source", "record_source"])
    assert columns.to_pylist() == [{"source": "default", "record_source": "x"}]
    for options, message in [
        ({"to": "npy", "keep_fields": ["id"]}, "--keep-field"),
        ({"to": "parquet", "keep_fields": ["idd"]}, "idd"),
    ]:
        with pytest.raises(InputError, match=message):
            tokenize(file, **options)


@pytest.mark.parametrize("to", usually(["npy"], ["npy", "parquet"]))
def test_text_files_that_span_batches(to, tokenize, reference, use_tiny_runs, tmp_path, monkeypatch):
    texts = ["".join(translations(language)) for language in ("de", "ja", "ru")]
    texts += [text[number:] * 3 for text in texts for number in range(3)]  # each over 32 kB
    texts += numbered("a", 10)
    for number, text in enumerate(texts):
        write(tmp_path / f"files/{number:02}.txt", text)
    write(tmp_path / "files/99.txt.gz", gzip.compress(texts[0].encode()))
    texts.append(texts[0])
    job = {"to": to, "shuffle": 2, "validation": 0.4, "parts": 2}
    as_records, _ = tokenize(sources=[{"name": "a", "paths": [write_in_order(tmp_path / "records", texts)]}], **job)

    monkeypatch.setattr(byte_blocks, "BLOCK", 4096)
    monkeypatch.setattr(encode, "_WORTH_A_THREAD", 1)
    use_tiny_runs()
    output, _ = tokenize(sources=[{"name": "a", "paths": [tmp_path / "files"]}], workers=3, **job)
    assert Counter(reference.texts(output) + reference.texts(output / "validation")) == Counter(texts)
    assert data_files(output) == data_files(as_records)
    assert reference.texts(tokenize(tmp_path / "files", to=to, work_dir=tmp_path / "work")[0]) == texts


@pytest.mark.parametrize("allow_special", [False, True])
@pytest.mark.parametrize("options", [{}, {"shuffle": 1}], ids=str)
def test_text_that_is_already_formatted(allow_special, options, tokenize, reference, tmp_path, monkeypatch):
    monkeypatch.setattr(byte_blocks, "BLOCK", 4096)
    documents = [f"{BOS}both{EOS}", f"{BOS}one", f"two{EOS}", EOS, f"in {BOS} the {EOS} middle", "<|", "plain"]
    write(tmp_path / "in/a.jsonl", jsonl(documents))
    write(tmp_path / "in/b.txt", BOS + f"word {EOS}{BOS}" * 2000 + EOS)
    job = {"allow_special": allow_special, "add_bos": True, "work_dir": tmp_path / "work", **options}
    for _ in range(2):  # the second run reads no text
        output, summary = tokenize(tmp_path / "in", **job)
        assert (summary["already_has_bos"], summary["already_has_eos"]) == (3, 4)
        said = " ".join(summary["warnings"])
        assert "3 of the documents already begin" in said and "4 of the documents already end" in said
    ends_twice = [ids[-2:] == [reference.eos] * 2 for ids in npy_documents(output)]
    assert sum(ends_twice) == (4 if allow_special else 0)


def test_formatted_text_that_is_taken_as_it_is_needs_no_warning(tokenize, tmp_path):
    file = write(tmp_path / "a.jsonl", jsonl([f"{BOS}text{EOS}"]))
    assert not tokenize(file, allow_special=True, add_eos=False)[1]["warnings"]
    assert "EOS" in " ".join(tokenize(file, add_eos=False)[1]["warnings"])  # it is spelled out as text


def in_bucket(bucket):
    for name, documents in CORPUS.items():
        (bucket / f"{name}.jsonl").write(jsonl(documents))
    return [{"name": name, "paths": [f"{bucket}/{name}.jsonl"]} for name in CORPUS]


@only_thorough
def test_on_each_cloud(cloud_bucket, tokenize, tmp_path):
    bucket, _ = cloud_bucket
    wanted = data_files(tokenize(sources=sources_of(tmp_path, CORPUS), **EVERY_OPTION)[0])
    job = {"sources": in_bucket(bucket), "output": f"{bucket}/ids", "storage_options": bucket.options, **EVERY_OPTION}
    tokenize(shard_size="30kB", **job)
    assert data_files(bucket / "ids") == wanted
    assert not [name for name in (bucket / "ids").files() if name.startswith(".")]
    for is_stored in (False, True):
        _, summary = tokenize(work_dir=f"{bucket}/work", overwrite=True, **job)
        assert (summary["bytes_read"] == 0) == is_stored
        assert data_files(bucket / "ids") == wanted


@only_thorough
def test_on_dask(tokenize, s3, s3_options, tmp_path):
    bucket = Location.of(s3, s3_options)
    wanted = data_files(tokenize(sources=sources_of(tmp_path, CORPUS), **EVERY_OPTION)[0])
    job = {"sources": in_bucket(bucket), "output": f"{bucket}/ids", "storage_options": s3_options, **EVERY_OPTION}
    with dask_scheduler() as (address, _), dask_worker(address, tmp_path), dask_worker(address, tmp_path):
        tokenize(runner="dask", workers=2, beam_args=[f"--dask_client_address={address}"], shard_size="30kB", **job)
    assert data_files(bucket / "ids") == wanted
