"""A 64-node training job in four segments of 16 nodes, each within one rack."""

from launcher import Training

pretrain = Training(
    name="pretrain",
    image="nvcr.io/nvidia/pytorch:25.09-py3",
    nodes=64,
    segment=16,
    command=["torchrun", "train.py"],
    restarts=3,
)
