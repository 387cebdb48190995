# kubectl create secret generic roomgate --from-env-file=.env && kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [gateway.yaml]
labels:
  - pairs: {app.kubernetes.io/name: roomgate}
    includeSelectors: true
images:
  # Build deploy/Dockerfile, push it where your cluster can pull it, and name it here.
  - {name: roomgate, newName: registry.acme.example/roomgate, newTag: v0.1.0}
configMapGenerator:
  - name: roomgate
    files: [roomgate.yaml]
    # The name stays the same, so that a change is reloaded in place rather than rolled out.
    options: {disableNameSuffixHash: true}
