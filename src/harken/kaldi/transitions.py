"""The transition model: what each transition-id of a graph or an alignment stands for."""

import dataclasses
import os

import numpy as np

from harken.kaldi.streams import open_reader
from harken.kaldi.tokens import Reader

MAX_TRANSITIONS = 10_000_000

_Hmm = list[list[int]]  # for each HMM state, the destinations of its transitions


@dataclasses.dataclass(frozen=True, eq=False)
class TransitionModel:
    """Kaldi's transition model, as arrays indexed by transition-id, which counts from 1.

    Attributes:
        pdfs: the pdf-id of each transition, so `pdfs[alignment]` is `ali-to-pdf`.
        phones: the phone of each transition.
        states, next_states: its HMM states within the phone. They are equal on a self-loop.
    """

    pdfs: np.ndarray
    phones: np.ndarray
    states: np.ndarray
    next_states: np.ndarray
    log_probs: np.ndarray

    @property
    def num_pdfs(self) -> int:
        return int(self.pdfs.max()) + 1

    @property
    def enters_phone(self) -> np.ndarray:
        """Whether each transition takes a phone's first frame, when self-loops come last."""
        return (self.states == 0) & (self.next_states != 0)


def read_transition_model(path: str | os.PathLike[str]) -> TransitionModel:
    """Read the transition model at the start of a `final.mdl`, be that a network or a GMM."""
    with open_reader(os.fspath(path)) as reader:
        reader.start_object()
        return read_transitions(reader)


def read_transitions(reader: Reader) -> TransitionModel:
    reader.expect("<TransitionModel>")
    reader.expect("<Topology>")
    hmms = _read_binary_topology(reader) if reader.binary else _read_text_topology(reader)
    tag = reader.expect("<Triples>", "<Tuples>")
    rows = [(-1, -1, -1, -1)]  # the transition-id 0 does not exist
    for _ in range(reader.count("the number of HMM states", MAX_TRANSITIONS)):
        start = reader.offset
        phone, state, pdf = reader.count("a phone"), reader.count("a state"), reader.count("a pdf")
        loop_pdf = reader.count("a pdf") if tag == "<Tuples>" else pdf
        if state >= len(hmms.get(phone, ())) or len(rows) > MAX_TRANSITIONS:
            reader.fail(f"phone {phone} has no state {state}. The file is damaged.", start)
        for next_state in hmms[phone][state]:
            rows.append((loop_pdf if next_state == state else pdf, phone, state, next_state))
    reader.expect(tag.replace("<", "</"))
    reader.expect("<LogProbs>")
    if len(log_probs := reader.vector()) != len(rows):
        reader.fail(f"expected {len(rows)} probabilities, found {len(log_probs)}. It is damaged.")
    reader.expect("</LogProbs>")
    reader.expect("</TransitionModel>")
    pdfs, phones, states, next_states = np.array(rows, np.int32).T.copy()
    return TransitionModel(pdfs, phones, states, next_states, log_probs)


def _read_binary_topology(reader: Reader) -> dict[int, _Hmm]:
    reader.integer_list()
    entry_of_phone = reader.integer_list()
    count = reader.integer("the number of topologies")
    if has_self_loop_class := count == -1:
        count = reader.count("the number of topologies")

    def read_transition() -> int:
        next_state = reader.count("a transition's state")
        reader.real("a transition's probability")
        return next_state

    def read_state() -> list[int]:
        for _ in range(2 if has_self_loop_class else 1):
            reader.integer("a pdf class")
        return [read_transition() for _ in range(reader.count("a number of transitions"))]

    hmms = [[read_state() for _ in range(reader.count("a number of states"))] for _ in range(count)]
    reader.expect("</Topology>")
    entries = enumerate(entry_of_phone.tolist())
    return {phone: hmms[entry] for phone, entry in entries if 0 <= entry < len(hmms)}


def _read_text_topology(reader: Reader) -> dict[int, _Hmm]:
    hmms = {}
    classes = "<PdfClass>", "<ForwardPdfClass>", "<SelfLoopPdfClass>"
    while reader.expect("<TopologyEntry>", "</Topology>") != "</Topology>":
        reader.expect("<ForPhones>")
        hmm: _Hmm = []
        while not reader.accept_token("</ForPhones>"):
            hmms[reader.count("a phone")] = hmm
        while reader.expect("<State>", "</TopologyEntry>") == "<State>":
            reader.integer("a state's number")
            hmm.append([])
            while (tag := reader.expect(*classes, "<Transition>", "</State>")) != "</State>":
                number = reader.count("a class or state")
                if tag == "<Transition>":
                    hmm[-1].append(number)
                    reader.real("a transition's probability")
    return hmms
