# launcher's steps for workflows written in YAML. Set the image, apply this file, and call a
# template with `templateRef: {name: launcher, template: submit}`.
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: launcher
spec:
  templates:
    - name: submit
      inputs:
        parameters:
          - name: step
            description: Names the run, and must differ for each step of a workflow.
          - name: workload
            description: A workload file's text, or `gzip -c FILE | base64` to keep Argo's tags literal.
          - {name: fill-1, default: "", description: "FIELD=VALUE, such as decode.replicas=2."}
          - {name: fill-2, default: ""}
          - {name: fill-3, default: ""}
          - {name: fill-4, default: ""}
          - {name: until, default: "", description: Succeeded for a job and Running for a service.}
          - {name: timeout, default: "", description: "For each attempt, such as 2h."}
          - {name: keep, default: "false", description: Whether the run outlives the workflow.}
      outputs:
        parameters:
          - {name: run, valueFrom: {path: /tmp/launcher/run, default: ""}}
          - {name: phase, valueFrom: {path: /tmp/launcher/phase, default: ""}}
          - {name: endpoint, valueFrom: {path: /tmp/launcher/endpoint, default: ""}}
          - {name: diagnosis, valueFrom: {path: /tmp/launcher/diagnosis, default: ""}}
      metadata:
        # The kubelet expands `$` in an env value, but not in one that it takes from here.
        annotations:
          rack-launcher/workload: "{{inputs.parameters.workload}}"
          rack-launcher/fill-1: "{{inputs.parameters.fill-1}}"
          rack-launcher/fill-2: "{{inputs.parameters.fill-2}}"
          rack-launcher/fill-3: "{{inputs.parameters.fill-3}}"
          rack-launcher/fill-4: "{{inputs.parameters.fill-4}}"
      retryStrategy: &retry
        limit: "3"
        retryPolicy: Always
        expression: lastRetry.exitCode != "1" && lastRetry.exitCode != "2"
        backoff: {duration: 30s, factor: "2"}
      podSpecPatch: &grace '{"terminationGracePeriodSeconds": 120}'
      container:
        image: &image registry.example.com/launcher:0.1.0
        command: &command [python, -m, launcher.argo.step]
        args:
          - submit
          - --step={{inputs.parameters.step}}
          - --outputs=/tmp/launcher
          - --until={{inputs.parameters.until}}
          - --timeout={{inputs.parameters.timeout}}
          - --keep={{inputs.parameters.keep}}
          - --namespace={{workflow.namespace}}
          - --workflow={{workflow.name}}
          - --uid={{workflow.uid}}
          - --termination-log=/dev/termination-log
        env:
          - name: LAUNCHER_WORKLOAD
            valueFrom: {fieldRef: {fieldPath: "metadata.annotations['rack-launcher/workload']"}}
          - name: LAUNCHER_FILL_1
            valueFrom: {fieldRef: {fieldPath: "metadata.annotations['rack-launcher/fill-1']"}}
          - name: LAUNCHER_FILL_2
            valueFrom: {fieldRef: {fieldPath: "metadata.annotations['rack-launcher/fill-2']"}}
          - name: LAUNCHER_FILL_3
            valueFrom: {fieldRef: {fieldPath: "metadata.annotations['rack-launcher/fill-3']"}}
          - name: LAUNCHER_FILL_4
            valueFrom: {fieldRef: {fieldPath: "metadata.annotations['rack-launcher/fill-4']"}}

    - name: delete
      inputs:
        parameters:
          - {name: run, description: The `run` output of a submit step.}
      retryStrategy: *retry
      podSpecPatch: *grace
      container:
        image: *image
        command: *command
        args:
          - delete
          - --run={{inputs.parameters.run}}
          - --namespace={{workflow.namespace}}
          - --workflow={{workflow.name}}
          - --uid={{workflow.uid}}
          - --termination-log=/dev/termination-log

    # For the exit handler: deletes every run that the workflow owns.
    - name: clean-up
      retryStrategy: *retry
      podSpecPatch: *grace
      container:
        image: *image
        command: *command
        args:
          - clean-up
          - --namespace={{workflow.namespace}}
          - --workflow={{workflow.name}}
          - --uid={{workflow.uid}}
          - --termination-log=/dev/termination-log
