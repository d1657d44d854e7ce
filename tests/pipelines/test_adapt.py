"""`adapt`, on tiny random models that transformers makes, loads again and runs."""

import functools
import importlib.util
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from tokenizers import Tokenizer as TheirTokenizer

import pipelines
from bpe import InputError, Tokenizer
from bpe.adapting.rows import RowPlan
from bpe.adapting.safetensors import to_stored
from bpe.model.alphabet import TokenKind
from bpe.storage import Location
from scripts.bench.adapting import generate_checkpoint
from tests.stores.web import WebStore
from tests.support import jsonl, run_bpe, translations, unavailable, write

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
LIKE_LLAMA = SMALL | {"num_key_value_heads": 2, "head_dim": 8}
# For each model type: its config, the type of its weights, and the number of rows for 400 tokens.
FAMILIES = {
    "llama": (LIKE_LLAMA | {"tie_word_embeddings": False, "intermediate_size": 400}, "bfloat16", 400),
    "qwen2": (LIKE_LLAMA | {"tie_word_embeddings": True}, "bfloat16", 448),
    "mistral": (LIKE_LLAMA, "float16", 400),
    "gemma2": (LIKE_LLAMA, "float32", 400),
    "gpt2": (SMALL | {"n_positions": 400}, "float32", 400),
    "gpt_neox": (SMALL, "float16", 512),
    "roberta": (SMALL | {"is_decoder": True, "max_position_embeddings": 40}, "float32", 400),
}


@pytest.fixture(scope="module")
def torch():
    if not importlib.util.find_spec("torch"):
        unavailable("PyTorch is not installed")
    return importlib.import_module("torch")


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    """A base of 400 tokens with its special tokens last, and the tokenizers to adapt to."""
    folder = tmp_path_factory.mktemp("tokenizers")
    german = write(folder / "de.jsonl", jsonl(translations("de")[:10]))
    greek = write(folder / "el.jsonl", jsonl(translations("el")[:10]))
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    train = functools.partial(pipelines.train, quiet=True)
    train(german, output=folder / "base", vocab_size=400, special_ids="last", pattern="qwen2", normalize="nfc", **roles)
    train(greek, output=folder / "extended", vocab_size=470, base=folder / "base")
    pipelines.prune(folder / "base", output=folder / "pruned", vocab_size=300, on=german, quiet=True)
    pipelines.prune(folder / "extended", output=folder / "both", vocab_size=330, on=greek, quiet=True)
    train(greek, output=folder / "fresh", vocab_size=350, eos_token="<end>", pad_token="<pad>", special_tokens=["<x>"])
    train([german, greek], output=folder / "characters", vocab_size=600, alphabet="characters")
    return folder


@pytest.fixture
def make(torch, tokenizers, tmp_path):
    """Return a function that saves a random model with its tokenizer, and returns the folder."""
    from transformers import AutoConfig, AutoModelForCausalLM

    def save(family="llama", tokenizer="base", is_base_model=False, **saving):
        settings, dtype, rows = FAMILIES[family]
        own = Tokenizer.load(tokenizers / tokenizer)
        ids = {f"{role}_token_id": getattr(own, f"{role}_token_id") for role in ("bos", "eos", "pad")}
        config = AutoConfig.for_model(family, vocab_size=max(rows, len(own)), **settings, **ids)
        if family == "roberta":
            config.max_position_embeddings += own.pad_token_id
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config).to(getattr(torch, dtype))
        for parameter in model.parameters():  # a bias would otherwise be all zeros
            torch.nn.init.normal_(parameter, std=0.3)
        (model.base_model if is_base_model else model).save_pretrained(tmp_path / "old", **saving)
        pipelines.export(tokenizers / tokenizer, output=tmp_path / "old", quiet=True)
        return tmp_path / "old"

    return save


def adapt(old, tokenizer, **options):
    pipelines.adapt(old, tokenizer=tokenizer, output=old.with_name("new"), quiet=True, **options)
    return old.with_name("new")


def load(folder):
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def read_json(file):
    return json.loads(file.read_text())


def edit_json(file, **changes):
    file.write_text(json.dumps(read_json(file) | changes))


def tensors_in(folder):
    from safetensors.torch import load_file

    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


