# The four methods of arXiv 2606.19797, each at four settings around that paper's best, on TORGO's speakers with
# dysarthria: 8 speakers x 17 arms x 3 seeds, or 408 adapters. Each arm trains on the original recordings and one copy.
# Choose a setting on development.csv, and only then read its test result.
name: methods
corpus: {kind: torgo, path: ~/data/torgo}
speakers: [F01, F03, F04, M01, M02, M03, M04, M05]
seeds: [0, 1, 2]
split: {folds: 5, development: 0.15}
model: openai/whisper-small
train: {steps: 200, batch_size: 8, learning_rate: 1e-3}
arms:
  baseline: {}
  tempo: {augment: [{tempo: {rates: {grid: [[0.8], [0.9], [1.1], [1.2]]}}}]}
  # Pitch ratios of 0.8, 0.9, 1.1 and 1.2.
  pitch: {augment: [{pitch: {semitones: {grid: [[-3.86], [-1.82], [1.65], [3.16]]}}}]}
  formant: {augment: [{formant: {alphas: {grid: [[-0.1], [-0.05], [0.05], [0.1]]}}}]}
  # The paper's beta is 1 / factor: these factors are betas of 1.1, 1.04, 0.96 and 0.9.
  vtlp: {augment: [{vtlp: {factors: {grid: [[0.909], [0.962], [1.042], [1.111]]}}}]}
