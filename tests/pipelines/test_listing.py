"""What a listing costs, and that saving on it changes no file's path."""

import itertools
import os
import random
import re
from collections import Counter

import pytest

from bpe import InputError
from bpe.storage import Location
from pipelines.corpus import folder_walk
from pipelines.corpus.listing import Selection, list_source
from pipelines.corpus.path_filter import glob_to_regex, match_at_any_depth
from pipelines.corpus.source import ReadSettings
from pipelines.spec.commands import TrainOptions
from pipelines.spec.config import load_options
from pipelines.spec.resolver.sources import training_text
from tests.support import write


def listed(path, options=None, **selection):
    paths = [Location.of(path, options)]
    files = list_source("test", paths, ReadSettings(), Selection(**selection), may_be_empty=True).files
    return sorted(file.path for file in files)


def linked_folders(root, count):
    for number in range(count):
        write(root / f"d{number}/{number}.txt", "text")
    for one, other in itertools.permutations(range(count), 2):
        (root / f"d{one}/to{other}").symlink_to(root / f"d{other}")


@pytest.mark.parametrize(("glob", "selection"), [("", {}), ("/**/*.txt", {"include": ["*.txt"], "exclude": ["x/y"]})])
def test_folders_that_link_to_each_other_are_each_read_once(tmp_path, monkeypatch, glob, selection):
    linked_folders(tmp_path, 12)
    read, scandir = Counter(), os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: read.update([folder]) or scandir(folder))
    monkeypatch.setattr(folder_walk, "_MAX_REPEATED_VISITS", 0)
    paths = listed(f"{tmp_path}{glob}", output=Location.of(tmp_path / "out"), **selection)
    assert len(paths) == 12 and {"d0/0.txt", "d0/to1/1.txt", "d0/to1/to10/10.txt"} <= set(paths)
    assert len(read) == 13 and set(read.values()) == {1}


def test_a_glob_that_names_a_link_in_a_tangle(tmp_path, monkeypatch):
    linked_folders(tmp_path, 9)
    assert len(listed(tmp_path, include=["to3"])) == 9
    monkeypatch.setattr(folder_walk, "_MAX_REPEATED_VISITS", 100)
    with pytest.raises(InputError, match="too many circles"):
        listed(tmp_path, include=["to3"])


def every_path(folder, prefix="", above=()):
    """The slow twin: each way to a file that passes no folder twice, in sorted order."""
    for child in sorted(folder.iterdir()) if folder not in above else ():
        if child.is_dir():
            yield from every_path(child.resolve(), f"{prefix}{child.name}/", (*above, folder))
        else:
            yield prefix + child.name, child.resolve()


def first_paths(paths, glob, include, exclude, own=()):
    first = {}
    for path, real in paths:
        is_chosen = (not include or match_at_any_depth(include)(path)) and not (
            exclude and match_at_any_depth(exclude)(path)
        )
        if is_chosen and re.match(f"{glob_to_regex(glob or '**')}(/|$)", path) and not path.startswith(own):
            first.setdefault(real, path)
    return sorted(first.values())


GLOBS = ["", "", "*", "*/*.txt", "**/b/*.txt", "[ab]/**", "*/c/*", "**/a/**/c", "*/a*", "?/b/c/1.txt"]
PARTS = ["a", "B", "c", "*.txt", "a/b", "c/**/a", "b/*.txt", "1.txt", "*/c", "a/**"]


def selections(chance, count):
    for _ in range(count):
        yield chance.choice(GLOBS), *(tuple(chance.sample(PARTS, chance.choice([0, 0, 1, 2]))) for _ in range(2))


@pytest.mark.parametrize("seed", range(20))
def test_each_file_keeps_the_first_of_its_paths(tmp_path, seed):
    chance, folders = random.Random(seed), [tmp_path]
    for number in range(16):
        if not (place := chance.choice(folders) / chance.choice("abcd")).exists():
            if number < 7:
                write(place / f"{number % 2}.txt", "text")
                folders.append(place)
            else:
                place.symlink_to(chance.choice(folders))
    paths = list(every_path(tmp_path))
    for glob, include, exclude in selections(chance, 40):
        output = chance.choice([None, *folders[1:]])
        own = (f"{output.relative_to(tmp_path)}/",) if output else ()
        found = listed(tmp_path / glob, include=include, exclude=exclude, output=output and Location.of(output))
        assert found == first_paths(paths, glob, include, exclude, own), (glob, include, exclude, own)


