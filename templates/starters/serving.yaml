# A model served by NVIDIA Dynamo, with prefill and decode on separate GPUs.
# After recipes/qwen3-32b/basic-gb200/disagg-kv-dynamo.yaml in NVIDIA/srt-slurm, but on whole
# GB200 nodes, so that the KV cache crosses NVLink.
#   launcher submit --sandbox    launch it on simulated racks
#   launcher plan                see where it would go on your cluster
#   launcher schema              every field, as JSON Schema
apiVersion: rack-launcher/v1
kind: Disaggregated
name: my-service
image: nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1
engine: sglang  # or vllm, trtllm: fills in commands, ports and probes
model: Qwen/Qwen3-32B
model_cache: my-models  # a volume claim, so that the model is downloaded once
volumes:
  - {claim: my-models, mount: /model-cache, size: 100Gi}  # made if missing
args: [--page-size=64]  # for the engine
prefill:
  replicas: 2
  gpus: 4  # in each replica
decode:
  replicas: 1
  gpus: 8  # two GB200 nodes, kept in one rack
# secrets: [hf-token]  # an existing Secret, as environment variables
