# Each GPU holds a share of every layer, for full tuning that one GPU has no room for.
# The recipe shards the model itself, layer by layer, so there is nothing more to set under fsdp_config.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 2
machine_rank: 0
mixed_precision: "no" # the recipe chooses bfloat16 itself
fsdp_config:
  fsdp_version: 2
