# Compact against full-window training. accuracy.py launches this for each corpus, model and kind of arm.
name: accuracy
corpus: {kind: demo}
seeds: [0]
split: {folds: 2}
model: openai/whisper-tiny
train: {steps: 24, batch_size: 4}
baseline: full
arms:
  full: {train: {window: full}}
  compact: {}
