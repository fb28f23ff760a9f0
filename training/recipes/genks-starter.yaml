# The starter's GenKS. examples/starter/README.md says how its data is made.
last_turn_only: true
lora_rank: 16
dropout: 0.0
top_passages: 2
max_passage_sentences: 6
max_history_tokens: 96
max_title_tokens: 12
learning_rate: 5.0e-4
warmup_steps: 30
per_device_train_batch_size: 6
num_train_epochs: 1
eval_strategy: no
save_steps: 100