def add_tensors(folder, more):
    from safetensors.torch import save_file

    tensors = {name: tensor.clone() for name, tensor in (tensors_in(folder) | more).items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def theirs(folder):
    return TheirTokenizer.from_file(str(folder / "tokenizer.json"))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("target", ["extended", "pruned", "both"])
@pytest.mark.parametrize("family", FAMILIES)
def test_rows_follow_their_tokens_and_the_model_generates(torch, make, tokenizers, family, target):
    from transformers import AutoTokenizer

    old = make(family)
    new = adapt(old, tokenizers / target)
    old_ids = theirs(old).get_vocab()
    new_ids = theirs(new).get_vocab()
    shared = sorted(old_ids.keys() & new_ids.keys())
    before = [old_ids[token] for token in shared]
    after = [new_ids[token] for token in shared]
    models = load(old), load(new)
    pairs = [[model.get_input_embeddings().weight for model in models]]
    pairs += zip(*(model.get_output_embeddings().parameters() for model in models), strict=True)
    merges = theirs(old).model
    for was, now in pairs:
        assert now.dtype == was.dtype and torch.equal(now[after], was[before])
        for token in new_ids.keys() - old_ids.keys():
            mean = was[[piece.id for piece in merges.tokenize(token)]].double().mean(0)
            assert torch.allclose(now[new_ids[token]].double(), mean, rtol=torch.finfo(now.dtype).eps, atol=1e-7)

    with torch.no_grad():
        old_logits = models[0].float()(torch.tensor([before[40:60]])).logits
        new_logits = models[1].float()(torch.tensor([after[40:60]])).logits
    torch.testing.assert_close(new_logits[..., after], old_logits[..., before], rtol=0, atol=1e-5)
    if FAMILIES[family][2] > 400:
        assert new_logits.shape[-1] % 64 == 0 and new_logits.shape[-1] > len(new_ids)
        assert (new_logits[..., len(new_ids) :].amax(-1) <= old_logits[..., 400:].amax(-1) + 1e-5).all()
    else:
        assert new_logits.shape[-1] == len(new_ids)

    tokenizer = AutoTokenizer.from_pretrained(new)
    for config in (models[1].config, models[1].generation_config):
        assert (config.eos_token_id, config.pad_token_id) == (tokenizer.eos_token_id, tokenizer.pad_token_id)
    prompt = tokenizer("Das Χρήστης", return_tensors="pt")
    generated = models[1].generate(**prompt, min_new_tokens=3, max_new_tokens=3)
    assert generated.shape[1] == prompt.input_ids.shape[1] + 3


@pytest.mark.parametrize("family", ["qwen2", "roberta"])
def test_its_own_tokenizer_changes_no_weight(make, family):
    old = make(family)
    new = adapt(old, Tokenizer.load(old))
    assert contents(new)["model.safetensors"] == contents(old)["model.safetensors"]
    assert read_json(new / "config.json") == read_json(old / "config.json")


def test_new_special_tokens_start_from_their_role_or_from_the_mean(torch, make, tokenizers):
    old = make("gpt2")
    new = adapt(old, tokenizers / "fresh")
    was, now = (tensors_in(folder)["transformer.wte.weight"] for folder in (old, new))
    ids = Tokenizer.load(new).special_tokens
    assert torch.equal(now[ids["<end>"]], was[Tokenizer.load(old).eos_token_id])
    torch.testing.assert_close(now[ids["<x>"]], was.mean(0))
    config = read_json(new / "config.json")
    assert (config["bos_token_id"], config["eos_token_id"]) == (None, ids["<end>"])


@pytest.mark.parametrize(("source", "target"), [("characters", "extended"), ("extended", "characters")])
def test_tokens_are_matched_across_alphabets(torch, make, tokenizers, source, target):
    old = make("gpt2", source)
    new = adapt(old, tokenizers / target)
    was, now = (tensors_in(folder)["transformer.wte.weight"] for folder in (old, new))
    old_tokenizer = Tokenizer.load(old)
    new_tokenizer = Tokenizer.load(new)
    for token in (b"e", b" ", b"en", "α".encode(), b"\xff"):
        assert torch.equal(now[new_tokenizer.token_to_id(token)], was[old_tokenizer.token_to_id(token)])
    if source == "characters":  # a space and half a letter
        pieces = [old_tokenizer.token_to_id(name) for name in ("▁", "<0xCE>")]
        torch.testing.assert_close(now[new_tokenizer.token_to_id(b" \xce")], was[pieces].mean(0))


def test_a_token_that_no_text_gets_keeps_its_row(tokenizers):
    def with_unused(name):
        vocabulary = Tokenizer.load(tokenizers / name)._vocabulary
        return replace(vocabulary, tokens=(*vocabulary.tokens, b"spare"), kinds=(*vocabulary.kinds, TokenKind.UNUSED))

    assert RowPlan.of(with_unused("base"), with_unused("pruned"), 401).kept[300] == 400


@pytest.mark.parametrize(
    ("name", "files"), [("characters", ["tokenizer.model"]), ("base", ["vocab.json", "merges.txt"])]
)
def test_the_old_tokenizer_may_be_in_older_files(tokenizers, tmp_path, name, files):
    old = tmp_path / "old"
    generate_checkpoint(old, tokenizers / name, width=4, layers=0)
    (old / "tokenizer.json").unlink()
    for file in files:
        shutil.copy(tokenizers / name / file, old)
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "tokenizer_class": "GPT2Tokenizer"}
    write(old / "tokenizer_config.json", json.dumps(roles if name == "base" else {}))
    result = pipelines.adapt(old, tokenizer=tokenizers / name, output=tmp_path / "new", quiet=True)
    assert (result["tokens_kept"], result["tokens_added"]) == (result["old_rows"], 0)


