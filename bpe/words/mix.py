"""Turn the sources' weights, shares and temperature into factors for their word counts, in exact arithmetic."""

import decimal
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import NamedTuple

from bpe.errors import InputError

_FINEST_UNIT = 10_000


class SourceWeight(NamedTuple):
    """The weighting that the user asked for, for one source."""

    weight: float | None = None
    share: float | None = None
    temperature: float | None = None  # applies among the groups of this source
    is_grouped: bool = False


class Mix(NamedTuple):
    """The factor by which to multiply each source's counts. After that, a count of `unit` means one occurrence."""

    factors: dict[str, int]
    unit: int


def _exact(number: float) -> Fraction:
    return Fraction(str(number))  # 0.1 means a tenth, and not the nearest double


def check_weights(requested: Mapping[str, SourceWeight], temperature: float | None) -> None:
    """Raise InputError if the requested weights, shares and temperature contradict each other."""
    shares = [_exact(source.share) for source in requested.values() if source.share is not None]
    has_groups = any(source.is_grouped for source in requested.values())
    if temperature is not None and (any(source.weight for source in requested.values()) or (shares and not has_groups)):
        raise InputError("temperature sets every source's share; remove it, or the sources' weights and shares")
    if shares and len(shares) == len(requested) and not 0.99 <= float(sum(shares)) <= 1.01:
        raise InputError(f"the sources' shares add up to {float(sum(shares)):g}, not 1")
    if len(shares) < len(requested) and sum(shares) >= 1:
        rest = ", ".join([name for name, source in requested.items() if source.share is None][:5])
        raise InputError(f"the shares add up to 1 or more, which leaves nothing for the sources without one: {rest}")


def _portions(sizes: Mapping[str, int], temperature: float | None) -> dict[str, Fraction]:
    """Return each size raised to the power 1 / temperature, or the sizes themselves if there is no temperature."""
    if temperature is None:
        return {name: Fraction(size) for name, size in sizes.items()}
    context = decimal.Context(prec=30)  # unlike a float's, this power is the same on every machine
    power = context.divide(1, decimal.Decimal(str(temperature)))
    return {name: Fraction(context.power(size, power)) for name, size in sizes.items()}


def _amounts(
    parts: Mapping[str, Mapping[str, int]], requested: Mapping[str, SourceWeight], temperature: float | None
) -> dict[str, Fraction]:
    """Return each source's relative amount of the mix. Sources without a share divide what the shares leave."""
    shares = {name: _exact(share) for name in parts if (share := requested[name].share) is not None}
    amounts = {
        name: _exact(requested[name].weight or 1) * sum(_portions(sizes, temperature).values())
        for name, sizes in parts.items()
        if name not in shares
    }
    scale = Fraction(1 - sum(shares.values()), sum(amounts.values())) if shares and amounts else Fraction(1)
    return {name: amount * scale for name, amount in amounts.items()} | shares


def _weights(
    sizes: Mapping[str, int],
    requested: Mapping[str, SourceWeight],
    temperature: float | None,
    owner: Callable[[str], str],
) -> dict[str, Fraction]:
    """Return how much a byte weighs in each source or group that has text."""
    requested = dict.fromkeys(map(owner, sizes), SourceWeight()) | dict(requested)
    check_weights(requested, temperature)
    parts: dict[str, dict[str, int]] = defaultdict(dict)
    for name, size in sizes.items():
        if size:
            parts[owner(name)][name] = size
    weights = dict[str, Fraction]()
    for source, amount in _amounts(parts, requested, temperature).items():
        portions = _portions(parts[source], requested[source].temperature or temperature)
        scale = amount / sum(portions.values())
        weights |= {name: scale * portion / sizes[name] for name, portion in portions.items()}
    return weights


def mix_sources(
    sizes: Mapping[str, int],
    requested: Mapping[str, SourceWeight],
    temperature: float | None = None,
    owner: Callable[[str], str] = str,
) -> Mix:
    """Return the factors that give the sources the requested weighting.

    `sizes` has the bytes of text in each source or group. `owner` maps a group's name to the name of its source.

    No count is ever rounded. Weights below 1 are scaled up together, so that 0.5 and 1 train as 1 and 2
    do, and fractions become whole numbers over a common unit.

    >>> mix_sources({"web": 900, "books": 100}, {"web": SourceWeight(share=0.6)})
    Mix(factors={'web': 1, 'books': 6}, unit=1)
    """
    weights = _weights(sizes, requested, temperature, owner)
    has_shares = any(requested.get(owner(name), SourceWeight()).share is not None for name in weights)
    is_relative = temperature is not None or has_shares
    lightest = min(weights.values(), default=Fraction(1))
    if is_relative or lightest < 1:
        weights = {name: weight / lightest for name, weight in weights.items()}
    unit = min(math.lcm(*(weight.denominator for weight in weights.values())), _FINEST_UNIT)
    return Mix({name: round(weights[name] * unit) for name in sizes if name in weights}, unit)


def shares_of_sources(
    sizes: Mapping[str, int],
    requested: Mapping[str, SourceWeight],
    temperature: float | None = None,
    owner: Callable[[str], str] = str,
) -> dict[str, Fraction]:
    """Return each source's share of the mix that `mix_sources` gives for the same arguments.

    >>> shares_of_sources({"web": 900, "books": 100}, {"books": SourceWeight(weight=3)})
    {'web': Fraction(3, 4), 'books': Fraction(1, 4)}
    """
    amounts = {name: weight * sizes[name] for name, weight in _weights(sizes, requested, temperature, owner).items()}
    total = sum(amounts.values())
    return {name: amount / total for name, amount in amounts.items()}
