# Does a training idea lower each speaker's word error rate? Paths are relative to this file.
# sweeps/ has more examples, and an editor with YAML support completes, documents and validates every key.

# For your own recordings, write {path: CORPUS}: a TORGO, UA-Speech, SAP or Kaldi directory, or a CSV file with the
# columns audio, speaker and text. The demo corpus is synthetic speech.
corpus: {kind: demo}
# speakers: [F01, M04]    # default: all speakers

# Every seed tests every fold, so each prompt is tested three times: nine adapters for each speaker and arm.
# More folds train on more of the recordings, and take longer.
seeds: [0, 1, 2]
split: {folds: 3, cross_validate: true}

# Small settings for a first run on a laptop. The defaults are whisper-small, 200 steps and a batch size of 8.
model: openai/whisper-tiny
train: {steps: 24, batch_size: 4}

# Each arm lists the settings that it overrides, and is compared with the baseline.
arms:
  baseline: {}
  speed: {augment: [{tempo: {rates: [0.9, 1.1]}}]}
  # larger: {adapter: {rank: {grid: [32, 64]}}}                   # one arm for each value
  # warm: {warm_start: true}                                      # first train on the other speakers
  # fewer: {split: {enrolment: {grid: [5, 10]}}}                  # a learning curve
  # best: {train: {learning_rate: {loguniform: [1e-4, 3e-3]}}}    # a hyperparameter search

# cluster: cluster-lab.yaml    # your own machines, or cluster.yaml for AWS. Run `ray up` on that file first
