# The sweep file that wrote format-1/sweep. The arm `diverging` fails on purpose.
name: stored
corpus: {kind: demo}
speakers: [synthetic-moderate, synthetic-severe]
seeds: [0, 1]
split: {folds: 12, development: 0.05}
model: openai/whisper-tiny
adapter: {rank: 1, alpha: 8, part: encoder, targets: [v_proj]}
train: {steps: 4, batch_size: 2, learning_rate: 0.02, precision: fp32}
resources: {gpus: 0, max_concurrent: 2}
arms:
  baseline: {}
  warm: {warm_start: {speakers: [synthetic-control]}}
  fewer: {split: {enrolment: {grid: [2, 8]}}}
  best:
    search: {scope: shared, candidates: 2}
    train: {learning_rate: {loguniform: [0.005, 0.05]}}
    augment: [{tempo: {rates: {uniform: [0.8, 1.2]}}}]
  diverging: {train: {learning_rate: 1e30}}
