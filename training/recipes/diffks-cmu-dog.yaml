# The DiffKS paper has no CMU_DoG run: these are its WoW settings. Add --glove glove.6B.300d.txt.
dataset_name: cmu-dog
vocab_size: 20000
encoder_size: 200
decoder_size: 400
dropout: 0.5
selection_loss_weight: 1.0
learning_rate: 5.0e-4
per_device_train_batch_size: 8
num_train_epochs: 20
metric_for_best_model: corpus_bleu4
