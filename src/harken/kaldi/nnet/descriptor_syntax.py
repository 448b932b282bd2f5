"""Parsing nnet3's descriptors, such as `Append(Offset(input, -1), input)`."""

import functools
import math
import re
from collections import deque
from collections.abc import Mapping

from harken.kaldi.nnet import MAX_DIM, MAX_NESTING, MAX_OFFSET, MAX_TERMS, GraphError, descriptors
from harken.kaldi.nnet.descriptors import Descriptor

# As in Kaldi, `Append` is moved to the outside: other functions apply to each appended term.
_Terms = list[Descriptor]


def parse_descriptor(text: str, dims: Mapping[str, int]) -> Descriptor:
    """Parse a descriptor. `dims` gives the dimension of each node that it may name."""
    parser = _Parser(text, dims)
    terms = parser.terms(0)
    if parser.words:
        raise GraphError(f"expected the end of the descriptor, found {parser.words[0]!r}")
    return descriptors.append(*terms)


class _Parser:
    def __init__(self, text: str, dims: Mapping[str, int]) -> None:
        self.words = deque(re.findall(r"[(),]|[^\s(),]+", text))
        self._dims = dims
        if len(self.words) > 8 * MAX_TERMS:
            raise GraphError(f"its descriptor has over {MAX_TERMS:,} terms")

    def _next(self, wanted: str) -> str:
        if not self.words:
            raise GraphError(f"expected {wanted}, but the descriptor ends")
        return self.words.popleft()

    def _expect(self, *choices: str) -> str:
        wanted = " or ".join(map(repr, choices))
        if (word := self._next(wanted)) not in choices:
            raise GraphError(f"expected {wanted} in the descriptor, found {word!r}")
        return word

    def _real(self) -> float:
        word = self._next("a number")
        try:
            if math.fabs(number := float(word)) < 1e38:
                return number
        except ValueError:
            pass
        raise GraphError(f"expected a number in the descriptor, found {word!r}")

    def _integer_after_comma(self, low: int, high: int) -> int:
        self._expect(",")
        if not (number := self._real()).is_integer() or not low <= number <= high:
            raise GraphError(f"expected an integer from {low:,} to {high:,}, found {number:g}")
        return int(number)

    def _arguments(self, depth: int) -> list[_Terms]:
        arguments = [self.terms(depth)]
        while self.words and self.words[0] == ",":
            self.words.popleft()
            arguments.append(self.terms(depth))
        return arguments

    def terms(self, depth: int) -> _Terms:
        if depth > MAX_NESTING:
            raise GraphError(f"its descriptor is nested over {MAX_NESTING} deep")
        name = self._next("a node's name")
        if not self.words or self.words[0] != "(":
            if name not in self._dims:
                raise GraphError(f"it reads {name!r}, which is no input, component or range node")
            return [descriptors.NodeRef(name, self._dims[name])]
        self._expect("(")
        terms = self._call(name, depth + 1)
        self._expect(")")
        return terms

    def _call(self, function: str, depth: int) -> _Terms:
        match function:
            case "Append":
                return [term for terms in self._arguments(depth) for term in terms]
            case "Sum" | "Switch" | "Failover":
                return _combine(function, self._arguments(depth))
            case "IfDefined":
                return [descriptors.if_defined(term) for term in self.terms(depth)]
            case "Const":
                return [descriptors.Const(self._real(), self._integer_after_comma(1, MAX_DIM))]
            case "Scale":
                factor = self._real()
                self._expect(",")
                return [descriptors.scale(factor, term) for term in self.terms(depth)]
            case "Round":
                terms, modulus = self.terms(depth), self._integer_after_comma(1, MAX_OFFSET)
                return [descriptors.Round(term, modulus) for term in terms]
            case "Offset":
                terms = self.terms(depth)
                offset = self._integer_after_comma(-MAX_OFFSET, MAX_OFFSET)
                if self.words and self.words[0] == ",":
                    self._integer_after_comma(0, 0)  # the index x, which speech does not use
                return [descriptors.Offset(term, offset) for term in terms]
            case "ReplaceIndex":
                terms = self.terms(depth)
                self._expect(",")
                limit = MAX_OFFSET if self._expect("t", "x") == "t" else 0
                time = self._integer_after_comma(-limit, limit)
                return [descriptors.ReplaceIndex(term, time) for term in terms] if limit else terms
        raise GraphError(f"{function!r} is not a descriptor that Harken knows")


def _combine(function: str, arguments: list[_Terms]) -> _Terms:
    if len({len(terms) for terms in arguments}) > 1:
        arguments = [[descriptors.append(*terms)] for terms in arguments]
    if function == "Failover" and len(arguments) != 2:
        raise GraphError(f"Failover takes two descriptors, not {len(arguments)}")
    combine = {"Sum": _sum, "Switch": descriptors.Switch, "Failover": descriptors.Failover}
    return [combine[function](*terms) for terms in zip(*arguments, strict=True)]  # type: ignore[operator]


def _sum(*terms: Descriptor) -> Descriptor:
    """Add the terms as a balanced tree, so that a long sum is not deeply nested."""
    if len(terms) <= 2:
        return functools.reduce(descriptors.add, terms)
    return descriptors.add(_sum(*terms[: len(terms) // 2]), _sum(*terms[len(terms) // 2 :]))
