# GenKS's passage ranker as published. The negatives, batch size and epochs are our choice.
dataset_name: cmu-dog
model_name_or_path: distilbert/distilbert-base-uncased
max_passage_sentences: 0
max_history_tokens: 128
negatives: 7
learning_rate: 2.0e-5
warmup_steps: 1000
per_device_train_batch_size: 8
num_train_epochs: 3
