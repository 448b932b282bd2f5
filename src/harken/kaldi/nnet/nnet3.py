"""nnet3: config lines that define the nodes, then the components by name."""

import re
from typing import NamedTuple

from harken.kaldi.nnet import MAX_DIM, MAX_NODES, GraphError, descriptors
from harken.kaldi.nnet.components import NNET3, read_component
from harken.kaldi.nnet.descriptor_syntax import parse_descriptor
from harken.kaldi.nnet.graph import Graph
from harken.kaldi.nnet.layer import Layer
from harken.kaldi.tokens import Reader

_KEYS = {
    "input-node": {"name", "dim"},
    "component-node": {"name", "component", "input"},
    "dim-range-node": {"name", "input-node", "dim-offset", "dim"},
    "output-node": {"name", "input"},
}


class _Line(NamedTuple):
    offset: int
    kind: str
    values: dict[str, str]

    def size(self, key: str, minimum: int = 1) -> int:
        text = self.values[key]
        if not (re.fullmatch("[0-9]{1,9}", text) and minimum <= int(text) <= MAX_DIM):
            raise GraphError(f"its {key} is {text[:40]!r}, not an integer up to {MAX_DIM:,}")
        return int(text)


def read_nnet3(reader: Reader) -> Graph:
    """Read what follows `<Nnet3>`, up to and including `</Nnet3>`."""
    lines = _read_lines(reader)
    node_of = {line.values.get("component"): line.values["name"] for line in reversed(lines)}
    reader.expect("<NumComponents>")
    layers = {}
    for _ in range(reader.count("the number of components", MAX_NODES)):
        reader.expect("<ComponentName>")
        name = reader.token("a component's name")
        label = f"component {name!r}" + (f" of node {node_of[name]!r}" if name in node_of else "")
        layers[name] = read_component(reader, NNET3, label)
    reader.expect("</Nnet3>")
    graph, dims = Graph("nnet3"), {}
    try:
        for line in lines:
            if line.kind == "component-node":
                if (name := line.values["component"]) not in layers:
                    raise GraphError(f"its component {name!r} is missing")
                dims[line.values["name"]] = layers[name].output_dim
            elif line.kind != "output-node":
                dims[line.values["name"]] = line.size("dim")
        for line in lines:
            _add_node(graph, line, layers, dims)
    except GraphError as error:
        problem = f"node {line.values['name']!r} cannot be built: {error}"
        reader.fail(f"{problem}. Check it with nnet3-info.", line.offset)
    return graph


def _read_lines(reader: Reader) -> list[_Line]:
    what = "a node's line, such as `input-node name=input dim=40`"
    lines: list[_Line] = []
    reader.skip_space()
    while True:
        start, text = reader.offset, reader.read_until(b"\n", what)
        if not text.strip():
            return lines
        kind, *pairs = re.split(r"\s([a-z-]+)=", text.decode(errors="replace").strip())
        values = dict(zip(pairs[::2], map(str.strip, pairs[1::2]), strict=True))
        if values.keys() - {"objective"} != _KEYS.get(kind.strip()) or len(lines) == MAX_NODES:
            reader.expected(what, text + b"\n")
        lines.append(_Line(start, kind.strip(), values))


def _add_node(graph: Graph, line: _Line, layers: dict[str, Layer], dims: dict[str, int]) -> None:
    name, text = line.values["name"], line.values.get("input", "")
    if line.kind == "input-node":
        graph.add_input(name, dims[name])
    elif line.kind == "dim-range-node":
        source, start = line.values["input-node"], line.size("dim-offset", 0)
        part = descriptors.columns(parse_descriptor(source, dims), start, dims[name])
        graph.add(name, None, part, f"{source}[{start}:{start + dims[name]}]")
    elif line.kind == "output-node":
        graph.add_output(name, parse_descriptor(text, dims), text)
    else:
        graph.add(name, layers[line.values["component"]], parse_descriptor(text, dims), text)
