# The image of launcher's Argo steps. From the root of a checkout:
#   docker build -f templates/argo/Dockerfile -t REGISTRY/launcher:0.1.0 .
FROM python:3.12-slim
COPY pyproject.toml README.md LICENSE /src/
COPY launcher /src/launcher
COPY templates /src/templates
RUN pip install --no-cache-dir /src
USER 65532:65532
ENTRYPOINT ["python", "-m", "launcher.argo.step"]
