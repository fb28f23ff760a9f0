# A copy of the model on each GPU (DDP). Set their number with `accelerate launch --num_processes N`.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_processes: 2
