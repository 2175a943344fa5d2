# A training job whose pods start together. torchrun finds its peers with no flags.
#   launcher submit --sandbox    launch it on simulated racks
#   launcher plan                see where it would go on your cluster
#   launcher schema              every field, as JSON Schema
apiVersion: rack-launcher/v1
kind: Training
name: my-job
image: nvcr.io/nvidia/pytorch:25.10-py3
nodes: 8
command: [torchrun, train.py]  # put it in the image, or ship it with workdir
env:
  NCCL_DEBUG: WARN
# segment: 4  # nodes that must share a rack; the default is as many as fit
# workdir: .  # ship this folder, with no image build