def test_robertas_positions_move_up_with_its_pad_token(torch, make, tokenizers):
    old = make("roberta", "fresh")
    new = adapt(old, tokenizers / "base")
    states = []
    for folder in (old, new):
        tokenizer = Tokenizer.load(folder)
        ids = [*map(tokenizer.token_to_id, "abc" * 13), tokenizer.pad_token_id]
        states.append(load(folder).base_model(torch.tensor([ids])).last_hidden_state)
    assert torch.equal(*states)


def test_shards_keep_their_index(torch, make, tokenizers):
    new = adapt(make(max_shard_size="20kB"), tokenizers / "extended")
    metadata = read_json(new / "model.safetensors.index.json")["metadata"]
    assert len(list(new.glob("*.safetensors"))) > 1
    assert metadata["total_size"] == sum(tensor.nbytes for tensor in tensors_in(new).values())
    assert metadata["total_parameters"] == load(new).num_parameters()


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
def test_a_base_model_has_no_prefix(make, tokenizers, family):
    assert load(adapt(make(family, is_base_model=True), tokenizers / "both")).config.vocab_size in (330, 384)


def test_a_tied_head_that_is_stored_twice_stays_equal(torch, make, tokenizers):
    old = make("qwen2")
    add_tensors(old, {"lm_head.weight": tensors_in(old)["model.embed_tokens.weight"]})
    tensors = tensors_in(adapt(old, tokenizers / "extended"))
    assert torch.equal(tensors["lm_head.weight"], tensors["model.embed_tokens.weight"])


def test_a_nested_text_config(torch, tokenizers, tmp_path):
    from transformers import Gemma3Config, Gemma3ForConditionalGeneration

    own = Tokenizer.load(tokenizers / "base")
    text = LIKE_LLAMA | {"vocab_size": 400, "eos_token_id": own.eos_token_id, "pad_token_id": own.pad_token_id}
    vision = SMALL | {"image_size": 8, "patch_size": 4}
    images = dict.fromkeys(("image_token_index", "boi_token_index", "eoi_token_index"), own.bos_token_id)
    config = Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4, **images)
    Gemma3ForConditionalGeneration(config).save_pretrained(tmp_path / "old")
    pipelines.export(own, output=tmp_path / "old", quiet=True)
    config = load(adapt(tmp_path / "old", tokenizers / "pruned")).config
    pruned = Tokenizer.load(tokenizers / "pruned")
    assert (config.text_config.vocab_size, config.text_config.eos_token_id) == (300, pruned.eos_token_id)
    assert config.image_token_index == pruned.bos_token_id


