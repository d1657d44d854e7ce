import pytest

from bpe.formats.manifest import Inputs


def test_a_misspelled_field_is_refused():
    assert Inputs(files=1).but(bytes=2).to_json() == {"files": 1, "bytes": 2}
    with pytest.raises(TypeError, match="Inputs has no field 'byets'"):
        Inputs().but(byets=2)


def test_a_key_from_a_later_release_survives_a_change():
    assert Inputs.model_validate({"files": 1, "later": 2}).but(files=3).to_json() == {"files": 3, "later": 2}
