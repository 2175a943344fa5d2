"""Train, serve, evaluate and clean up: `python examples/argo_pipeline.py | kubectl create -f -`."""

from hera.workflows import Steps, Workflow

from launcher import Disaggregated, Role, Training, Volume
from launcher.argo import ArgoLauncher

models = [Volume(claim="models", mount="/models", size="2Ti")]
job = {"image": "registry.example.com/trainer:1", "volumes": models}
train = Training(name="train", nodes=16, command=["torchrun", "train.py"], **job)
evaluate = Training(name="evaluate", gpus=0, command=["python", "evaluate.py"], **job)
serve = Disaggregated(
    name="serve", image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1", engine="sglang",
    model="/models/latest", volumes=models, prefill=Role(gpus=4), decode=Role(gpus=8),
)  # fmt: skip

argo = ArgoLauncher(image="registry.example.com/launcher:0.1.0")
options = {"entrypoint": "main", "service_account_name": "launcher", "arguments": {"lr": "3e-4"}}
with Workflow(generate_name="pipeline-", **options) as workflow:
    with Steps(name="main"):
        argo.submit("train", train, fill={"env.LR": workflow.get_parameter("lr")})
        service = argo.submit("serve", serve, timeout="2h")
        argo.submit("evaluate", evaluate, fill={"env.URL": service.get_parameter("endpoint")})
    workflow.on_exit = argo.exit_handler()

if __name__ == "__main__":
    print(workflow.to_yaml())
