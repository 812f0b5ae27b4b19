# An adapter against the zero-shot model. Every recording is tested once.
# For other recordings, add: --set corpus.kind=auto --set corpus.path=CORPUS
name: adaptation
corpus: {kind: demo}
seeds: [0]
split: {folds: 5, cross_validate: true}
model: openai/whisper-tiny
train: {steps: 24, batch_size: 4, learning_rate: 3e-4}
baseline: zero-shot
arms:
  adapter: {}
