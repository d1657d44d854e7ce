"""Record what each reader makes of a tokenizer's folder. As a script, it does so for the folders on its command line.

It imports nothing of ours, so that it also runs with transformers 4 on the path.
"""

import json
import sys
from pathlib import Path
from unittest import mock

TEXTS = [
    *("Hello world", " Hello", "a  1", "In 2024,  12345 of them   7", "two\nlines\n\n\tand a tab ", "don't , stop ."),
    *("def f(x):\n        return x  # 1", " " * 19 + "x", "é é ﬁ ™ õ 世界 🙂", "[INST] Hi [/INST] there", ""),
    *("a<s>b </s> c", "a <mask> b<|endoftext|> c", "<|im_start|>user\nHi <|im_end|> <think> so", "x[REF] y <td>z"),
]
CHAT = [{"role": "user", "content": "Hello  1"}, {"role": "assistant", "content": " Hi"}]


def in_transformers(folder):
    import sentencepiece
    from transformers import AutoTokenizer
    from transformers.utils import sentencepiece_model_pb2_new

    # To convert a tokenizer.model, transformers uses sentencepiece's schema, which needs a newer protobuf than Beam's.
    with mock.patch.object(sentencepiece, "sentencepiece_model_pb2", sentencepiece_model_pb2_new, create=True):
        tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(TEXTS).input_ids
    seen = {
        "ids": [*ids, tokenizer("one", "and two").input_ids],
        "class": type(tokenizer).__name__,
        "decoded": [tokenizer.batch_decode(ids, skip_special_tokens=skip) for skip in (False, True)],
        "limit": tokenizer.model_max_length,
        "inputs": sorted(tokenizer("one")),
    }
    if tokenizer.chat_template:
        seen["ids"].append(tokenizer.apply_chat_template(CHAT, return_dict=True)["input_ids"])
    tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
    padded = tokenizer(TEXTS[:4], padding=True)
    seen["ids"] += padded.input_ids
    return seen | {"mask": padded.attention_mask}


def in_tokenizers(folder):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    encodings = tokenizer.encode_batch([*TEXTS, ("one", "and two")])
    ids = [one.ids for one in encodings]
    return {
        "ids": ids,
        "decoded": [tokenizer.decode_batch(ids, skip_special_tokens=skip) for skip in (False, True)],
        "rest": [[one.attention_mask, one.type_ids, one.offsets] for one in encodings],
    }


def in_sentencepiece(folder):
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    ids = processor.encode(TEXTS, add_bos=True, add_eos=True)
    return {"ids": ids, "decoded": processor.decode(ids), "pad": processor.pad_id()}


if __name__ == "__main__":
    import transformers

    assert transformers.__version__.startswith("4.57"), transformers.__version__
    json.dump({folder: in_transformers(Path(folder)) for folder in sys.argv[1:]}, sys.stdout)
