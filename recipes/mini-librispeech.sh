#!/usr/bin/env bash
# Train each family from scratch on Mini LibriSpeech, and test it with a language model.
# Repeat the command to go on after an interruption. See README.md.
set -euo pipefail

if [ $# -lt 4 ]; then
    echo "Usage: $0 LIBRISPEECH_FOLDER LEXICON ARPA OUT [KEY=VALUE ...]" >&2
    exit 2
fi
corpus=$1 lexicon=$2 lm=$3 out=$4
shift 4
for path in "$corpus/train-clean-5" "$corpus/dev-clean-2" "$lexicon" "$lm"; do
    if [ ! -e "$path" ]; then
        echo "error: $path does not exist. See recipes/README.md for what to download." >&2
        exit 1
    fi
done

harken prepare "$corpus/train-clean-5" "$out/shards"
for family in ${FAMILIES:-lfmmi u2}; do
    settings=("train.seed=0" "$@")
    search=(--lm "$lm")
    case $family in
        lfmmi) settings+=("data.lexicon=$lexicon") ;;
        *) search+=(--method graph_search --beam 16 --beta -1.5) ;;
    esac
    harken train "$family-medium" --train "$out/shards" --out "$out/$family" "${settings[@]}"
    harken test "$out/$family" "$corpus/dev-clean-2" "${search[@]}" --out "$out/$family-report" --overwrite
done
