# Does pretraining the adapter on the other speakers help? The arm `alone` measures the pretrained adapter by itself:
# its one step on the target speaker has a negligible learning rate.
# This runs on a laptop, with synthetic speech. For your recordings, add: --set corpus.kind=auto --set corpus.path=CORPUS
name: warm-start
corpus: {kind: demo}
seeds: [0, 1]
split: {folds: 3, cross_validate: true}
model: openai/whisper-tiny
train: {steps: 24, batch_size: 4}
warm_start: {train: {steps: 120}}
arms:
  baseline: {warm_start: false}
  warm: {}
  alone: {train: {steps: 1, learning_rate: 1e-9}}