def test_every_id_in_the_generation_config(make, tokenizers, tmp_path):
    old = make()
    old_ids = theirs(old).get_vocab()
    new_ids = theirs(tokenizers / "pruned").get_vocab()
    gone = old_ids[min(old_ids.keys() - new_ids.keys())]

    def settings(ids, lost):
        end = ids["</s>"]
        pad = ids["<pad>"]
        return {
            "eos_token_id": [end, pad, *lost],
            "pad_token_id": -1,
            "forced_eos_token_id": end,
            "decoder_start_token_id": lost[0] if lost else None,
            "suppress_tokens": [*lost, pad],
            "begin_suppress_tokens": lost or None,
            "bad_words_ids": [[end, pad], *([pad, token] for token in lost)],
            "force_words_ids": [[[end], [pad]]],
            "sequence_bias": [[[pad], -2.0], *([[token], 1.0] for token in lost)],
            "forced_decoder_ids": [[1, None], [399, pad]],
            "max_new_tokens": 399,
        }

    write(old / "generation_config.json", json.dumps(settings(old_ids, [gone])))
    result = pipelines.adapt(old, tokenizer=tokenizers / "pruned", output=tmp_path / "new", quiet=True)
    assert read_json(tmp_path / "new/generation_config.json") == settings(new_ids, [])
    assert sum(f"had the id {gone}" in warning for warning in result["warnings"]) == 6


def test_only_harmless_files_are_copied_and_an_earlier_model_is_replaced_whole(make, tokenizers, tmp_path):
    old = make()
    for name in ("LICENSE", "README.md", "pytorch_model.bin", "modeling.py", "onnx/model.onnx", "merges.txt"):
        write(old / name, "old")
    stale = ["tokenizer.model", "special_tokens_map.json", "model-00001-of-00002.safetensors", "chat_template.jinja"]
    for name in (*stale, "model.safetensors.index.json", "additional_chat_templates/a.jinja", "notes.txt", "a.gguf"):
        write(tmp_path / "new" / name, "{}")
    command = ["adapt", old, "--tokenizer", tokenizers / "extended", "--output", tmp_path / "new"]
    assert "use --overwrite" in run_bpe(*command, status=2).err
    done = run_bpe(*command, "--overwrite")
    assert "modeling.py, onnx, pytorch_model.bin" in done.out and "train the model" in done.out and "a.gguf" in done.err
    pipelines.export(tokenizers / "extended", output=tmp_path / "export", quiet=True)
    exported = contents(tmp_path / "export")
    found = contents(tmp_path / "new")
    assert exported.items() <= found.items()
    own = {"config.json", "generation_config.json", "model.safetensors", "LICENSE", "README.md"}
    assert found.keys() - exported.keys() == own | {"notes.txt", "a.gguf"}


def test_adapting_in_place_is_refused(make, tokenizers, tmp_path):
    old = make()
    (tmp_path / "new").symlink_to(old)
    with pytest.raises(InputError, match="is the checkpoint itself"):
        adapt(old, tokenizers / "pruned", overwrite=True)


