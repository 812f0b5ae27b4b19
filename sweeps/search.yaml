# Can a search find a better recipe than the default? All the speakers share one study.
# This runs on a laptop, with synthetic speech. For your recordings, add: --set corpus.kind=auto --set corpus.path=CORPUS
name: search
corpus: {kind: demo}
seeds: [0]
split: {folds: 2, cross_validate: true, development: 0.2}
model: openai/whisper-tiny
train: {steps: 24, batch_size: 4}
arms:
  baseline: {}
  best:
    search: {scope: shared, candidates: 12}
    train: {learning_rate: {loguniform: [1e-4, 2e-3]}}
    adapter: {rank: {int: [4, 32]}, part: {choice: [both, encoder]}}
    augment: [{tempo: {rates: {uniform: [0.8, 1.2]}}}]
