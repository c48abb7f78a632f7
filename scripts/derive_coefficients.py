#!/usr/bin/env python3
"""Derives the constants of kiln's math functions. Needs mpmath.

    scripts/derive_coefficients.py | clang-format-22 --assume-filename=x.h > codegen/coefficients.h

Each polynomial is the minimax one of the least degree that meets its tolerance, found by Remez's exchange on a grid.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from mpmath import mp, mpf

mp.prec = 240
PRECISIONS = {"f32": 24, "f64": 53}
GRID_POINTS = 600


@dataclass
class Approximation:
    """P(t - centre) stands for function(t); an error e in P is a relative error of e * weight(t) in the result."""

    name: str
    function: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]
    interval: tuple[float, float]
    tolerance: float  # In units of the type's rounding error.
    centre: float = 0


def odd_series(name: str, function: Callable[[mpf], mpf], limit: float, tolerance: float) -> Approximation:
    """function(x) = x + x^3 P(x^2), up to the limit."""
    return Approximation(
        name,
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (0, limit**2),
        tolerance,
    )


def scaled_erfc(t: mpf, shift: float) -> mpf:
    """erfc(x) = exp(-x^2) t P(t), where t = 1 / (x + shift)."""
    x = 1 / t - shift
    return mp.erfc(x) * mp.exp(x * x) / t


def approximations(dtype: str) -> list[Approximation]:
    single = dtype == "f32"
    quarter_turn = 0.795  # Somewhat past pi / 4, since the nearest multiple of pi / 2 is found in working precision.
    shift, erfc_limit, erf_limit = (2, 10.125, 4) if single else (4, 27.3, 6)
    both = [
        # expm1(r) = r + r^2 P(r)
        Approximation(
            "expm1", lambda r: (mp.expm1(r) - r) / r**2, lambda r: abs(r**2 / mp.expm1(r)), (-0.347, 0.347), 0.3
        ),
        # 2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), to the extra bits that pow needs
        Approximation(
            "atanh",
            lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
            lambda z: z**2 / 2,
            (0, 0.1716**2),
            0.005,
        ),
        odd_series("sin", mp.sin, quarter_turn, 0.2),
        # cos(r) = 1 + r^2 P(r^2)
        Approximation(
            "cos", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z / mp.cos(mp.sqrt(z)), (0, quarter_turn**2), 0.2
        ),
        odd_series("atan", mp.atan, 1, 0.5),
        odd_series("asin", mp.asin, 0.6, 0.5),
        odd_series("sinh", mp.sinh, 1, 0.8),
        # erf(x) = x P(x^2) below 1
        Approximation(
            "erf", lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z), lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)), (0, 1), 4
        ),
        # erf(x) = 1 - exp2(P(x)) above 1
        Approximation(
            "erf_tail", lambda x: mp.log(mp.erfc(x), 2), lambda x: mp.erfc(x) * mp.ln2 / mp.erf(x), (1, erf_limit), 4, 1
        ),
        Approximation(
            "erfc",
            lambda t: scaled_erfc(t, shift),
            lambda t: 1 / scaled_erfc(t, shift),
            (1 / (erfc_limit + shift), 1 / shift),
            3,
            0 if single else 0.125,
        ),
    ]
    # log1p(f) = f + f^2 P(f); f64 divides and takes the series of atanh instead.
    log1p = Approximation(
        "log1p", lambda f: (mp.log1p(f) - f) / f**2, lambda f: abs(f**2 / mp.log1p(f)), (-0.293, 0.4143), 0.6
    )
    # Roughly, erfc(x) = exp2(P(x))^2. P goes on falling past the limit.
    rough_erfc = Approximation(
        "rough_erfc", lambda x: mp.log(mp.erfc(x), 4), lambda _: 2 * mp.ln2, (0, erfc_limit), 1024
    )
    return [*both, log1p, rough_erfc] if single else both


def alternating_extrema(errors: list[mpf], count: int) -> list[int]:
    """The places of the largest error in each run of one sign, trimmed at the ends to `count`."""
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    places = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(places) > count:
        places.pop(0 if abs(errors[places[0]]) < abs(errors[places[-1]]) else -1)
    return places


def minimax(samples: list[tuple[mpf, mpf, mpf]], terms: int) -> tuple[list[mpf], mpf]:
    """The coefficients, highest first, and their weighted error over (argument, value, weight) samples."""
    places = [(2 * i + 1) * len(samples) // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(12):
        reference = [samples[place] for place in places]
        rows = [[t**k for k in reversed(range(terms))] + [(-1) ** i / w] for i, (t, _, w) in enumerate(reference)]
        *coefficients, level = mp.lu_solve(rows, [value for _, value, _ in reference])
        errors = [(mp.polyval(coefficients, t) - value) * weight for t, value, weight in samples]
        worst = max(map(abs, errors))
        if worst < 1.01 * abs(level):
            break
        places = alternating_extrema(errors, terms + 1)
    return coefficients, worst


def literal(value: mpf, bits: int) -> str:
    """Rounded to `bits` bits, in enough digits to give that number back."""
    with mp.workprec(bits):
        return f"{float(+value):.{9 if bits == 24 else 17}g}"


def polynomial_row(wanted: Approximation, dtype: str) -> str:
    bits = PRECISIONS[dtype]
    low, high = wanted.interval
    grid = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * GRID_POINTS)) ** 2 for i in range(GRID_POINTS)]
    samples = [(t - wanted.centre, wanted.function(t), wanted.weight(t)) for t in grid]
    fits = (minimax(samples, terms) for terms in itertools.count(2))
    coefficients = next(fit for fit, error in fits if error * 2**bits <= wanted.tolerance)
    numbers = ", ".join(literal(c, bits) for c in coefficients)
    return f'{{"{wanted.name}_polynomial", DType::{dtype}, {wanted.centre}, {len(coefficients)}, {{{numbers}}}}},'


def split_rows(name: str, value: mpf, suffixes: list[str], spare_bits: int = 0) -> list[str]:
    """A number as a sum of parts, each the rounded remainder of those before. The first ends in `spare_bits` zeros."""
    rows, rests = [], dict.fromkeys(PRECISIONS.values(), value)
    for suffix in suffixes:
        parts = []
        for bits, rest in rests.items():
            with mp.workprec(bits if suffix else bits - spare_bits):
                part = +rest
            rests[bits] = rest - part
            parts.append(literal(part, bits))
        rows.append(f'{{"{name}{suffix}", {", ".join(parts)}}},')
    return rows


def turn_words(count: int) -> str:
    with mp.workprec(64 * count + 64):
        bits = int(mp.ldexp(1 / (2 * mp.pi), 64 * (count - 1)))
    return ", ".join(f"0x{bits >> (64 * i) & (2**64 - 1):016x}" for i in reversed(range(count)))


def main() -> None:
    polynomials = [polynomial_row(wanted, dtype) for dtype in PRECISIONS for wanted in approximations(dtype)]
    constants = [
        *split_rows("ln2", +mp.ln2, ["", "_rest"]),
        *split_rows("short_ln2", +mp.ln2, ["", "_rest"], spare_bits=11),  # Its product with an exponent is exact.
        *split_rows("log2_e", 1 / mp.ln2, ["", "_rest"]),
        *split_rows("log10_e", 1 / mp.ln10, [""]),
        *split_rows("log10_2", mp.log10(2), [""]),
        *split_rows("half_pi", mp.pi / 2, ["", "_rest", "_last"]),
        *split_rows("two_over_pi", 2 / mp.pi, [""]),
        *split_rows("two_thirds", mpf(2) / 3, ["", "_rest"]),
    ]
    newline = "\n"
    print(f"""// Written by scripts/derive_coefficients.py, which says what each polynomial approximates.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "kiln/dtype.hpp"

namespace kiln::codegen {{

/// A polynomial in its argument less `centre`.
struct Polynomial {{
  std::string_view name;
  DType type;
  double centre;
  int terms;
  std::array<double, 24> coefficients;  ///< The highest power's first.
}};

inline constexpr Polynomial kPolynomials[] = {{
{newline.join(polynomials)}
}};

/// A number in each precision. `_rest` and `_last` are what rounding has left over.
struct RealConstant {{
  std::string_view name;
  double f32;
  double f64;
}};

// NOLINTBEGIN(modernize-use-std-numbers)
inline constexpr RealConstant kRealConstants[] = {{
{newline.join(constants)}
}};
// NOLINTEND(modernize-use-std-numbers)

/// The bits of 1 / (2 pi). The first word is its integer part.
inline constexpr std::uint64_t kTurnsPerRadian[] = {{{turn_words(20)}}};

}}  // namespace kiln::codegen""")


if __name__ == "__main__":
    main()
