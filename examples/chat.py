"""A chat request to a two-rack prefill/decode service on the sandbox: python examples/chat.py

The frontend and its router are NVIDIA Dynamo's own. Each engine is Dynamo's mocker, so the reply
is random tokens.
"""

import urllib3

from launcher import Disaggregated, Launcher, Role
from launcher.sandbox import Sandbox

service = Disaggregated(
    name="chat",
    image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1",
    engine="sglang",
    model="Qwen/Qwen3-32B",
    prefill=Role(replicas=2, gpus=4),  # 2 × 1 node
    decode=Role(replicas=2, gpus=8),  # 2 × 2 nodes
)


def main() -> None:
    question = {
        "model": service.model,
        "messages": [{"role": "user", "content": "What is an NVL72?"}],
        "max_tokens": 16,
    }
    # A frontend is Ready a moment before it has loaded the model's tokenizer.
    patience = urllib3.Retry(
        8, allowed_methods=None, status_forcelist=[404, 503], backoff_factor=0.2
    )

    with Sandbox(racks=0, execute=True) as sandbox:
        sandbox.add_dynamo()
        sandbox.add_rack("rack-1", nodes=3)
        sandbox.add_rack("rack-2", nodes=3)
        run = Launcher(kubeconfig=sandbox.kubeconfig).submit(
            service, require_all=True, timeout="5m"
        )
        print(run.status())
        with run.forward() as url:
            chat = f"{url}/v1/chat/completions"
            answer = urllib3.request("POST", chat, json=question, retries=patience, timeout=60)

    if answer.status != 200:
        raise SystemExit(f"HTTP {answer.status}: {answer.data.decode()}")
    reply = answer.json()
    print(f"\n{reply['model']}, in {reply['usage']['completion_tokens']} tokens from a mocker:")
    print(ascii(reply["choices"][0]["message"]["content"]))


if __name__ == "__main__":
    main()
