# Every level, against the champion, with promotion.
until: L4
competitive: true
ncu: true
deep: true
proof_s: 30
track_all: true
l2_inputs: 100
l3_calls: 64
l3_rounds: 4
noise_floor: 0.02
budgets_s: {L0: 1, L1: 30, L2: 60, L3: 180, L4: 420}
# Added to L1 for C++ and CUDA: compilers spend up to 150 s on torch's headers alone.
torch_headers_s: 300
limits: {memory_gib: 8, gpu_memory_gib: 8, processes: 64, output_mib: 16}
# A device that does nothing for this long beyond a level's budget is wedged.
stall_s: 360
# How long a submission waits while no device that suits it is in service.
patience_s: 600
