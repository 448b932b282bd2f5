"""Corpora in the layouts that people have, and packing them into shards."""

from harken.corpus.feature_tables import write_features
from harken.corpus.inspection import inspect
from harken.corpus.layouts import read
from harken.corpus.preparation import prepare
from harken.corpus.tally import Problem, Tally
from harken.corpus.utterance import Utterance

__all__ = ["Problem", "Tally", "Utterance", "inspect", "prepare", "read", "write_features"]