def test_globs_in_a_bucket_match_as_on_a_disk(gcs_store):
    folders = [parts for depth in range(4) for parts in itertools.product("abc", repeat=depth)]
    names = ["/".join([*parts, name]) for parts in folders for name in ("1.txt", "a.json")]
    for name in [*names, "a/.hidden/1.txt", "b/_SUCCESS", "c/"]:
        gcs_store.put(f"b/corpus/{name}", b"text")
    gcs_store.page_size = 7
    for glob, include, exclude in selections(random.Random(0), 60):
        found = listed(f"gs://b/corpus/{glob}", gcs_store.options, include=include, exclude=exclude)
        assert found == first_paths(zip(names, names, strict=True), glob, include, exclude), (glob, include, exclude)


def test_a_glob_lists_no_folder_that_it_cannot_match(cloud_bucket):
    root, store = cloud_bucket
    for name in ["a.parquet", "b.txt", "old/a.parquet", "part.parquet/0", "v1/train/a.txt", "v1/test/a.txt"]:
        (root / "corpus" / name).write(b"text")
    for glob, expected, prefixes in [
        ("*.parquet", ["a.parquet", "part.parquet/0"], ["", "part.parquet/"]),
        ("v?/train/a*.txt", ["v1/train/a.txt"], ["v", "v1/train/a"]),
    ]:
        store.reset()
        assert listed(f"{root}/corpus/{glob}", root.options) == expected
        asked = [entry.path.removeprefix(f"{root.path}/corpus/") for entry in store.log if entry.kind == "list"]
        assert [prefix for prefix in asked if not set("*?") & set(prefix)] == prefixes


def test_the_pages_of_a_glob_follow_its_matches_and_not_the_bucket(gcs_store):
    for number in range(5000):
        gcs_store.put(f"b/corpus/raw/{number}.html", b"")
        gcs_store.put(f"b/days/day-{number % 50}/{number % 200}.txt", b"")
    gcs_store.put("b/corpus/a.parquet", b"")
    assert listed("gs://b/corpus/*.parquet", gcs_store.options) == ["a.parquet"]
    assert gcs_store.counts() == {"stat": 1, "list": 2} and gcs_store.bytes_sent() < 1000
    gcs_store.reset()
    assert len(listed("gs://b/days/day-*", gcs_store.options)) == 200
    assert gcs_store.counts()["list"] == 3


def test_globs_on_the_hub(hub_store):
    for name in ["README.md", "data/en/a.parquet", "data/de/a.parquet", "data/de/b.json", "raw/a.parquet"]:
        hub_store.put(f"datasets/me/web/{name}", b"---")
    assert listed("hf://datasets/me/web/data/d*/*.parquet", hub_store.options) == ["de/a.parquet"]
    assert [entry.path for entry in hub_store.log if entry.kind == "list"] == [
        "datasets/me/web/data",
        "datasets/me/web/data/de",
    ]
    assert len(listed("hf://datasets/me/web", hub_store.options)) == 4  # all but the card
    with pytest.raises(InputError, match=r"no matching file.*HF_TOKEN"):
        list_source("test", [Location.of("hf://datasets/me/private/*", hub_store.options)], ReadSettings(), Selection())


def test_the_work_for_held_out_files_grows_as_the_sources_do(tmp_path, monkeypatch):
    for number, name in itertools.product(range(100), ("train", "held")):
        write(tmp_path / f"{number}/{name}.txt", "text")
    sources = [{"name": str(n), "paths": tmp_path / str(n), "heldout": tmp_path / f"{n}/held.txt"} for n in range(100)]
    resolved, realpath = [], os.path.realpath
    monkeypatch.setattr(os.path, "realpath", lambda path: resolved.append(path) or realpath(path))
    listings = training_text(load_options(TrainOptions, None, {"sources": sources})).list_files()
    assert [[file.path for file in files] for _, files in listings] == [["train.txt"]] * 100
    assert 0 < len(resolved) < 10 * len(sources)


def test_remote_sources_are_listed_side_by_side(gcs_store):
    for number in range(32):
        gcs_store.put(f"b/{number}/a.txt", b"text")
    gcs_store.delay = 0.03
    sources = [{"name": str(number), "paths": f"gs://b/{number}"} for number in range(32)]
    options = load_options(TrainOptions, None, {"sources": sources, "storage_options": gcs_store.options})
    listings = training_text(options).list_files()
    assert [source.name for source, _ in listings] == [str(number) for number in range(32)]
    assert gcs_store.counts() == {"stat": 32, "list": 32} and gcs_store.most_at_once > 1
