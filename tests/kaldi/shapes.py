"""Networks of shapes that Kaldi's recipes do not make, and what Kaldi computes with them.

`python -m tests.kaldi.shapes` remakes `made/`, so that `make test` needs no Kaldi.
"""
# ruff: noqa: E501 (a line of a configuration cannot be broken)

import json
import re
from pathlib import Path

import numpy as np

from harken import kaldi
from tests.kaldi import programs

MADE = Path(__file__).parent / "made"
DIM, IVECTOR_DIM, LENGTHS = 6, 3, (1, 2, 17, 38)
CHUNKED = {"frames_per_chunk": 12, "extra_left_context": 5, "extra_left_context_initial": 1}
BOTH_WAYS = CHUNKED | {"extra_right_context": 4, "extra_right_context_final": 0}


def nnet3(text):
    """Expand lines of `name = Type settings < descriptor` to nnet3's config. Others pass through."""
    lines = [f"input-node name=input dim={DIM}"]
    for line in map(str.strip, text.strip().splitlines()):
        if match := re.fullmatch(r"(\S+) = (\w+) (.*) < (.*)", line):
            name, kind, settings, source = match.groups()
            lines.append(f"component name={name} type={kind}Component {settings}")
            line = f"component-node name={name} component={name} input={source}"
        elif match := re.fullmatch(r"(\S+) = (\S+)\[(\d+):(\d+)\]", line):
            name, source, start, stop = match.groups()
            dims = f"dim-offset={start} dim={int(stop) - int(start)}"
            line = f"dim-range-node name={name} input-node={source} {dims}"
        lines.append(re.sub("^output = ", "output-node name=output input=", line))
    return "\n".join(lines) + "\n"


