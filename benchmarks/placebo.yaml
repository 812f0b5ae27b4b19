# Two arms that differ only by chance. benchmarks/placebo.py reads the results.
# For other recordings, add: --set corpus.kind=auto --set corpus.path=CORPUS
name: placebo
corpus: {kind: demo}
seeds: [0, 1, 2]
split: {folds: 5, cross_validate: true}
model: openai/whisper-tiny
train: {steps: 16, batch_size: 4, learning_rate: 1e-3}
arms:
  baseline: {}
  placebo: {}
