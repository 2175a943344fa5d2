"""A training job whose pods start together. torchrun finds its peers with no flags.

Launch it on simulated racks with `launcher submit --sandbox`.
"""

from launcher import Training

job = Training(
    name="my-job",
    image="nvcr.io/nvidia/pytorch:25.10-py3",
    nodes=8,
    command=["torchrun", "train.py"],  # put it in the image, or ship its folder with workdir="."
    env={"NCCL_DEBUG": "WARN"},
)
