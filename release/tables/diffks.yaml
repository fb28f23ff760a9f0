# Tables 1, 4, 5 and 6 of Zheng, Cao, Jiang and Huang (2020).
title: DiffKS and the systems that it is compared with
history: predicted
corpora: {wow/test: WoW seen, wow/test_unseen: WoW unseen, holl-e/test: Holl-E}
metrics:
  accuracy: ACC
  pseudo_label_accuracy: ACC, pseudo-labels
  corpus_bleu2: BLEU-2
  corpus_bleu4: BLEU-4
  rouge2_recall: ROUGE-2
rows:
  memnet:
    label: MemNet
    train: memnet
    recipe: diffks
    published:
      wow/test: {accuracy: 13.2, corpus_bleu2: 6.6, corpus_bleu4: 1.8, rouge2_recall: 3.2}
      wow/test_unseen: {accuracy: 12.8, corpus_bleu2: 5.7, corpus_bleu4: 1.2, rouge2_recall: 2.3}
      holl-e/test: {accuracy: 5.1, corpus_bleu2: 8.0, corpus_bleu4: 4.5, rouge2_recall: 8.9}
  memnet-ks:
    label: MemNet + L_KS
    train: memnet --supervised
    recipe: diffks
    published:
      wow/test: {accuracy: 18.4, corpus_bleu2: 7.2, corpus_bleu4: 1.9, rouge2_recall: 3.3}
      wow/test_unseen: {accuracy: 15.9, corpus_bleu2: 5.9, corpus_bleu4: 1.3, rouge2_recall: 2.3}
      holl-e/test: {accuracy: 25.1, corpus_bleu2: 7.7, corpus_bleu4: 4.3, rouge2_recall: 9.0}
  postks:
    label: PostKS
    train: postks
    recipe: diffks
    published:
      wow/test: {accuracy: 13.8, corpus_bleu2: 6.9, corpus_bleu4: 1.8, rouge2_recall: 3.2}
      wow/test_unseen: {accuracy: 13.6, corpus_bleu2: 5.5, corpus_bleu4: 1.2, rouge2_recall: 2.1}
      holl-e/test: {accuracy: 6.1, corpus_bleu2: 6.9, corpus_bleu4: 3.9, rouge2_recall: 8.6}
  postks-ks:
    label: PostKS + L_KS
    train: postks --supervised
    recipe: diffks
    published:
      wow/test: {accuracy: 22.5, corpus_bleu2: 7.5, corpus_bleu4: 2.3, rouge2_recall: 3.7}
      wow/test_unseen: {accuracy: 15.8, corpus_bleu2: 6.6, corpus_bleu4: 1.5, rouge2_recall: 2.6}
      holl-e/test: {accuracy: 29.5, corpus_bleu2: 15.9, corpus_bleu4: 8.2, rouge2_recall: 13.1}
  postks-copy:
    label: PostKS + L_KS + copy
    train: postks --supervised --copy
    recipe: diffks
    published:
      wow/test: {accuracy: 21.9, corpus_bleu2: 9.9, corpus_bleu4: 4.5, rouge2_recall: 5.6,
        turn_1_accuracy: 56.8, turn_2_accuracy: 15.6, turn_3_accuracy: 9.6, turn_4_accuracy: 6.2, turn_5_accuracy: 4.1}
      wow/test_unseen: {accuracy: 14.9, corpus_bleu2: 7.9, corpus_bleu4: 3.2, rouge2_recall: 3.9,
        turn_1_accuracy: 42.8, turn_2_accuracy: 8.5, turn_3_accuracy: 4.1, turn_4_accuracy: 4.8, turn_5_accuracy: 4.6}
      holl-e/test: {accuracy: 28.0, corpus_bleu2: 26.5, corpus_bleu4: 22.4, rouge2_recall: 23.1,
        turn_1_accuracy: 62.8, turn_2_accuracy: 17.9, turn_3_accuracy: 18.8, turn_4_accuracy: 20.0, turn_5_accuracy: 23.2}
  slks:
    label: SLKS
    train: slks
    recipe: diffks
    published:
      wow/test: {accuracy: 23.4, corpus_bleu2: 11.3, corpus_bleu4: 5.5, rouge2_recall: 6.5,
        turn_1_accuracy: 57.4, turn_2_accuracy: 18.4, turn_3_accuracy: 10.1, turn_4_accuracy: 8.9, turn_5_accuracy: 5.4}
      wow/test_unseen: {accuracy: 14.7, corpus_bleu2: 8.7, corpus_bleu4: 3.7, rouge2_recall: 4.6,
        turn_1_accuracy: 43.0, turn_2_accuracy: 6.1, turn_3_accuracy: 5.2, turn_4_accuracy: 4.9, turn_5_accuracy: 5.0}
      holl-e/test: {accuracy: 28.6, corpus_bleu2: 28.5, corpus_bleu4: 24.5, rouge2_recall: 24.9,
        turn_1_accuracy: 65.2, turn_2_accuracy: 18.4, turn_3_accuracy: 19.2, turn_4_accuracy: 21.3, turn_5_accuracy: 19.6}
  fused:
    label: DiffKS fused
    train: diffks --selection fused
    recipe: diffks
    published:
      wow/test: {accuracy: 25.5, corpus_bleu2: 11.6, corpus_bleu4: 5.7, rouge2_recall: 6.8,
        turn_1_accuracy: 57.4, turn_2_accuracy: 22.5, turn_3_accuracy: 12.8, turn_4_accuracy: 9.8, turn_5_accuracy: 7.4}
      wow/test_unseen: {accuracy: 19.7, corpus_bleu2: 10.0, corpus_bleu4: 4.7, rouge2_recall: 5.6,
        turn_1_accuracy: 40.9, turn_2_accuracy: 21.2, turn_3_accuracy: 10.5, turn_4_accuracy: 7.7, turn_5_accuracy: 4.6}
      holl-e/test: {accuracy: 33.0, corpus_bleu2: 29.5, corpus_bleu4: 25.5, rouge2_recall: 25.9,
        turn_1_accuracy: 65.8, turn_2_accuracy: 22.3, turn_3_accuracy: 22.1, turn_4_accuracy: 25.5, turn_5_accuracy: 25.8}
  disentangled:
    label: DiffKS disentangled
    train: diffks --selection disentangled
    recipe: diffks
    published:
      wow/test: {accuracy: 24.7, corpus_bleu2: 11.3, corpus_bleu4: 5.7, rouge2_recall: 6.8,
        turn_1_accuracy: 56.6, turn_2_accuracy: 21.5, turn_3_accuracy: 11.2, turn_4_accuracy: 10.2, turn_5_accuracy: 7.9}
      wow/test_unseen: {accuracy: 18.3, corpus_bleu2: 9.6, corpus_bleu4: 4.5, rouge2_recall: 5.3,
        turn_1_accuracy: 40.2, turn_2_accuracy: 16.1, turn_3_accuracy: 10.3, turn_4_accuracy: 7.7, turn_5_accuracy: 6.1}
      holl-e/test: {accuracy: 33.5, corpus_bleu2: 29.9, corpus_bleu4: 25.9, rouge2_recall: 26.4,
        turn_1_accuracy: 63.9, turn_2_accuracy: 23.0, turn_3_accuracy: 23.4, turn_4_accuracy: 26.0, turn_5_accuracy: 28.3}
  no-diffsel:
    label: Disentangled w/o DiffSel
    train: diffks --selection disentangled --no_differential_selector
    recipe: diffks
    published:
      wow/test: {accuracy: 22.3, corpus_bleu2: 10.6, corpus_bleu4: 4.9, rouge2_recall: 5.9}
      wow/test_unseen: {accuracy: 15.5, corpus_bleu2: 8.8, corpus_bleu4: 3.8, rouge2_recall: 4.4}
      holl-e/test: {accuracy: 29.1, corpus_bleu2: 27.9, corpus_bleu4: 23.8, rouge2_recall: 25.1}
  no-ctxsel:
    label: Disentangled w/o CtxSel
    train: diffks --selection disentangled --no_contextual_selector
    recipe: diffks
    published:
      wow/test: {accuracy: 24.6, corpus_bleu2: 10.9, corpus_bleu4: 5.3, rouge2_recall: 6.5}
      wow/test_unseen: {accuracy: 18.4, corpus_bleu2: 9.1, corpus_bleu4: 4.1, rouge2_recall: 5.0}
      holl-e/test: {accuracy: 31.6, corpus_bleu2: 28.4, corpus_bleu4: 24.7, rouge2_recall: 24.8}
  fused-2:
    label: Fused, M = 2
    train: diffks --selection fused --history_turns 2
    recipe: diffks
    published:
      wow/test: {accuracy: 26.3, corpus_bleu2: 11.7, corpus_bleu4: 5.8, rouge2_recall: 7.0}
      wow/test_unseen: {accuracy: 20.4, corpus_bleu2: 10.6, corpus_bleu4: 5.2, rouge2_recall: 6.0}
      holl-e/test: {accuracy: 33.2, corpus_bleu2: 30.1, corpus_bleu4: 26.1, rouge2_recall: 26.2}
  fused-3:
    label: Fused, M = 3
    train: diffks --selection fused --history_turns 3
    recipe: diffks
    published:
      wow/test: {accuracy: 26.1, corpus_bleu2: 11.6, corpus_bleu4: 5.7, rouge2_recall: 6.9}
      wow/test_unseen: {accuracy: 19.5, corpus_bleu2: 9.8, corpus_bleu4: 4.8, rouge2_recall: 5.6}
      holl-e/test: {accuracy: 33.1, corpus_bleu2: 30.0, corpus_bleu4: 26.3, rouge2_recall: 26.3}
  disentangled-2:
    label: Disentangled, M = 2
    train: diffks --selection disentangled --history_turns 2
    recipe: diffks
    published:
      wow/test: {accuracy: 26.1, corpus_bleu2: 11.7, corpus_bleu4: 6.0, rouge2_recall: 7.1}
      wow/test_unseen: {accuracy: 19.4, corpus_bleu2: 9.9, corpus_bleu4: 4.6, rouge2_recall: 5.3}
      holl-e/test: {accuracy: 33.9, corpus_bleu2: 31.2, corpus_bleu4: 27.2, rouge2_recall: 26.9}
  disentangled-3:
    label: Disentangled, M = 3
    train: diffks --selection disentangled --history_turns 3
    recipe: diffks
    published:
      wow/test: {accuracy: 25.0, corpus_bleu2: 11.1, corpus_bleu4: 5.7, rouge2_recall: 6.7}
      wow/test_unseen: {accuracy: 19.1, corpus_bleu2: 9.9, corpus_bleu4: 4.5, rouge2_recall: 5.2}
      holl-e/test: {accuracy: 33.8, corpus_bleu2: 31.3, corpus_bleu4: 26.8, rouge2_recall: 26.7}
claims:
  - {better: disentangled, than: no-diffsel}
  - {better: disentangled, than: no-ctxsel}
  - {better: fused, than: disentangled}
  - {better: fused, than: memnet-ks}
  - {better: fused, than: postks-ks}
  - {better: fused, than: slks}
  - {better: disentangled, than: memnet-ks}
  - {better: disentangled, than: postks-ks}
  - {better: disentangled, than: slks}
  - {better: fused-2, than: fused}
  - {better: fused-3, than: fused}
  - {better: disentangled-2, than: disentangled}
  - {better: disentangled-3, than: disentangled}
  - {better: memnet-ks, than: memnet}
  - {better: postks-ks, than: postks}
  - {better: postks-copy, than: postks-ks, metric: corpus_bleu4}
  - {better: fused, than: postks-copy, metric: corpus_bleu4}
  - {better: disentangled, than: postks-copy, metric: corpus_bleu4}
