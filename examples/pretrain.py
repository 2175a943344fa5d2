"""A 64-node training job in four segments of 16 nodes, each within one rack.

The image is yours: one built on nvcr.io/nvidia/pytorch, with train.py in it.
"""

from launcher import Training

pretrain = Training(
    name="pretrain",
    image="registry.example.com/trainer:1",
    nodes=64,
    segment=16,
    command=["torchrun", "train.py"],
    restarts=3,
)
