"""`TokenDataset`, on folders that are written here by the formats' descriptions, and on those of release 1.1."""

import hashlib
import importlib.util
import io
import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from bpe import BpeError, InputError, TokenDataset
from tests.support import ROOT, unavailable, write

STORED = ROOT / "tests/stored"
SUFFIXES = {"npy": "npy", "megatron": "bin", "raw": "bin", "llmc": "bin", "datatrove": "ds"}


def part_file(ids, to):
    if to == "npy":
        np.save(file := io.BytesIO(), ids)
        return file.getvalue()
    if to == "llmc":
        return np.array([20240520, 1, len(ids), *[0] * 253], "<i4").tobytes() + ids.tobytes()
    return ids.tobytes()


def write_output(folder, sizes, to="raw", dtype="uint16", seed=0):
    """Write parts with these numbers of random ids, and return all the ids."""
    ids = np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, sum(sizes), dtype)
    files = {"token_bytes.json": json.dumps({"format_version": 1, "token_bytes": [0, 1, seed]}).encode()}
    parts = []
    for number, part in enumerate(np.split(ids, np.cumsum(sizes)[:-1])):
        name = f"part-{number:05}.{SUFFIXES[to]}"
        files[name] = part_file(part, to)
        parts.append({"files": [name], "tokens": len(part)})
    for name, data in files.items():
        write(folder / name, data)
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    manifest = {"format_version": 3, "kind": "token_ids", "to": to, "dtype": dtype, "parts": parts, "files": checksums}
    write(folder / "manifest.json", json.dumps(manifest))
    return ids


def windows(ids, length):
    return np.lib.stride_tricks.sliding_window_view(ids, length + 1)[::length].tolist()


def items(dataset):
    return [item.tolist() for item in dataset]


@pytest.mark.parametrize("to", SUFFIXES)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "int32"])
def test_items_run_across_parts(tmp_path, to, dtype):
    ids = write_output(tmp_path, [0, 7, 1, 0, 0, 2, 30, 1, 0], to, dtype)
    for length in (1, 2, 3, 7, 8, 20, 40):
        dataset = TokenDataset(tmp_path, length)
        assert items(dataset) == windows(ids, length)
        assert len(dataset) == len(windows(ids, length))


def test_indices(tmp_path):
    ids = write_output(tmp_path, [10, 10])
    dataset = TokenDataset(f"file://{tmp_path}", sequence_length=4)
    assert dataset[-1].tolist() == dataset[np.uint8(3)].tolist() == ids[12:17].tolist()
    assert dataset.token_bytes.tolist() == [0, 1, 0]
    for index in (4, -5):
        with pytest.raises(IndexError):
            dataset[index]
    with pytest.raises(TypeError):
        dataset[1.0]


def test_outputs_of_release_1_1():
    npy = TokenDataset(STORED / "v2-commands/npy", 10)
    assert items(npy) == windows(np.load(STORED / "v2-commands/npy/part-00000.npy"), 10)
    megatron = TokenDataset(STORED / "v2-kinds/ids", 10)
    assert items(megatron) == windows(np.fromfile(STORED / "v2-kinds/ids/part-00000.bin", "<u2"), 10)
    with pytest.raises(InputError, match=r"wrote no token_bytes\.json"):
        _ = npy.token_bytes


def test_a_pickle_holds_no_ids(tmp_path):
    write_output(tmp_path, [100_000])
    dataset = TokenDataset(tmp_path, 1000)
    before = items(dataset)
    assert len(pickle.dumps(dataset)) < 2000
    assert items(pickle.loads(pickle.dumps(dataset))) == before


def test_few_files_are_open_and_nothing_heavy_is_imported(tmp_path):
    ids = write_output(tmp_path, [3] * 1000)
    code = """if True:
        import resource, sys, bpe
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        dataset = bpe.TokenDataset(sys.argv[1], 2)
        print(sum(int(item[0]) for item in dataset), {"torch", "apache_beam", "numba"} & set(sys.modules))
    """
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=ROOT, text=True)
    assert output == f"{ids[:-2:2].sum()} set()\n"


