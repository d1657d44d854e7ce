"""A manifest is written in the lowest format that can hold it, so that older releases refuse only what they must."""

import pytest

from bpe.formats.manifest import Manifest, Settings, TokenizerDetails
from bpe.formats.saving import stamped
from bpe.storage import Location

PLAIN = Manifest(settings=Settings(pattern="gpt2", normalize="none", special_tokens=[]))


def with_conventions(**conventions):
    return PLAIN.but(tokenizer=TokenizerDetails(ignore_merges=False, placed_last=[], conventions=conventions))


@pytest.mark.parametrize(
    ("manifest", "version"),
    [(PLAIN, 1), (with_conventions(roles={}), 2), (with_conventions(roles={}, original={"decoder": None}), 3)],
)
def test_a_manifest_has_the_lowest_format_that_can_hold_it(manifest, version):
    data = stamped(manifest, {}).sealed()
    assert Manifest.parse(data, Location.of("manifest.json")).format_version == version
