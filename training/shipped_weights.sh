#!/usr/bin/env bash
# The recipe of the shipped weights: training/shipped_weights.sh DATA_DIR OUT_DIR [CHECKPOINT]. It resumes if it is stopped.
# CHECKPOINT is a calipers model.pt to continue from. Without it, the first stage starts from ImageNet.
set -euo pipefail
here=$(dirname "$0") data=$1 out=$2 checkpoint=${3:-}
calipers=$here/../monai_bundles/fetal_brain_calipers/configs screen=$here/../monai_bundles/fetal_cystic_hygroma/configs
train() {
  python -m monai.bundle run --config_file "$1" --dataset_dir "$data" --output_dir "$out/$2" "${@:3}"
}

# The second stage also learns from the first stage's skulls and atria. The edge network comes last.
if [ -z "$checkpoint" ]; then
  train "['$calipers/train.json','$calipers/afresh.json']" first_stage --epochs 140 --edges#epochs 0
  checkpoint=$out/first_stage/models/model.pt
fi
train "['$calipers/train.json','$here/calipers/brain.json']" second_stage --initial_weights "$checkpoint"
train "['$calipers/train.json','$here/calipers/edges.json']" fetal_brain_calipers \
  --initial_weights "$out/second_stage/models/model.pt"

# The first stage finds the neck in oblique views, which have no box, so that the second has simulated hygromas there.
train "['$screen/train.json','$screen/afresh.json']" neck_finder --epochs 8
train "['$screen/train.json','$screen/afresh.json']" fetal_cystic_hygroma --seed 1 --retention 0 \
  --initial_weights "$out/neck_finder/models/model.pt" --neck_finder "$out/neck_finder"
