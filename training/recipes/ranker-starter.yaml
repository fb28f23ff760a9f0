# The starter's ranker. examples/starter/README.md says how its data is made.
model_name_or_path: cross-encoder/ms-marco-MiniLM-L6-v2
last_turn_only: true
calibrate: true
lora_rank: 16
dropout: 0.0
max_passage_sentences: 6
max_history_tokens: 64
negatives: 3
learning_rate: 4.0e-4
warmup_steps: 50
per_device_train_batch_size: 1
gradient_accumulation_steps: 6
max_steps: 750
eval_strategy: no
save_steps: 100
