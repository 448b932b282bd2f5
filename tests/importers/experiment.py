"""A Kaldi experiment for the tones, written out in Kaldi's text forms."""

import shutil

import numpy as np

from harken import features
from tests import tones
from tests.kaldi.extractors import MADE

WORDS = list(tones.PITCHES)
PHONES = range(1, len(WORDS) + 2)  # silence, then one for each word
TOPOLOGY = (
    "<TransitionModel> <Topology> <TopologyEntry> <ForPhones> 1 2 3 4 5 </ForPhones> "
    "<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State> "
    f"</TopologyEntry> </Topology> <Triples> 5 {' '.join(f'{n} 0 {n - 1}' for n in PHONES)} "
    f"</Triples> <LogProbs> [ 0 {'-0.69 ' * 10}] </LogProbs> </TransitionModel>\n"
)


def network(with_ivectors):
    """Each output is the closeness of a frame to its tone's."""
    sounds = [tones.say("")[:400], *(tones.say(word)[500:1200] for word in WORDS)]
    means = np.array([features.fbank(each, 8000).mean(0) for each in sounds])
    weights = np.hstack([means, np.zeros((5, 4 * with_ivectors))]) / 20
    rows = "\n".join(" ".join(map(str, row)) for row in weights)
    biases = " ".join(map(str, -(means**2).sum(1) / 40))
    source = "Append(input, ReplaceIndex(ivector, t, 0))" if with_ivectors else "input"
    return (
        f"{TOPOLOGY}<Nnet3>\ninput-node name=input dim=23\n"
        + "input-node name=ivector dim=4\n" * with_ivectors
        + f"component-node name=a component=a input={source}\noutput-node name=output input=a\n\n"
        f"<NumComponents> 1 <ComponentName> a <FixedAffineComponent> <LinearParams> [\n{rows} ]\n"
        f"<BiasParams> [ {biases} ]\n</FixedAffineComponent> </Nnet3> "
        "<LeftContext> 0 <RightContext> 0 <Priors> [ ]\n"
    )


def write(root, places, extractor=None):
    """`places` maps the usual names to those of another layout; None leaves a file out."""
    arcs = [f"0 {n} {2 * n} {n - 1} 3\n{n} {n} {2 * n - 1} 0\n{n} 0 0 0\n" for n in PHONES]
    texts = {
        "final.mdl": network(bool(extractor)),
        "cmvn_opts": "--norm-means=false --norm-vars=false\n",
        "frame_subsampling_factor": "3\n",
        "conf/mfcc.conf": "--use-energy=false\n",
        "conf/fbank.conf": "--sample-frequency=8000\n",
        "graph/HCLG.fst": "".join(arcs) + "0\n",
        "graph/words.txt": "".join(f"{word} {n}\n" for n, word in enumerate(["<eps>", *WORDS])),
        "graph/phones/word_boundary.int": "1 nonword\n"
        + "".join(f"{n} singleton\n" for n in PHONES[1:]),
    }
    for name in texts | places:
        if place := places.get(name, name):
            (root / place).parent.mkdir(parents=True, exist_ok=True)
            (root / place).write_text(texts.get(name, "anything"))
    if extractor:
        shutil.copytree(MADE, root / extractor)
    return root
