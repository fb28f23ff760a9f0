# The starter's ranker. examples/starter/README.md says how its data is made.
model_name_or_path: cross-encoder/ms-marco-MiniLM-L6-v2
last_turn_only: true
lora_rank: 32
dropout: 0.0
max_passage_sentences: 6
max_history_tokens: 56
max_reply_words: 16
negatives: 3
learning_rate: 6.0e-4
warmup_steps: 50
per_device_train_batch_size: 8
train_sampling_strategy: random
num_train_epochs: 1
eval_strategy: no
save_steps: 100
