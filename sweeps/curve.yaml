# How does WER fall with the minutes recorded? The baseline uses all the recordings, and is the curve's last point.
# This runs on a laptop, with synthetic speech. For your recordings, add: --set corpus.kind=auto --set corpus.path=CORPUS
name: curve
corpus: {kind: demo}
seeds: [0, 1]
split: {folds: 3, cross_validate: true}
model: openai/whisper-tiny
train: {steps: 24, batch_size: 4}
arms:
  baseline: {}
  fewer: {split: {enrolment: {grid: [2, 4, 8]}}}