NNET3 = {
    "tdnn": (
        f"""
        input-node name=ivector dim={IVECTOR_DIM}
        a = Affine input-dim=15 output-dim=8 < Append(Offset(input, -3), Offset(input, 1), ReplaceIndex(ivector, t, 0))
        b = Tdnn input-dim=8 output-dim=4 time-offsets=-4,-1,2 use-bias=false < a
        c = Tdnn input-dim=4 output-dim=8 time-offsets=0,6 < b
        d = RectifiedLinear dim=8 block-dim=4 < c
        e = BatchNorm dim=8 block-dim=2 target-rms=0.5 < d
        f = NoOp dim=8 < Sum(Scale(0.66, Offset(a, 2)), e)
        g = GeneralDropout dim=8 dropout-proportion=0.3 continuous=true < f
        h = LogSoftmax dim=8 < g
        output = Offset(h, -2)
        """,
        [
            {},
            {"frame_subsampling_factor": 3},
            {"frame_subsampling_factor": 4, "frames_per_chunk": 7},
        ],
    ),
    "rare": (
        """
        a = BlockAffine input-dim=6 output-dim=12 num-blocks=3 < input
        b = RepeatedAffine input-dim=12 output-dim=8 num-repeats=4 bias-stddev=1 < a
        c = NaturalGradientRepeatedAffine input-dim=8 output-dim=12 num-repeats=2 < b
        d = PerElementOffset dim=12 block-dim=4 < c
        e = PerElementScale dim=12 param-stddev=0.5 < d
        f = ScaleAndOffset dim=12 block-dim=3 < e
        g = Pnorm input-dim=12 output-dim=4 < f
        h = SumGroup sizes=1,4,7 < f
        i = SumBlock input-dim=12 output-dim=4 scale=0.5 < f
        j = Normalize input-dim=12 block-dim=6 target-rms=2 add-log-stddev=true < f
        k = ElementwiseProduct input-dim=12 output-dim=4 < f
        l = ConstantFunction input-dim=6 output-dim=2 output-stddev=1 < Offset(input, 2)
        m = Constant output-dim=2 output-stddev=1 < m
        n = Permute column-map=2,0,3,1 < i
        o = ClipGradient dim=4 < n
        p = Dropout dim=4 dropout-proportion=0.25 < o
        q = FixedScale dim=4 scale=1.5 < p
        r = FixedBias dim=4 < q
        s = Composite num-components=2 component1='type=AffineComponent input-dim=4 output-dim=5' component2='type=TanhComponent dim=5' < r
        t = DropoutMask output-dim=2 dropout-proportion=0.2 < t
        output = Append(g, h, j, k, l, m, s, t)
        """,
        [{}],
    ),
    "descriptors": (
        """
        a = Affine input-dim=12 output-dim=4 < Append(Offset(input, -1), Offset(input, 2))
        x = input[0:4]
        y = input[2:6]
        w = input[1:5]
        b = Tanh dim=4 < Sum(a, Switch(x, Scale(2, w), y))
        c = Sigmoid dim=10 < IfDefined(Append(Offset(b, -4), Offset(input, 5)))
        d = Linear input-dim=10 output-dim=4 < c
        component-node name=again component=b input=Offset(d, 1)
        output = Append(Sum(b, d, again), Offset(Round(Offset(a, 1), 2), -1), Failover(Offset(a, 7), x), Sum(y, Const(3, 4)))
        """,
        [{}, BOTH_WAYS, {"frame_subsampling_factor": 2}],
    ),
    "cnn": (
        """
        a = TimeHeightConvolution num-filters-in=2 num-filters-out=3 height-in=3 height-out=3 time-offsets=-2,0,1 height-offsets=-1,0,1 required-time-offsets=0 bias-stddev=1 < input
        b = TimeHeightConvolution num-filters-in=3 num-filters-out=4 height-in=3 height-out=2 height-subsample-out=2 offsets=-3,0;0,-1;0,1;3,0 < a
        c = Linear input-dim=8 output-dim=20 < b
        d = RestrictedAttention num-heads=2 key-dim=2 value-dim=2 time-stride=2 num-left-inputs=2 num-right-inputs=1 num-left-inputs-required=1 num-right-inputs-required=0 output-context=false < c
        output = d
        """,
        [{}, CHUNKED, {"frame_subsampling_factor": 3}],
    ),
    "statistics": (
        """
        a = Tdnn input-dim=6 output-dim=4 time-offsets=-1,1 < input
        b = StatisticsExtraction input-dim=4 input-period=2 output-period=4 include-variance=false < a
        c = StatisticsPooling input-dim=5 input-period=4 left-context=8 right-context=4 num-log-count-features=2 output-stddevs=false < b
        d = StatisticsExtraction input-dim=4 input-period=1 output-period=3 include-variance=true < a
        e = StatisticsPooling input-dim=9 input-period=3 left-context=999 right-context=0 output-stddevs=true variance-floor=0.01 < d
        output = Append(a, Round(c, 4), Round(e, 3))
        """,
        [{}, BOTH_WAYS, {"frame_subsampling_factor": 3}],
    ),
    "recurrent": (
        """
        a = Tdnn input-dim=6 output-dim=5 time-offsets=-2,1 < input
        gates = NaturalGradientAffine input-dim=11 output-dim=12 < Append(IfDefined(Offset(m, -2)), a, IfDefined(Offset(m, -6)))
        lstm = LstmNonlinearity cell-dim=3 < Append(gates, IfDefined(Offset(c, -2)))
        c = lstm[0:3]
        m = lstm[3:6]
        z = Affine input-dim=7 output-dim=4 < Append(Offset(m, 1), IfDefined(Offset(back, 3)))
        keep = Sigmoid dim=4 < z
        gru = OutputGruNonlinearity cell-dim=4 < Append(keep, z, IfDefined(Offset(back, 3)))
        cell = gru[4:8]
        back = BackpropTruncation dim=4 scale=0.9 < cell
        start = ConstantFunction input-dim=6 output-dim=2 output-stddev=1 < input
        plain = Affine input-dim=6 output-dim=2 < Append(cell, Failover(Offset(state, -1), start))
        state = Tanh dim=2 < plain
        output = Append(Offset(state, 1), m)
        """,
        [
            {},
            BOTH_WAYS,
            BOTH_WAYS | {"frame_subsampling_factor": 3},
            {"frame_subsampling_factor": 2},
        ],
    ),
}

