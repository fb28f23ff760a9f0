# The second round of the starter's second ranker, which goes on from the first's output: give that as the model.
last_turn_only: true
lora_rank: 16
dropout: 0.0
max_passage_sentences: 6
max_history_tokens: 56
max_reply_words: 16
negatives: 2
learning_rate: 3.0e-4
warmup_steps: 10
per_device_train_batch_size: 8
train_sampling_strategy: random
num_train_epochs: 1
eval_strategy: no
save_steps: 25