def test_a_data_loader_with_workers(tmp_path):
    if not importlib.util.find_spec("torch"):
        unavailable("PyTorch is not installed")
    ids = write_output(tmp_path, [50, 3, 48])
    code = """if True:
        import sys, bpe, torch
        dataset = bpe.TokenDataset(sys.argv[1], 10)
        assert torch.from_numpy(dataset[0]).dtype == torch.from_numpy(dataset.token_bytes).dtype == torch.int64
        for start in ("fork", "spawn"):
            loader = torch.utils.data.DataLoader(dataset, batch_size=3, num_workers=1, multiprocessing_context=start)
            print(torch.cat(list(loader)).tolist())
    """
    command = [sys.executable, "-W", "error::UserWarning", "-c", code, tmp_path]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == f"{windows(ids, 10)}\n" * 2


@pytest.mark.parametrize("change", ["replace", "truncate", "remove"])
def test_an_output_that_changes_while_in_use(tmp_path, change):
    write_output(tmp_path, [10, 10])
    for part in tmp_path.glob("part-*"):
        os.utime(part, (1, 1))
    dataset = TokenDataset(tmp_path, 4)
    dataset[0]  # the first part is now mapped, and the second is not
    write_output(tmp_path / "new", [10, 10], seed=1)
    for new in (tmp_path / "new").iterdir():
        if change == "replace":
            new.replace(tmp_path / new.name)
        elif change == "truncate":
            os.truncate(tmp_path / new.name, 0)
        else:
            os.remove(tmp_path / new.name)
    for index, name in ((0, "part-00000"), (3, "part-00001")):
        with pytest.raises(BpeError, match=rf"{name}\.bin was replaced or removed while in use"):
            dataset[index]
    with pytest.raises(InputError, match="replaced while in use"):
        _ = dataset.token_bytes


def test_a_truncated_or_missing_part(tmp_path):
    folder = shutil.copytree(STORED / "v2-commands/npy", tmp_path / "ids")
    os.truncate(folder / "part-00000.npy", 700)
    with pytest.raises(InputError, match=r"part-00000\.npy has 700 bytes and should have 776"):
        TokenDataset(folder, 4)
    os.remove(folder / "part-00000.npy")
    with pytest.raises(InputError, match=r"part-00000\.npy is missing"):
        TokenDataset(folder, 4)


@pytest.mark.parametrize(
    ("url", "length", "message"),
    [
        (STORED / "v2-commands/parquet", 4, "holds Parquet"),
        (STORED / "v2-commands/plain", 4, "does not hold tokenized text"),
        (STORED / "v2-interrupted/tokenize-encoding", 4, "not a finished output"),
        (STORED / "v2-interrupted/tokenize-placing", 4, "not a finished output"),
        (STORED / "v2-commands/npy/part-00000.npy", 4, "is not a folder"),
        (STORED / "nothing", 4, "is not a folder"),
        (STORED / "v2-commands/npy", 0, "at least 1"),
        (STORED / "v2-commands/npy", 324, "has 324 tokens, too few"),
        ("memory://ids", 4, "copy the folder to a local disk"),
    ],
)
def test_what_cannot_be_read(url, length, message):
    with pytest.raises(InputError, match=message):
        TokenDataset(url, length)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 4, "parts": "anything"}, "format version 4.*upgrade"),
        ({"format_version": None}, "damaged"),
        ({"to": "other"}, "damaged"),
        ({"dtype": "float16"}, "damaged"),
        ({"parts": [{"files": [], "tokens": 10}]}, "damaged"),
        ({"parts": [{"files": ["../part-00000.bin"], "tokens": 10}]}, "damaged"),
    ],
)
def test_a_later_or_damaged_manifest(tmp_path, changes, message):
    write_output(tmp_path, [10])
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        TokenDataset(tmp_path, 4)
