# The starter's second ranker. examples/starter/README.md says how its data is made.
model_name_or_path: google/flan-t5-base
last_turn_only: true
lora_rank: 16
dropout: 0.0
max_passage_sentences: 6
max_history_tokens: 56
max_reply_words: 16
negatives: 2
learning_rate: 6.0e-4
warmup_steps: 15
per_device_train_batch_size: 6
train_sampling_strategy: random
num_train_epochs: 1
eval_strategy: no
save_steps: 25
