# Stationary, cheap rewards. What this file leaves out is as in full.yaml.
until: L3
competitive: false
ncu: false
deep: false
proof_s: 1
track_all: false
l3_rounds: 1
