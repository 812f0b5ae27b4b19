# Does an adapter help the synthetic speakers that ship with dyssweep? This takes a few minutes on two cores.
name: synthetic-demo
corpus: {kind: demo}
speakers: [synthetic-mild, synthetic-moderate, synthetic-severe, synthetic-profound]
seeds: [0, 1, 2, 3, 4]
split: {folds: 15}
model: openai/whisper-tiny
train: {steps: 12, batch_size: 4, learning_rate: 2e-3}
arms:
  baseline: {}
  specaugment: {augment: [{specaugment: {}}]}
