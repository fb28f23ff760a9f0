# Not the paper's: a small DiffKS over a frozen MiniLM, which quotes its sentence. Add --dataset_name.
# Its settings were chosen on held-out pages of doc2dial's training and validation splits.
sentence_encoder: sentence-transformers/all-MiniLM-L6-v2
neighbours: 3
selection_only: true
selection: disentangled
encoder_size: 32
dropout: 0.3
learning_rate: 3.0e-3
lr_scheduler_type: linear
per_device_train_batch_size: 16
train_sampling_strategy: group_by_length
num_train_epochs: 5
metric_for_best_model: accuracy
