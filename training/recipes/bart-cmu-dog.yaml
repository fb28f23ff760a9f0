# For bart, bart-cls, bart-fid and rag: the backbone and the budget of genks-cmu-dog.
dataset_name: cmu-dog
model_name_or_path: facebook/bart-large
max_passage_sentences: 0
learning_rate: 2.0e-5
lr_scheduler_type: constant
per_device_train_batch_size: 16
max_grad_norm: 1.0
num_train_epochs: 5
