# Which augmentation helps each of four TORGO speakers? 4 speakers x 4 arms x 3 seeds: 48 adapters, on up to 60 recordings each.
# The design follows a published blog post, which does not give its model or adapter settings. Its test sets had only
# a handful of sentences, three to five for F01, which matches five folds of TORGO with `only: sentences`.
# Three seeds test three of the five folds. To test every prompt, at five times the cost: --set split.cross_validate=true
# Set corpus.path to your unpacked download. Add --local to run on this machine instead of the cluster.
name: aug
cluster: ../cluster.yaml
corpus: {kind: torgo, path: ~/data/torgo, only: sentences}
speakers: [F01, M04, M01, M02]
seeds: [0, 1, 2]
split: {folds: 5, enrolment: 60}
model: openai/whisper-small
adapter: {rank: 16, alpha: 32, targets: [q_proj, v_proj]}
train: {steps: 200, batch_size: 8, learning_rate: 1e-3}
baseline: baseline
arms:
  baseline: {}
  speed: {augment: [{tempo: {rates: [0.85, 0.9, 1.1, 1.15]}}]}
  pitch: {augment: [{pitch: {semitones: [-2, -1, 1, 2]}}]}
  specaugment: {augment: [{specaugment: {}}]}
