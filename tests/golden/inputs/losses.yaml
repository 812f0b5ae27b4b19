# Between them, these arms draw from every random generator of a trial.
corpus: {kind: demo}
speakers: [synthetic-moderate]
seeds: [1]
split: {folds: 60, enrolment: 6}
model: openai/whisper-tiny
adapter: {rank: 4}
train: {steps: 4, batch_size: 2, learning_rate: 1e-3, precision: fp32}
resources: {gpus: 0, max_concurrent: 1}
arms:
  baseline: {}
  augmented:
    adapter: {dropout: 0.1}
    augment: [{speed: {range: [0.9, 1.1]}}, {noise: {snr_db: [10]}}, {vtlp: {range: [0.9, 1.1]}}, specaugment]
    extra_audio: {path: extra/manifest.csv, share: 0.4}
