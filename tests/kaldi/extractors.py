"""An i-vector extractor, trained by Kaldi. `python -m tests.kaldi.extractors` remakes ours."""

import os
from pathlib import Path

from harken import features, kaldi
from tests import tones
from tests.kaldi import programs

MADE = Path(__file__).parent / "made" / "extractor"
# Each case's options: for the extractor, and for its normalisation.
CASES = {
    "plain": ({}, {}),
    "limited": ({"max_count": 4, "max_remembered_frames": 60, "ivector_period": 7}, {}),
    "normalised": (
        {"online_cmvn_iextractor": True, "num_gselect": 2, "min_post": 0.2},
        {"cmn_window": 50, "speaker_frames": 30, "global_frames": 10, "norm_vars": True},
    ),
}


def train(folder, table, context, size, gaussians, dim):
    (folder / "splice_opts").write_text(f"--left-context={context} --right-context={context}\n")
    (folder / "online_cmvn.conf").write_text("# nothing to change\n")
    splice = "splice-feats $(cat splice_opts)"
    normalised = f"apply-cmvn-online global_cmvn.stats {table} ark:- | {splice} ark:- ark:-"
    for line in (
        f"compute-cmvn-stats {table} global_cmvn.stats",
        f"{normalised} | est-pca --dim={size} --normalize-mean --normalize-variance ark:- "
        "final.mat",
        f"{normalised} | transform-feats final.mat ark:- ark:ubm.tmp",
        f"{splice} {table} ark:- | transform-feats final.mat ark:- ark:plain.tmp",
        f"gmm-global-init-from-feats --num-threads=1 --num-gauss={gaussians} --num-iters=8 "
        "ark:ubm.tmp final.dubm",
        f"gmm-global-to-fgmm final.dubm - | ivector-extractor-init --ivector-dim={dim} "
        "--use-weights=false - final.ie",
        "gmm-global-get-post --n=5 final.dubm ark:ubm.tmp ark:- | scale-post ark:- 0.1 "
        "ark:post.tmp",
        *[
            "ivector-extractor-acc-stats final.ie ark:plain.tmp ark:post.tmp acc.tmp",
            "ivector-extractor-est --gaussian-min-count=1 final.ie acc.tmp next.tmp; mv next.tmp "
            "final.ie",
        ]
        * 3,
        "rm *.tmp",
    ):
        programs.run(line, folder)


def extract(folder, spk2utt, table, out, options=None, cmvn=None):
    (folder / "cmvn.tmp").write_text(programs.flags(cmvn or {}).replace(" ", "\n"))
    programs.run(
        "tr ' ' '\\n' < splice_opts > splice.tmp; ivector-extract-online2 --cmvn-config=cmvn.tmp "
        "--splice-config=splice.tmp --lda-matrix=final.mat --global-cmvn-stats=global_cmvn.stats "
        f"--diag-ubm=final.dubm --ivector-extractor=final.ie {programs.flags(options or {})} "
        f"ark:{spk2utt} {table} ark:{out} && rm *.tmp",
        folder,
    )


if __name__ == "__main__":
    MADE.mkdir(exist_ok=True)
    os.chdir(MADE)
    for name, count in (("train.ark", 60), ("feats.ark", 3)):
        with kaldi.TableWriter(f"ark:{name}") as writer:
            for n in range(count):
                samples = tones.say(" ".join([*tones.PITCHES][n % 3 :]), seed=n) * (0.3 + n % 7 / 4)
                writer.write(f"u{n}", features.fbank(samples, 8000))
    train(MADE, "ark:train.ark", context=1, size=6, gaussians=6, dim=4)
    Path("spk2utt").write_text("one u0 u1 u2\n")
    for name, case in CASES.items():
        extract(MADE, "spk2utt", "ark:feats.ark", f"{name}.ark", *case)
    programs.run(
        "ivector-extractor-copy --binary=false final.ie ie.txt; rm train.ark spk2utt; "
        "gmm-global-copy --binary=false final.dubm dubm.txt"
    )
