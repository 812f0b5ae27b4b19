# A full grid of 27 recipes, each scored on every speaker's development prompts. search.py compares searches with it.
name: grid
corpus: {kind: demo}
seeds: [0]
split: {folds: 3, development: 0.25}
model: openai/whisper-tiny
adapter: {rank: 16, alpha: 32}
train: {steps: 24, batch_size: 4}
baseline: zero-shot
arms:
  best:
    search: {scope: shared, candidates: 27, stop_early: false}
    adapter:
      part: {choice: [both, encoder, decoder]}
      targets: {choice: [[q_proj, v_proj], [mlp], [attention, mlp]]}
    train: {learning_rate: {choice: [1e-4, 3e-4, 1e-3]}}
