"""How much each source counts, in exact arithmetic."""

import decimal
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from bpe.errors import InputError

_FINEST_UNIT = 10_000


class Wish(NamedTuple):
    weight: float | None = None
    share: float | None = None


class Mix(NamedTuple):
    """Multiply each source's counts by its factor; then `unit` stands for one occurrence."""

    factors: dict[str, int]
    unit: int


def _exact(number: float) -> Fraction:
    return Fraction(str(number))  # 0.1 means a tenth, and not the nearest double


def check_wishes(wishes: Mapping[str, Wish], temperature: float | None) -> None:
    shares = [_exact(wish.share) for wish in wishes.values() if wish.share is not None]
    if temperature is not None and any(wish != Wish() for wish in wishes.values()):
        raise InputError("temperature sets every source's share; remove it, or the sources' weights and shares")
    if shares and len(shares) == len(wishes) and not 0.99 <= float(sum(shares)) <= 1.01:
        raise InputError(f"the sources' shares add up to {float(sum(shares)):g}, not 1")
    if len(shares) < len(wishes) and sum(shares) >= 1:
        rest = ", ".join([name for name, wish in wishes.items() if wish.share is None][:5])
        raise InputError(f"the shares add up to 1 or more, which leaves nothing for the sources without one: {rest}")


def mix_sources(sizes: Mapping[str, int], wishes: Mapping[str, Wish], temperature: float | None = None) -> Mix:
    """`sizes` are the sources' bytes of text.

    No count is ever rounded. Weights below 1 are scaled up together, so that 0.5 and 1 train as 1 and 2
    do, and fractions become whole numbers over a common unit.

    >>> mix_sources({"web": 900, "books": 100}, {"web": Wish(share=0.6)})
    Mix(factors={'web': 1, 'books': 6}, unit=1)
    """
    check_wishes(dict.fromkeys(sizes, Wish()) | dict(wishes), temperature)
    sizes = {name: size for name, size in sizes.items() if size}
    shares = {name: _exact(share) for name in sizes if (share := wishes.get(name, Wish()).share) is not None}
    weights = {name: _exact(wishes.get(name, Wish()).weight or 1) for name in sizes if name not in shares}
    if temperature is not None:
        context = decimal.Context(prec=30)  # unlike a float's, this power is the same on every machine
        power = context.divide(1, decimal.Decimal(str(temperature)))
        shares, weights = {name: Fraction(context.power(size, power)) for name, size in sizes.items()}, {}
    if shares:
        rest, weighted_bytes = 1 - sum(shares.values()), sum(weights[name] * sizes[name] for name in weights)
        weights = {name: weight * rest / weighted_bytes for name, weight in weights.items()}
        weights |= {name: share / sizes[name] for name, share in shares.items()}
    lightest = min(weights.values(), default=Fraction(1))
    if shares or lightest < 1:
        weights = {name: weight / lightest for name, weight in weights.items()}
    unit = min(math.lcm(*(weight.denominator for weight in weights.values())), _FINEST_UNIT)
    return Mix({name: round(weights[name] * unit) for name in sizes}, unit)
