# GenKS or the ranker, sharded over the GPUs. Set their number with `accelerate launch --num_processes N`.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
num_processes: 2
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: FULL_STATE_DICT
  # The identifiers' embeddings are made after loading, so every process needs the real weights.
  fsdp_cpu_ram_efficient_loading: false
