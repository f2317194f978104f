# Each GPU holds the whole model and takes a share of every step's rows. --num_processes sets how many there are.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
machine_rank: 0
mixed_precision: "no" # the recipe chooses bfloat16 itself
