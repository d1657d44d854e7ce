"""Give a vocabulary the added tokens, the roles and the chat template that the options ask for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bpe.errors import InputError, StorageError
from bpe.formats import post_processor
from bpe.formats.loading import LoadedTokenizer
from bpe.model.token_config import DEFAULT_TEMPLATE, SpecialTokenConfig, roles_by_spelling
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import AddedToken
from bpe.storage import Location
from pipelines.options import Options
from pipelines.work import keys

_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")  # new tokens get their ids in this order
_MAX_TEMPLATE = 2**20


def _roles(options: Options) -> dict[str, str]:
    return {role: token for role in _ROLES if (token := getattr(options, role))}


def _adds(options: Options) -> dict[str, bool]:
    return {end: getattr(options, f"add_{end}") for end in ("bos", "eos") if f"add_{end}" in options.model_fields_set}


def _template(options: Options) -> str | None:
    return options.chat_template and _read_template(Location.of(options.chat_template, options.storage_options))


def asked_for(options: Options) -> str | None:
    """Stands for the roles and the template that the options themselves give; None if they give none."""
    asked = _roles(options), _adds(options), _template(options)
    return keys.digest_of(*asked) if any(asked) else None


def wanted_tokens(options: Options) -> list[AddedToken]:
    """In the order of their ids."""
    reserved = dict.fromkeys(f"<|reserved_{number}|>" for number in range(options.reserved_tokens))
    special = dict.fromkeys([*options.special_tokens, *_roles(options).values()])
    if both := [text for text in options.added_tokens if text in special or text in reserved]:
        raise InputError(f"{both[0]!r} cannot be both a special token and an --added-token")
    return [
        *(AddedToken(text) for text in special if text not in reserved),
        *map(AddedToken, reserved),
        *(AddedToken(text, special=False) for text in options.added_tokens),
    ]


def with_tokens(vocabulary: Vocabulary, wanted: Sequence[AddedToken]) -> Vocabulary:
    """A token that the vocabulary has already keeps its id and its flags, though it may become special."""
    known = {token.text: token for token in vocabulary.rules.added}
    for token in map(vocabulary.alphabet.fitted, wanted):
        if token.text in known:
            if known[token.text].special and not token.special:
                raise InputError(f"{token.text!r} is a special token of the model, and cannot become an --added-token")
            known[token.text] = replace(known[token.text], special=token.special)
        elif token.special and len(token.text) > 1 and token.text.encode() in vocabulary.ordinary_ids:
            raise InputError(f"{token.text!r} is an ordinary token in the base model, and cannot become a special one")
        else:
            known[token.text] = token
    return vocabulary.with_added(known.values())


def with_token_config(vocabulary: Vocabulary, inherited: SpecialTokenConfig, options: Options) -> Vocabulary:
    """The vocabulary must have the `wanted_tokens`."""
    token_config = _with_roles(inherited, _roles(options))
    roleless = [text for text in options.special_tokens if text not in token_config.roles.values()]
    token_config = replace(token_config, roles=roles_by_spelling(roleless) | dict(token_config.roles))
    adds = _adds(options)
    for end, is_wanted in adds.items():
        if is_wanted and f"{end}_token" not in token_config.roles:
            raise InputError(f"--add-{end} needs a token to add: give --{end}-token")
    token_config = token_config.adding(bos=adds.get("bos"), eos=adds.get("eos"))
    if template := _template(options):
        token_config = replace(token_config, chat_templates={**token_config.chat_templates, DEFAULT_TEMPLATE: template})
    vocabulary = vocabulary.with_added(
        AddedToken(text) for text in token_config.tokens if vocabulary.id_of(text) is None
    )
    return replace(vocabulary, token_config=token_config)


def _with_roles(old: SpecialTokenConfig, roles: dict[str, str]) -> SpecialTokenConfig:
    """A BOS or an EOS that is added to texts follows its role, unless it is there as the CLS or the SEP."""
    new = replace(old, roles={**old.roles, **roles})
    for end, side, other in (("bos", old.before, "cls_token"), ("eos", old.after, "sep_token")):
        was = old.roles.get(f"{end}_token")
        now = new.roles.get(f"{end}_token")
        if was and now and was != now and side == (was,) and was != old.roles.get(other):
            if old.post_processor:
                new = post_processor.with_token(new, end, now)
            else:
                new = new.adding(bos=end == "bos" or None, eos=end == "eos" or None)
    return new


def _read_template(file: Location) -> str:
    import jinja2

    try:
        if (entry := file.entry()) and entry.size > _MAX_TEMPLATE:
            raise InputError(f"the chat template {file} is larger than {_MAX_TEMPLATE >> 20} MiB, the limit")
        template = file.read().decode("utf-8-sig")
        # `generation` is transformers' own tag, and is built like `with`.
        plain = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", template)
        jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(plain)
    except StorageError as error:
        raise InputError(f"--chat-template takes a file: {error}") from None
    except UnicodeError:
        raise InputError(f"the chat template {file} is not UTF-8; save it so") from None
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"the chat template {file} is not valid Jinja: line {error.lineno}: {error.message}") from None
    if "\0" in template:
        raise InputError(f"the chat template {file} has NUL bytes; save it as UTF-8")
    if re.match(r'\s*\{\s*"', template) or not re.search(r"\{[{%]", template):
        raise InputError(f"the chat template {file} is not a Jinja template; it must hold the template alone")
    return template


def template_warnings(vocabulary: Vocabulary) -> Iterator[str]:
    template = vocabulary.token_config.chat_templates.get(DEFAULT_TEMPLATE, "")
    roles = vocabulary.token_config.roles
    for role in _ROLES:
        if role not in roles and re.search(rf"\b{role}\b", template):
            yield f"the chat template uses {role}, which is not set; give --{role.replace('_', '-')}"
    markers = dict.fromkeys(re.findall(r"<[|｜][\w▁/-]+[|｜]>", template))
    if plain := [marker for marker in markers if marker not in vocabulary.added_ids]:
        yield f"the chat template has {', '.join(plain[:5])}, which will be plain text; is a --special-token missing?"


def ranks_warning(ranks: LoadedTokenizer, vocabulary: Vocabulary) -> str:
    """Only the user knows what the ids after a file of ranks stand for in its model."""
    first = [token.text for token in vocabulary.added_by_id if token.text not in vocabulary.placed_last]
    taken = f", first the {len(first):,} added, from {first[0]!r} to {first[-1]!r}" if first else ""
    return (
        f"{ranks.location} has no special tokens, so new tokens get the ids from {len(ranks.vocabulary):,} on{taken}. "
        "If its model uses those ids (Llama 3 uses 256), name all its special tokens, in order, with --special-token"
    )
