# One arm for each kind of setting that enters a trial key.
corpus: {kind: demo}
speakers: [synthetic-mild]
seeds: [1]
split: {folds: 5, development: 0.2}
model: openai/whisper-tiny
resources: {gpus: 0, max_concurrent: 1}
arms:
  baseline: {}
  placebo: {}
  tempo: {augment: [tempo]}
  pitch: {augment: [pitch]}
  speed: {augment: [speed]}
  formant: {augment: [formant]}
  vtlp: {augment: [vtlp]}
  noise: {augment: [noise]}
  gain: {augment: [gain]}
  reverb: {augment: [reverb]}
  specaugment: {augment: [specaugment]}
  specaugment-copies: {augment: [{specaugment: {time_masks: 1, frequency_bins: 8, copies: 2}}]}
  chain: {augment: [{tempo: {range: [0.8, 1.2], probability: 0.5}}, {noise: {snr_db: 15, color: pink}}]}
  audiomentations: {augment: [{LowPassFilter: {min_cutoff_freq: 2000, max_cutoff_freq: 4000}}]}
  background: {augment: [{AddBackgroundNoise: {sounds_path: noises}}]}
  method: {adapter: {method: {grid: [rslora, dora, full]}}}
  adapter: {adapter: {part: decoder, rank: 4, alpha: 8, dropout: 0.1, targets: [attention, fc1]}}
  train:
    train: {steps: 50, batch_size: 2, learning_rate: 3e-4, warmup_fraction: 0.2, weight_decay: 0.01}
  precision: {train: {precision: fp32, window: full, reroll: 3}}
  enrolment: {split: {enrolment: {grid: [4, 16]}}}
  extra: {extra_audio: {path: extra/manifest.csv, share: 0.25}}
  warm: {warm_start: true}
  warm-subset: {warm_start: {speakers: [synthetic-severe], train: {steps: 10}}}
  local-model: {model: ./checkpoint}
  search:
    search: {candidates: 4}
    train: {learning_rate: {loguniform: [1e-4, 3e-3]}, steps: {int: [50, 400]}}
    adapter: {part: {choice: [both, encoder]}}
    augment: [{tempo: {rates: {uniform: [0.8, 1.2]}}}]
  shared-search:
    search: {scope: shared, stop_early: false, seed: 2}
    adapter: {rank: {choice: [2, 4]}}
