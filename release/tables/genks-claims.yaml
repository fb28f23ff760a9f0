# Two claims of Sun et al. (2023), at a size for a few thousand turns. Every trained row has the budget in `flags`.
# The pointer is not in the paper. Its rows are here since GenKS is known to learn from so little only with it.
title: Do identifiers beat a classification head, and do hyperlinks help?
history: gold
reply: false
flags: >-
  --model_name_or_path facebook/bart-base --task selection --dropout 0 --max_history_tokens 80 --max_title_tokens 8
  --learning_rate 8e-5 --warmup_steps 50 --num_train_epochs 5 --per_device_train_batch_size 16 --eval_strategy no
ranker_flags: >-
  --model_name_or_path cross-encoder/ms-marco-MiniLM-L6-v2 --dropout 0 --max_history_tokens 48 --negatives 3
  --learning_rate 5e-5 --warmup_steps 30 --num_train_epochs 2 --per_device_train_batch_size 16 --eval_strategy no
metrics: {accuracy: ACC, recall@1: The ranker's Recall@1}
rows:
  # The slowest comes first, so that with --jobs it does not finish alone.
  bart-cls: {label: BART with a classification head, train: bart-cls, ranker: true}
  genks: {label: GenKS, train: genks --no_pointer, ranker: true}
  no-hyperlinks: {label: GenKS w/o hyperlinks, train: genks --no_pointer --no_hyperlinks, ranker: true}
  pointer: {label: GenKS with the pointer, train: genks, ranker: true}
  pointer-no-hyperlinks: {label: GenKS with the pointer w/o hyperlinks, train: genks --no_hyperlinks, ranker: true}
  first: {label: The first sentence, model: first}
  bm25: {label: BM25, model: bm25}
claims:
  - {better: genks, than: bart-cls}
  - {better: genks, than: no-hyperlinks}
  - {better: pointer, than: bart-cls}
  - {better: pointer, than: pointer-no-hyperlinks}
  # Those say little of a row that has not learned to read.
  - {better: genks, than: bm25}
  - {better: pointer, than: bm25}
  - {better: bart-cls, than: bm25}