NNET2 = """
SpliceComponent input-dim=6 left-context=1 right-context=0
Convolutional1dComponent input-dim=12 output-dim=12 patch-dim=3 patch-step=1 patch-stride=6 bias-stddev=1
MaxpoolingComponent input-dim=12 output-dim=6 pool-size=2 pool-stride=3
SpliceComponent input-dim=6 context=-2:3
Convolutional1dComponent input-dim=12 output-dim=12 patch-dim=2 patch-step=2 patch-stride=6 appended-conv=true
PermuteComponent dim=12
BlockAffineComponent input-dim=12 output-dim=12 num-blocks=2
MaxoutComponent input-dim=12 output-dim=6
AffineComponentPreconditioned input-dim=6 output-dim=8
SoftHingeComponent dim=8
PnormComponent input-dim=8 output-dim=4 p=3
ScaleComponent dim=4 scale=0.7
BlockAffineComponentPreconditioned input-dim=4 output-dim=6 num-blocks=2
SigmoidComponent dim=6
LogSoftmaxComponent dim=6
"""

NNET1 = """
<Splice> <InputDim> 6 <OutputDim> 12 <BuildVector> -2 3 </BuildVector>
<BlstmProjected> <InputDim> 12 <OutputDim> 6 <CellDim> 4 <ParamRange> 0.8
<Dropout> <InputDim> 6 <OutputDim> 6 <DropoutRate> 0.4
<Splice> <InputDim> 6 <OutputDim> 18 <BuildVector> -1 0 4 </BuildVector>
<AveragePoolingComponent> <InputDim> 18 <OutputDim> 6 <PoolSize> 4 <PoolStep> 2 <PoolStride> 3
<LinearTransform> <InputDim> 6 <OutputDim> 5 <ParamStddev> 3
<BlockSoftmax> <InputDim> 5 <OutputDim> 5 <BlockDims> 2:3
"""


def write_inputs(folder, seed):
    random = np.random.default_rng(seed)
    with (
        kaldi.TableWriter(f"ark:{folder}/feats.ark") as features,
        kaldi.TableWriter(f"ark:{folder}/ivectors.ark") as ivectors,
    ):
        for length in LENGTHS:
            features.write(f"u{length}", random.standard_normal((length, DIM), np.float32))
            ivectors.write(f"u{length}", random.standard_normal(IVECTOR_DIM, np.float32))


def add_nnet3(folder, name, config, option_sets, seed):
    programs.make_nnet3(nnet3(config), folder / f"{name}.raw", seed)
    programs.run(f"nnet3-copy --binary=false {name}.raw {name}.txt", folder)
    ivectors = "--ivectors=ark:ivectors.ark" if "ivector" in config else ""
    for number, options in enumerate(option_sets):
        flags = programs.flags({"frames_per_chunk": 1000} | options)
        command = f"nnet3-compute --use-gpu=no {flags} {ivectors} {name}.raw ark:feats.ark"
        programs.run(f"{command} ark:{name}-{number}.ark", folder)
        yield {"model": name, "options": options, "expected": f"{name}-{number}.ark"}


def make(folder, seed):
    write_inputs(folder, seed)
    cases = [
        case for name, shape in NNET3.items() for case in add_nnet3(folder, name, *shape, seed)
    ]
    for name, config, initialise, copy, compute in (
        ("nnet2", NNET2, f"nnet-init --srand={seed}", "raw-nnet-copy", "nnet-compute"),
        ("nnet1", NNET1, f"nnet-initialize --seed={seed}", "nnet-copy", "nnet-forward"),
    ):
        programs.run(f"{initialise} - {name}.raw", folder, config.lstrip().encode())
        programs.run(f"{copy} --binary=false {name}.raw {name}.txt", folder)
        programs.run(f"{compute} {name}.raw ark:feats.ark ark:{name}-0.ark", folder)
        cases.append({"model": name, "options": {}, "expected": f"{name}-0.ark"})
    (folder / "cases.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
    return cases


if __name__ == "__main__":
    for path in MADE.glob("*.*"):
        path.unlink()
    make(MADE, seed=0)
