# A model served by NVIDIA Dynamo, with prefill and decode on separate GPUs.
#   launcher submit --sandbox    launch it on simulated racks
#   launcher plan                see where it would go on your cluster
#   launcher schema              every field, as JSON Schema
apiVersion: rack-launcher/v1
kind: Disaggregated
name: my-service
image: nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1
engine: sglang  # or vllm, trtllm: fills in commands, ports and probes
model: Qwen/Qwen3-235B-A22B-FP8
prefill:
  replicas: 2
  gpus: 4  # in each replica
decode:
  replicas: 1
  gpus: 8  # two GB200 nodes, kept in one rack
  ep: 8
# secrets: [hf-token]  # an existing Secret, as environment variables
# model_cache: models  # an existing volume claim, so that weights are downloaded once
