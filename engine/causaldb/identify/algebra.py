"""Building formulas in simplified form, by the rules of probability.

Factors are sorted and cancelled, sums are made as narrow as they can be, and bound symbols take as few
primes as they can, so formulas that differ only in those ways compare equal.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction

from causaldb.errors import ModelError
from causaldb.identify.expression import (
    ONE,
    PRIME,
    Addition,
    Constant,
    Formula,
    Probability,
    Product,
    Quotient,
    Sum,
    variable,
)

# Whether two sets of variables are known to be independent given a third, without any intervention.
Independent = Callable[[frozenset[str], frozenset[str], frozenset[str]], bool]


def probability(
    of: Iterable[str], given: Iterable[str] = (), do: Iterable[str] = (), source: int = 0
) -> Formula:
    of = tuple(sorted(of))
    return Probability(of, tuple(sorted(given)), tuple(sorted(do)), source) if of else ONE


def product(factors: Iterable[Formula], divisors: Iterable[Formula] = ()) -> Formula:
    """The product of `factors`, divided by the product of `divisors`."""
    coefficient, powers = _factorised(factors, divisors)
    if not coefficient:
        return Constant(0)
    while _condition_once(powers):
        pass
    numerator = _multiplied(coefficient.numerator, powers)
    denominator = _multiplied(coefficient.denominator, -powers)
    return numerator if denominator == ONE else Quotient(numerator, denominator)


def addition(terms: Iterable[Formula]) -> Formula:
    """The sum of `terms`, with like terms collected."""
    weights: dict[Formula, Fraction] = defaultdict(Fraction)
    waiting = [(Fraction(1), term) for term in terms]
    while waiting:
        weight, term = waiting.pop()
        coefficient, powers = _factorised([term])
        body = _from_powers(powers)
        if isinstance(body, Addition):
            waiting += [(weight * coefficient, part) for part in body.terms]
        else:
            weights[body] += weight * coefficient
    kept = sorted((body for body in weights if weights[body]), key=lambda b: (weights[b] < 0, _rank(b)))
    scaled = tuple(scale(weights[body], body) for body in kept)
    return Addition(scaled) if len(scaled) > 1 else scaled[0] if scaled else Constant(0)


def scale(coefficient: Fraction, formula: Formula) -> Formula:
    return product([Constant(coefficient.numerator), formula], [Constant(coefficient.denominator)])


def summed(over: Iterable[str], term: Formula, independent: Independent | None = None) -> Formula:
    """The total of `term` over all values of some symbols. `independent` lets more of them be summed away."""
    remaining = set(over)
    if not remaining:
        return term
    coefficient, powers = _factorised([term])
    holders: dict[str, set[Formula]] = {symbol: set() for symbol in remaining}
    for factor in powers:
        for symbol in factor.free & remaining:
            holders[symbol].add(factor)

    waiting = OrderedDict.fromkeys(sorted(remaining))
    while waiting:
        symbol, _ = waiting.popitem(last=False)
        if any(powers[factor] != 1 for factor in holders[symbol]):
            continue
        old = sorted(holders[symbol], key=_rank)
        new = _summed_away(symbol, old, independent)
        if new is None:
            continue
        remaining.remove(symbol)
        scaling, change = _factorised([new])
        coefficient *= scaling
        change.subtract(old)
        powers.update(change)
        touched = set()
        for factor in change:
            for other in factor.free & remaining:
                (holders[other].add if powers[factor] else holders[other].discard)(factor)
                touched.add(other)
        waiting.update(dict.fromkeys(sorted(touched)))

    sums = []
    while remaining:
        symbols, factors = _linked(min(remaining), remaining, holders)
        remaining -= symbols
        sums.append(_bind(symbols, _from_powers(Counter({f: powers.pop(f) for f in factors})), {}))
    above = [Constant(coefficient.numerator), *sums, *powers.elements()]
    return product(above, [Constant(coefficient.denominator), *(-powers).elements()])


def expanded(formula: Formula, members: Mapping[str, Iterable[str]]) -> Formula:
    """A formula over clusters, written out over their members."""

    def spread(symbols: tuple[str, ...]) -> list[str]:
        return [member for symbol in symbols for member in members.get(symbol, (symbol,))]

    if isinstance(formula, Probability):
        return probability(spread(formula.of), spread(formula.given), spread(formula.do), formula.source)
    if isinstance(formula, Sum):
        return summed(spread(formula.over), expanded(formula.term, members))
    return _rebuilt(formula, [expanded(part, members) for part in formula.parts])


def substituted(formula: Formula, replacement: Callable[[Probability], Formula]) -> Formula:
    """Each probability replaced by a formula with no other free symbols."""
    if isinstance(formula, Probability):
        return replacement(formula)
    if isinstance(formula, Sum):
        return summed(formula.over, substituted(formula.term, replacement))
    return _rebuilt(formula, [substituted(part, replacement) for part in formula.parts])


def fresh(symbols: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """For each symbol, the least primed one of its variable that is not yet taken."""
    used, names = set(taken), {}
    for symbol in sorted(symbols):
        name = variable(symbol)
        while name in used:
            name += PRIME
        used.add(name)
        names[symbol] = name
    return names


def _rank(formula: Formula) -> tuple[int, int, str]:
    """The customary order of factors: P(y | x, z), then P(z), then sums."""
    if isinstance(formula, Probability):
        return 0, -len(formula.given) - len(formula.do), formula.key
    return 1 + isinstance(formula, Sum), 0, formula.key


def _factorised(
    factors: Iterable[Formula], divisors: Iterable[Formula] = ()
) -> tuple[Fraction, Counter[Formula]]:
    """A coefficient, and the power of each other factor."""
    coefficient, powers = Fraction(1), Counter[Formula]()
    waiting = [(factor, 1) for factor in factors] + [(divisor, -1) for divisor in divisors]
    while waiting:
        factor, power = waiting.pop()
        if isinstance(factor, Product):
            waiting += [(part, power) for part in factor.factors]
        elif isinstance(factor, Quotient):
            waiting += [(factor.numerator, power), (factor.denominator, -power)]
        elif not isinstance(factor, Constant):
            powers[factor] += power
        elif factor.value == 0 and power < 0:
            raise ModelError("The formula divides by zero.")
        elif factor.value != 1:
            coefficient *= Fraction(factor.value) ** power
    return coefficient, powers


def _from_powers(powers: Counter[Formula]) -> Formula:
    return product(powers.elements(), (-powers).elements())


def _multiplied(coefficient: int, powers: Counter[Formula]) -> Formula:
    factors = sorted(powers.elements(), key=_rank)
    if coefficient != 1:
        factors.insert(0, Constant(coefficient))
    return Product(tuple(factors)) if len(factors) > 1 else factors[0] if factors else ONE


def _condition_once(powers: Counter[Formula]) -> bool:
    """Rewrite one P(a, b) / P(b) as P(a | b), or one P(a, b) / P(a | b) as P(b), if there is any."""
    for part in sorted((f for f in -powers if isinstance(f, Probability)), key=_rank):
        wholes = (f for f in +powers if isinstance(f, Probability) and f.free >= part.free)
        for whole in sorted(wholes, key=_rank):
            if (whole.do, whole.source) != (part.do, part.source) or not set(part.of) < set(whole.of):
                continue
            rest = set(whole.of) - set(part.of)
            if part.given == whole.given:
                result = probability(rest, whole.given + part.of, whole.do, whole.source)
            elif set(part.given) == rest.union(whole.given):
                result = probability(rest, whole.given, whole.do, whole.source)
            else:
                continue
            powers.update({whole: -1, part: 1, result: 1})
            return True
    return False


def _summed_away(symbol: str, factors: list[Formula], independent: Independent | None) -> Formula | None:
    """The total of the factors over a symbol, if that needs no new sum."""
    if len(factors) == 1 and isinstance(inner := factors[0], Sum):
        return summed([*inner.over, symbol], inner.term, independent)
    waiting = [factor for factor in factors if isinstance(factor, Probability)]
    joint = next((factor for factor in waiting if symbol in factor.of), None)
    if joint is None or len(waiting) < len(factors):
        return None
    waiting.remove(joint)
    while waiting:
        # A factor that is conditioned on another one must join after it.
        later = {name for factor in waiting for name in factor.of}
        factor = next((factor for factor in waiting if later.isdisjoint(factor.given)), None)
        if factor is None or (joint := _chained(joint, factor, independent)) is None:
            return None
        waiting.remove(factor)
    return probability(set(joint.of) - {symbol}, joint.given, joint.do, joint.source)


def _chained(first: Probability, second: Probability, independent: Independent | None) -> Probability | None:
    """The chain rule, P(a | c) P(b | a, c) = P(a, b | c), after filling in conditions that change nothing."""
    if (first.do, first.source) != (second.do, second.source) or not first.free.isdisjoint(second.of):
        return None
    given = frozenset(first.given + second.given).difference(first.of)
    for factor, wanted in (first, given), (second, given.union(first.of)):
        extra = wanted.difference(factor.given)
        if extra and not (
            independent
            and not factor.do
            and independent(frozenset(factor.of), extra, frozenset(factor.given))
        ):
            return None
    return Probability(tuple(sorted(first.of + second.of)), tuple(sorted(given)), first.do, first.source)


def _linked(start: str, over: set[str], holders: dict[str, set[Formula]]) -> tuple[set[str], set[Formula]]:
    """The summed symbols and the factors that must share a sum with `start`."""
    symbols, factors, waiting = {start}, set[Formula](), [start]
    while waiting:
        for factor in holders[waiting.pop()] - factors:
            factors.add(factor)
            fresh = (factor.free & over) - symbols
            symbols |= fresh
            waiting += fresh
    return symbols, factors


def _bind(over: Iterable[str], term: Formula, names: Mapping[str, str]) -> Formula:
    """A sum with its free symbols renamed, and its own symbols chosen so as to capture none of them."""
    own = fresh(over, (names.get(symbol, symbol) for symbol in term.free.difference(over)))
    return Sum(tuple(sorted(own.values())), _renamed(term, {**names, **own}))


def _renamed(formula: Formula, names: Mapping[str, str]) -> Formula:
    if all(names.get(symbol, symbol) == symbol for symbol in formula.free):
        return formula
    if isinstance(formula, Probability):
        groups = formula.of, formula.given, formula.do
        of, given, do = ([names.get(symbol, symbol) for symbol in group] for group in groups)
        return probability(of, given, do, formula.source)
    if isinstance(formula, Sum):
        return _bind(formula.over, formula.term, names)
    return _rebuilt(formula, [_renamed(part, names) for part in formula.parts])


def _rebuilt(formula: Formula, parts: list[Formula]) -> Formula:
    if isinstance(formula, Quotient):
        return product(parts[:1], parts[1:])
    if isinstance(formula, Addition):
        return addition(parts)
    return product(parts) if isinstance(formula, Product) else formula
