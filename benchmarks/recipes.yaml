# The best recipe of search.yaml's grid, against the default recipe and variations of it. Run it on other speakers.
# For other recordings, add: --set corpus.kind=auto --set corpus.path=CORPUS
name: recipes
corpus: {kind: demo}
seeds: [0]
split: {folds: 2}
model: openai/whisper-tiny
adapter: {part: encoder, targets: mlp, rank: 16, alpha: 32}
train: {steps: 24, batch_size: 4, learning_rate: 1e-3}
baseline: usual
arms:
  usual: {adapter: {part: both, targets: [q_proj, v_proj]}}
  winner: {}
  rank: {adapter: {rank: {grid: [4, 64]}}}
  rslora: {adapter: {method: rslora}}
  dora: {adapter: {method: dora}}
  ceiling: {adapter: {method: full}}
  ctc: {model: facebook/wav2vec2-base-960h}
