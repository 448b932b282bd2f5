"""Losses: tensors in, a tensor out."""

from harken.losses.lfmmi import lfmmi_loss, lfmmi_terms
from harken.losses.transducer import piecewise_transducer_loss, transducer_loss

__all__ = ["lfmmi_loss", "lfmmi_terms", "piecewise_transducer_loss", "transducer_loss"]