def test_what_cannot_be_adapted_is_refused_by_name(torch, make, tokenizers, tmp_path):
    original = make().rename(tmp_path / "original")
    old = tmp_path / "old"
    weights = old / "model.safetensors"
    data = (original / weights.name).read_bytes()
    layer = "model.layers.0.mlp.up_proj"

    def index(shard):
        weights.rename(old / "a.safetensors")
        write(old / "model.safetensors.index.json", json.dumps({"weight_map": {"x": shard}}))

    faults = {
        "has a quantization_config": lambda: edit_json(old / "config.json", quantization_config={"bits": 4}),
        "model_type t5": lambda: edit_json(old / "config.json", model_type="t5"),
        "vocab_size 7": lambda: edit_json(old / "config.json", vocab_size=7),
        "eos_token_id in config.json": lambda: edit_json(old / "config.json", eos_token_id="two"),
        "config.json": lambda: write(old / "config.json", "[]"),
        "holds an adapter": lambda: write(old / "adapter_config.json", "{}"),
        "lora_A.* adapter": lambda: add_tensors(old, {f"{layer}.lora_A.weight": torch.zeros(2)}),
        "up_proj.weight .* quantized": lambda: add_tensors(old, {f"{layer}.weight": torch.zeros(2, dtype=torch.int8)}),
        "F8_E4M3": lambda: add_tensors(old, {f"{layer}.weight": torch.zeros(2, dtype=torch.float8_e4m3fn)}),
        "role of medusa.weight": lambda: add_tensors(old, {"medusa.weight": torch.zeros(3, 400)}),
        "lm_head.weight .* shape": lambda: add_tensors(old, {"lm_head.weight": torch.zeros(16, 400)}),
        "pickle .pytorch_model.bin": lambda: weights.rename(old / "pytorch_model.bin"),
        "has no weights": weights.unlink,
        "cut short or damaged": lambda: write(weights, data[:-1]),
        "cut short, or is not": lambda: write(weights, b""),
        "header is malformed": lambda: write(weights, data.replace(b'"shape"', b'"shapE"')),
        "does not fit its": lambda: write(weights, data.replace(b"[400,16]", b"[401,16]")),
        "Git LFS": lambda: write(weights, "version https://git-lfs.github.com/spec/v1\n"),
        "b.safetensors is missing": lambda: index("b.safetensors"),
        "a.safetensors lacks x": lambda: index("a.safetensors"),
        "not a safetensors file in its folder": lambda: index("../original/model.safetensors"),
        "has no tokenizer": lambda: [file.unlink() for file in old.glob("[tv]o[kc]*")],
        "put back the tokenizer": lambda: shutil.copy(tokenizers / "extended/tokenizer.json", old),
    }
    for message, damage in faults.items():
        shutil.copytree(original, old)
        damage()
        with pytest.raises(InputError, match=message):
            adapt(old, tokenizers / "pruned")
        assert not (tmp_path / "new").exists()
        shutil.rmtree(old)


def test_from_a_web_server_to_s3_and_back(make, tokenizers, tmp_path, s3, s3_options):
    old = make(max_shard_size="20kB")
    options = {"tokenizer": tokenizers / "both", "storage_options": s3_options, "quiet": True}
    with WebStore() as web:
        for name, data in contents(old).items():
            web.put(f"model/{name}", data)
        pipelines.adapt(f"{web.url}/model", output=f"{s3}/model", **options)
    expected = contents(adapt(old, tokenizers / "both"))
    stored = Location.of(f"{s3}/model", s3_options)
    assert {name: (stored / name).read() for name in stored.files()} == expected
    pipelines.adapt(f"{s3}/model", output=tmp_path / "back", **options)
    assert contents(tmp_path / "back") == expected


def test_bfloat16_is_rounded_once_to_the_nearest(torch):
    bits = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32)
    bits[::2] = bits[::2] & 0xFFFF0000 | 0x8000  # ties
    numbers = bits.view(np.float32)[np.isfinite(bits.view(np.float32))]
    numbers = numbers[abs(numbers) < 3e38]
    expected = torch.from_numpy(numbers).bfloat16().view(torch.uint16).numpy()
    assert np.array_equal(to_stored(numbers.astype(np.float64), expected.dtype), expected)
    just_above_a_tie = np.array([1 + 2**-8 + 2**-40])
    assert to_stored(just_above_a_tie, expected.dtype) == 0x3F81


def test_memory_does_not_follow_the_checkpoint_and_torch_is_not_imported(tokenizers, tmp_path):
    program = """
import pathlib, sys, pipelines
for folder in sys.argv[2:]:
    pipelines.adapt(folder, tokenizer=sys.argv[1], output=folder + "-new", quiet=True)
    print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
assert not {"torch", "transformers", "apache_beam"} & sys.modules.keys()
"""
    generate_checkpoint(tmp_path / "small", tokenizers / "base", 1024, layers=1)
    size = generate_checkpoint(tmp_path / "large", tokenizers / "base", 1024, layers=6)
    command = [sys.executable, "-c", program, tokenizers / "extended", tmp_path / "small", tmp_path / "large"]
    small, large = map(int, subprocess.check_output(command).split())
    shutil.rmtree(tmp_path / "large-new")
    assert (large - small) * 1024 < size / 8
