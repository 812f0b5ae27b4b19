# Parakeet on TORGO's unseen prompts, at the default learning rate and at a fifth of it. Add: --set corpus.path=CORPUS
name: parakeet
corpus: {kind: torgo, path: torgo}
speakers: [F04]
seeds: [0]
split: {folds: 4}
model: nvidia/parakeet-ctc-0.6b
train: {steps: 60, batch_size: 4}
arms:
  baseline: {}
  low-rate: {train: {learning_rate: 2e-4}}
