# An application with Envoy and Weir in each of its pods. All pods share their limits through Redis.
#   kubectl create secret generic weir-redis --from-literal=url=redis:6379
#   kubectl apply --kustomize deploy/sidecar
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml]
configMapGenerator:
  - name: example-envoy
    files: [envoy.yaml]
  - name: example-limits
    files: [limits.yaml]
    # Weir reloads its limits, so a change need not replace the pods.
    options: {disableNameSuffixHash: true}
